"""The `singer` source: one stream of a Singer tap."""

from ..registry import Connector
from .settings import SingerSourceSettings

SOURCE = Connector(SingerSourceSettings, f"{__name__}.source:SingerSource")
