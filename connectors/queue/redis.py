"""A kombu queue on Redis.

kombu pops a message before it records having done so, and gives it back only after a visibility timeout that all
consumers share. So it is used only to connect. One script moves a batch to a list of the sync's own, where it stays,
under one id, until it is acknowledged. Whoever reads for the sync next is given that batch first, and a worker that
wakes from a freeze can acknowledge no batch but the one it stored.
"""

from base64 import b64decode
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any
from uuid import uuid4

from redis import exceptions

from ...records.errors import PermanentError
from ...records.rows import parse_json
from ...records.sources import Message
from ..context import Context
from .base import TIMEOUT_SECONDS, Queue
from .settings import QueueSourceSettings

# KEYS: the held batch's id, its list, then the queue's lists by priority. ARGV: a new id, most messages, most bytes.
_TAKE = """
if redis.call('exists', KEYS[2]) == 0 then
    -- A full Redis refuses to start a script with a write that takes memory, yet must be drained.
    redis.call('del', KEYS[1])
    local messages, bytes = tonumber(ARGV[2]), tonumber(ARGV[3])
    for list = 3, #KEYS do
        while messages > 0 and bytes > 0 do
            local entry = redis.call('rpoplpush', KEYS[list], KEYS[2])
            if not entry then break end
            messages, bytes = messages - 1, bytes - #entry
        end
    end
end
local entries = redis.call('lrange', KEYS[2], 0, -1)
if #entries == 0 then return {ARGV[1], entries} end
if redis.call('exists', KEYS[1]) == 0 then redis.call('set', KEYS[1], ARGV[1]) end
return {redis.call('get', KEYS[1]), entries}
"""
_ACKNOWLEDGE = "if redis.call('get', KEYS[1]) == ARGV[1] then redis.call('del', KEYS[1], KEYS[2]) end"


class RedisQueue(Queue):
    def __init__(self, settings: QueueSourceSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._held = f"rowcall.held.{context.staging_id}"
        self._held_keys = [f"{self._held}.id", self._held]
        self._batch_id = b""
        self._opened = ExitStack()

    def waiting(self) -> int:
        with self._translated_errors():
            return sum(map(self._channel.client.llen, [self._held, *self._lists()]))

    def take(self, limit: int, max_bytes: int) -> list[Message]:
        with self._translated_errors():
            keys = [*self._held_keys, *self._lists()]
            self._batch_id, entries = self._channel.client.eval(_TAKE, len(keys), *keys, uuid4().hex, limit, max_bytes)
        # Not kombu's delivery tag: plain entries have none, and other producers repeat theirs.
        batch = self._batch_id.decode()
        return [Message(_body_of(entry), f"{batch}.{index}") for index, entry in enumerate(reversed(entries))]

    def acknowledge(self) -> None:
        with self._translated_errors():
            self._channel.client.eval(_ACKNOWLEDGE, len(self._held_keys), *self._held_keys, self._batch_id)

    def close(self) -> None:
        """Disconnect. An unacknowledged batch stays held: it may have been stored, and only its id can tell."""
        with suppress(exceptions.RedisError, OSError):
            self._opened.close()

    @cached_property
    def _channel(self) -> Any:
        timeouts = {"socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS}
        connection = self._kombu(transport_options=timeouts)
        self._opened.enter_context(connection)
        try:
            return connection.ensure_connection(max_retries=0, reraise_as_library_errors=False).default_channel
        except (ValueError, TypeError):
            raise self._bad_url() from None

    def _lists(self) -> list[str]:
        name, channel = self._settings.queue, self._channel
        return [f"{name}{channel.sep}{step}" if step else name for step in channel.priority_steps]

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.RedisError, OSError) as error:
            if isinstance(error, exceptions.AuthenticationError | exceptions.NoPermissionError):
                raise self._denied("may run scripts on the queue's keys and on `rowcall.held.*`") from None
            if "WRONGTYPE" in str(error):
                raise PermanentError(
                    "source_refused", f"The Redis key of {self._where} is not a list. Check `queue`."
                ) from None
            raise self._unavailable(error) from None


def _body_of(entry: bytes) -> bytes:
    """Unwrap the body from kombu's envelope. An entry that was pushed without kombu is its own body."""
    try:
        wrapper = parse_json(entry)
    except (ValueError, RecursionError):
        return entry
    match wrapper:
        case {"body": str(body), "properties": {"delivery_tag": _} as properties}:
            if properties.get("body_encoding") == "base64":
                with suppress(ValueError):
                    return b64decode(body.replace("\n", ""), validate=True)
            return body.encode("utf-8", "surrogatepass")
    return entry
