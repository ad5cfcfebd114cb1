"""The keys of the `queue` source."""

from typing import Annotated, Any, Literal

from ...config.addresses import database_address
from ...config.fields import Text, checked
from ...config.sync import EndpointSettings, SyncOptions

Broker = Literal["redis", "rabbitmq"]

_BROKERS: dict[str, Broker] = {
    "redis": "redis",
    "rediss": "redis",
    "redis+socket": "redis",
    "amqp": "rabbitmq",
    "amqps": "rabbitmq",
    "pyamqp": "rabbitmq",
}


def broker_of(url: str) -> Broker:
    scheme, separator, _ = url.partition("://")
    if not separator or scheme not in _BROKERS:
        raise ValueError("must start with redis://, rediss://, redis+socket://, amqp:// or amqps://")
    return _BROKERS[scheme]


def _check_url(url: str) -> None:
    if not url.startswith("${"):
        broker_of(url)


class QueueSourceSettings(EndpointSettings, frozen=True, kw_only=True):
    url: Annotated[str, checked(_check_url)]
    queue: Text
    format: Literal["envelopes", "json"] = "envelopes"
    address_keys = ("url",)
    has_accounts = False

    def location(self, directory: str) -> dict[str, Any]:
        return {"url": database_address(self.url, directory)}

    def check_against(self, sync: SyncOptions) -> None:
        if sync.mode.removes_rows:
            raise ValueError("is a queue, which holds only what is new, so its `mode` is `append` or `upsert`")
