"""The `queue` source: messages from Redis or RabbitMQ."""

from ..registry import Connector
from .settings import QueueSourceSettings

SOURCE = Connector(QueueSourceSettings, f"{__name__}.source:open_queue")
