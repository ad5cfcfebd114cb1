"""The source of the rows that are given to `rowcall.sync`. A project file cannot name it."""

from ..registry import Connector
from .settings import FrameSettings

SOURCE = Connector(FrameSettings, f"{__name__}.source:FrameSource")
