"""A replication connection: making slots, and streaming one's messages. psycopg has no API for it, but libpq has."""

import select
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta

import psycopg
from psycopg import errors, pq, sql

from ....records.errors import TransientError
from ..client import READ_SETTINGS, configure, new_connection

MICROSECONDS_TO_2000 = 946_684_800_000_000  # The protocol's times count from that year.
_LOOK_SECONDS = 0.1
_SECONDS_BETWEEN_REPLIES = 0.5
_SLOT_PATIENCE_SECONDS = 5
_MESSAGES_BETWEEN_LOOKS = 1000
_SILENCE_IN_LEASES = 2  # After which Postgres takes the slot from a frozen reader.
_DATA, _HEADER_BYTES = ord("w"), 25
_status = struct.Struct("!c24xq?").pack  # With no positions, so it confirms nothing.


def position_of(lsn: str) -> int:
    high, low = lsn.split("/")
    return int(high, 16) << 32 | int(low, 16)


def lsn_of(position: int) -> str:
    return f"{position >> 32:X}/{position & 0xFFFFFFFF:X}"


def once_slot_is_free(use: Callable[[], object]) -> None:
    """Calls `use`, and again while the slot is in use: its last reader's process takes a moment to end."""
    deadline = time.monotonic() + _SLOT_PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(errors.ObjectInUse):
            use()
            return
        time.sleep(0.01)
    raise TransientError("source_unavailable", "Another process is reading the sync's replication slot.")


class Stream:
    def __init__(self, url: str, lease: timedelta, check: Callable[[], None]) -> None:
        self._conn = new_connection(url, "source", replication="database")
        self._link, self._check = self._conn.pgconn, check
        self._socket = select.poll()
        self._socket.register(self._link.socket, select.POLLIN)
        self._replied_at = time.monotonic()
        silence = f"{lease.total_seconds() * _SILENCE_IN_LEASES * 1000:.0f}ms"
        try:
            # The server writes each value as text, under this session's settings.
            configure(self._conn, READ_SETTINGS | {"TimeZone": "UTC", "wal_sender_timeout": silence}, scope="SESSION")
        except BaseException:
            self.close()
            raise

    def identify(self) -> tuple[str, int]:
        """What tells this server and its history from any other, and the position that its log has reached."""
        system, timeline, lsn, _ = self._command("IDENTIFY_SYSTEM")
        return f"{system} {timeline}", position_of(lsn)

    def create_slot(self, name: str, *, is_temporary: bool) -> tuple[int, str]:
        """Returns where the slot begins, and a snapshot of that moment, which lasts until the next command.

        Postgres first waits for every transaction that is writing.
        """
        kind = "TEMPORARY LOGICAL" if is_temporary else "LOGICAL"
        _, lsn, snapshot, _ = self._command(f"CREATE_REPLICATION_SLOT {name} {kind} pgoutput EXPORT_SNAPSHOT")
        return position_of(lsn), snapshot

    def drop_slot(self, name: str) -> None:
        self._command(f"DROP_REPLICATION_SLOT {name}")

    def start(self, name: str, position: int) -> None:
        """Streams the commits from this position on, or from the slot's own if that is later."""
        options = f"proto_version '1', publication_names {sql.quote(name)}, messages 'true'"
        once_slot_is_free(
            lambda: self._command(f"START_REPLICATION SLOT {name} LOGICAL {lsn_of(position)} ({options})")
        )

    def messages(self) -> Iterator[bytes]:
        """Yields pgoutput's messages, and an empty one whenever none has come for a moment."""
        get = self._link.get_copy_data
        while True:
            for _ in range(_MESSAGES_BETWEEN_LOOKS):
                size, data = get(1)
                if size > 0:
                    if data[0] == _DATA:
                        yield bytes(data[_HEADER_BYTES:])
                elif size < 0:
                    self._result()
                    raise TransientError("source_unavailable", "The source's Postgres ended the stream of changes.")
                elif self._socket.poll(_LOOK_SECONDS * 1000):
                    self._link.consume_input()
                    break
                else:
                    yield b""
                    break
            self._keep_alive()

    def close(self) -> None:
        self._conn.close()

    def _keep_alive(self) -> None:
        if time.monotonic() - self._replied_at > _SECONDS_BETWEEN_REPLIES:
            self._check()
            self._link.put_copy_data(_status(b"r", time.time_ns() // 1000 - MICROSECONDS_TO_2000, False))
            self._link.flush()
            self._replied_at = time.monotonic()

    def _command(self, command: str) -> list[str]:
        """Returns the command's one row, if it has one. Unlike `execute`, it can be interrupted and can stream."""
        self._link.send_query(command.encode())
        try:
            while self._link.flush() or self._link.is_busy():
                self._check()
                self._socket.poll(_LOOK_SECONDS * 1000)
                self._link.consume_input()
        except BaseException:
            with suppress(psycopg.Error):
                self._conn.cancel_safe(timeout=1)  # Or the server would make a slot that nobody knows of.
            raise
        return self._result()

    def _result(self) -> list[str]:
        results = []
        while (result := self._link.get_result()) and result.status != pq.ExecStatus.COPY_BOTH:
            results.append(result)
        for failed in (result for result in results if result.status == pq.ExecStatus.FATAL_ERROR):
            has_state = failed.error_field(pq.DiagnosticField.SQLSTATE)
            raise errors.error_from_result(failed) if has_state else psycopg.OperationalError()
        return [(it.get_value(0, at) or b"").decode() for it in results if it.ntuples for at in range(it.nfields)]
