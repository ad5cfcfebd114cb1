"""Files on a disk or in S3, as a source and as a destination."""

from ..registry import Connector
from .settings import FileDestinationSettings, FileSourceSettings

SOURCE = Connector(FileSourceSettings, f"{__name__}.source.reader:FileSource")
DESTINATION = Connector(FileDestinationSettings, f"{__name__}.destination.writer:FileDestination")
