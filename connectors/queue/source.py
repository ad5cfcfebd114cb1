"""Choosing a queue's reader by its URL."""

from ...records.errors import bad_configuration
from ...records.sources import MessageSource
from ..context import Context
from .rabbitmq import RabbitQueue
from .redis import RedisQueue
from .settings import QueueSourceSettings, broker_of


def open_queue(settings: QueueSourceSettings, context: Context) -> MessageSource:
    """Make the URL's reader. It connects on first use, so dead letters can be read again without the broker."""
    try:
        broker = broker_of(settings.url)
    except ValueError as error:
        raise bad_configuration(f"The source's `url` {error}.") from None
    return RedisQueue(settings, context) if broker == "redis" else RabbitQueue(settings, context)
