"""A queue on RabbitMQ.

Messages are fetched and never consumed: only `basic.get` says for certain that a queue is empty, and ending a consumer
would delete an auto-delete queue. They have no id, since `message_id` is the producer's and may repeat.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from amqp import exceptions, spec

from ...records.errors import PermanentError, TransientError
from ...records.sources import Message
from ..context import Context
from .base import TIMEOUT_SECONDS, Queue
from .settings import QueueSourceSettings

_ASKED_AT_ONCE = 50
_HEARTBEATS_A_LEASE = 3
_HEARTBEATS_UNTIL_DROPPED = 5  # RabbitMQ takes two or three.
_REQUEUE_SECONDS = 1  # RabbitMQ takes milliseconds.
_GET_REPLIES = [spec.Basic.GetOk, spec.Basic.GetEmpty]
_FAULTS = (exceptions.AMQPError, OSError)


class RabbitQueue(Queue):
    def __init__(self, settings: QueueSourceSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._lock_queue = f"rowcall.reader.{context.staging_id}"
        self._flag_queue = f"{self._lock_queue}.taking"
        self._heartbeat = max(1, int(context.lease.total_seconds() / _HEARTBEATS_A_LEASE))
        self._connection: Any = None
        self._channel: Any = None
        self._last_tag = 0
        self._has_flag = False
        self._may_hold_messages = False
        self._socket_lock = threading.Lock()
        self._closed = threading.Event()

    def waiting(self) -> int:
        with self._locked_channel() as channel:
            return int(channel.queue_declare(self._settings.queue, passive=True).message_count)

    def take(self, limit: int, max_bytes: int) -> list[Message]:
        if not self._has_flag:
            self._raise_flag()
        held_before, self._may_hold_messages = self._may_hold_messages, True
        messages: list[Message] = []
        asked = 1  # Until a message's size is known.
        while asked > 0 and (bodies := self._fetch(asked)):
            messages += (Message(body, None) for body in bodies)
            max_bytes -= sum(map(len, bodies))
            asked = min(_ASKED_AT_ONCE, limit - len(messages), max_bytes // max(1, *map(len, bodies)))
        self._may_hold_messages = held_before or bool(messages)
        return messages

    def acknowledge(self) -> None:
        with self._locked_channel() as channel:
            channel.basic_ack(self._last_tag, multiple=True)
        self._may_hold_messages = False

    def close(self) -> None:
        self._closed.set()
        if self._connection:
            with self._socket_lock:
                with suppress(*_FAULTS):
                    if self._has_flag and not self._may_hold_messages and self._connection.connected:
                        self._channel.queue_delete(self._flag_queue)
                    self._connection.close()
                self._connection.collect()

    def _raise_flag(self) -> None:
        """Declare a queue that stays if this reader is lost. If a lost reader's is there, wait for its messages.

        RabbitMQ frees a dropped connection's lock first, and requeues its messages a moment later without saying so.
        A reader that fetched in between would take later messages first, or find the queue empty.
        """
        with self._locked_channel() as channel:
            try:
                channel.queue_declare(self._flag_queue, passive=True)
            except exceptions.NotFound:
                classic = {"x-queue-type": "classic"}  # Whatever the virtual host's default is.
                channel.queue_declare(self._flag_queue, durable=True, auto_delete=False, arguments=classic)
                follows_a_lost_reader = False
            else:
                follows_a_lost_reader = True
        if follows_a_lost_reader:
            time.sleep(_REQUEUE_SECONDS)
        self._has_flag = True

    def _fetch(self, count: int) -> list[bytes]:
        """Get up to `count` bodies. All the requests go out before a reply is read, so they take one round trip."""
        bodies = []
        with self._locked_channel() as channel:
            for _ in range(count):
                channel.send_method(spec.Basic.Get, "Bsb", (0, self._settings.queue, False))
            for _ in range(count):
                reply = channel.wait(_GET_REPLIES, timeout=TIMEOUT_SECONDS, returns_tuple=True)
                if len(reply) > 1:
                    self._last_tag = reply[0]
                    bodies.append(bytes(reply[-1].body or b""))
        return bodies

    @contextmanager
    def _locked_channel(self) -> Iterator[Any]:
        try:
            if self._channel is None:
                self._connect()
            with self._socket_lock:
                yield self._channel
        except (exceptions.AccessRefused, exceptions.NotAllowed):
            raise self._denied("may use the virtual host, read the queue and configure `rowcall.reader.*`") from None
        except exceptions.NotFound as error:
            if "no queue" not in str(error):  # The same code serves a queue whose node is down.
                raise self._unavailable(error) from None
            raise PermanentError(
                "source_refused", f"RabbitMQ does not have {self._where}. Check `queue`, and the virtual host in `url`."
            ) from None
        except (exceptions.AMQPNotImplementedError, exceptions.ResourceLocked):
            raise PermanentError(
                "source_refused", f"Messages cannot be fetched from {self._where}: it is a stream, or is exclusive."
            ) from None
        except _FAULTS as error:
            raise self._unavailable(error) from None

    def _connect(self) -> None:
        broker = self._kombu(
            heartbeat=self._heartbeat,
            transport_options={"read_timeout": TIMEOUT_SECONDS, "write_timeout": TIMEOUT_SECONDS},
        )
        try:
            self._connection = broker.transport.establish_connection()
        except (ValueError, TypeError) as error:
            raise (self._unavailable(error) if isinstance(error, OSError) else self._bad_url()) from None
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()
        self._channel = self._channel_as_only_reader()

    def _channel_as_only_reader(self) -> Any:
        """Open a channel, then wait for an exclusive queue as a lock: a frozen worker may still hold messages."""
        deadline = time.monotonic() + _HEARTBEATS_UNTIL_DROPPED * self._heartbeat
        with self._socket_lock:
            channel = self._connection.channel()
            channel.auto_decode = False
        while time.monotonic() < deadline:
            with self._socket_lock, suppress(exceptions.ResourceLocked):
                channel.queue_declare(self._lock_queue, exclusive=True)
                return channel
            time.sleep(0.1)
        raise TransientError("source_unavailable", f"An earlier worker is still connected to {self._where}.")

    def _beat(self) -> None:
        """Send heartbeats, since the reading thread may wait on the store or the destination for any time."""
        with suppress(*_FAULTS):  # The reading thread meets the same fault, and reports it.
            while not self._closed.wait(self._heartbeat / 4):
                with self._socket_lock:
                    if self._connection.connected:
                        self._connection.send_heartbeat()
