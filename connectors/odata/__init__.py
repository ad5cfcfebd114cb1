"""The `odata` source, for versions 2, 4.0 and 4.01."""

from ..registry import Connector
from .settings import OdataSourceSettings

SOURCE = Connector(OdataSourceSettings, f"{__name__}.source:OdataSource")
