"""A user's Python function, as a source and as a destination."""

from ..registry import Connector
from .settings import PythonDestinationSettings, PythonSourceSettings

SOURCE = Connector(PythonSourceSettings, f"{__name__}.source:PythonSource")
DESTINATION = Connector(PythonDestinationSettings, f"{__name__}.destination:PythonDestination")
