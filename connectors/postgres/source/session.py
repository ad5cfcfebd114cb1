"""A read-only transaction whose output does not depend on the server's settings."""

import os
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from psycopg import Connection, RawCursor

from ...shared.databases import Interrupter
from ..client import connect, translated_errors

_CANCEL_SECONDS = 3
_SETTINGS = {
    "DateStyle": "ISO",  # The order of day and month stays, so the dates written in a query keep their meaning.
    "IntervalStyle": "iso_8601",
    "bytea_output": "hex",
    "extra_float_digits": "3",
    "standard_conforming_strings": "on",
    # A statement lasts as long as the destination takes.
    "statement_timeout": "0",
    "transaction_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "tcp_user_timeout": "0",
}


@contextmanager
def read_only(url: str, interrupter: Interrupter) -> Iterator[Connection]:
    """Statements on this connection mark their parameters as $1, so a % is just a character."""
    with closing(connect(url, "source")) as conn, translated_errors("source"), interrupter.armed(partial(_cut, conn)):
        conn.cursor_factory = RawCursor
        conn.execute("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY")
        configure(conn, _SETTINGS)
        yield conn


def configure(conn: Connection, settings: dict[str, str]) -> None:
    """For this transaction. A setting that the server's version lacks is left out."""
    conn.execute(
        "SELECT set_config(name, value, true) FROM unnest($1::text[], $2::text[]) AS s (name, value)"
        " WHERE current_setting(name, true) IS NOT NULL",
        [list(settings), list(settings.values())],
    )


def _cut(conn: Connection) -> None:
    """A cancel misses a statement that has yet to start, and a server that hangs, so the socket is shut as well."""
    with socket.socket(fileno=os.dup(conn.fileno())) as line:
        try:
            conn.cancel_safe(timeout=_CANCEL_SECONDS)
        finally:
            line.shutdown(socket.SHUT_RDWR)
