"""Talking to ClickHouse: statements, rows as Arrow, and its errors."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import Any

import clickhouse_connect
import pyarrow as pa
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import Error, ProgrammingError
from urllib3.exceptions import HTTPError

from ...records.errors import PermanentError, SyncError, TransientError, bad_configuration, destination_refused
from .settings import URL

# ClickHouse's error codes.
MISSING = (60, 81)  # An unknown table or database.
_NOT_SIGNED_IN = (192, 193, 194, 195, 516)
_REFUSALS = (36, 43, 44, 47, 48, 53, 62, 70, 80, 115, 164, 291, 344, 349, 452, 469, 497, 524)

_WRITING = {
    "async_insert": 0,  # So that a reply means that the rows are in.
    "insert_deduplicate": 0,  # Or a block that equals an earlier one may be dropped.
    "input_format_null_as_default": 0,
}
_AS_ARROW = {"output_format_arrow_string_as_string": 0, "output_format_arrow_low_cardinality_as_dictionary": 0}
_AS_JSON = {"output_format_json_quote_64bit_integers": 0}
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_REPLY_SECONDS = 3600  # One statement may copy a whole table.


def quoted(*names: str) -> str:
    return ".".join("`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`" for name in names)


def literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


@lru_cache(maxsize=16)
def _client(url: str) -> Client:
    """One for each process, since making one takes three queries. It names no database, which may not exist yet."""
    parts = URL.fullmatch(url)
    assert parts
    interface = None if parts["scheme"] == "clickhouse" else parts["scheme"]
    options: dict[str, Any] = {} if "send_receive_timeout=" in url else {"send_receive_timeout": _REPLY_SECONDS}
    dsn = parts["server"] + (parts["options"] or "")
    try:
        return clickhouse_connect.get_client(dsn=dsn, interface=interface, autogenerate_session_id=False, **options)
    except (ValueError, TypeError, ProgrammingError):
        raise bad_configuration("The destination's `url` has a port or an option that is not valid.") from None


class Server:
    def __init__(self, url: str) -> None:
        if not URL.fullmatch(url):
            raise bad_configuration("The destination's `url` must be like https://user@host:8443/shop.")
        self._url = url

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(int(part) for part in (_client(self._url).server_version or "0").split(".")[:2])

    def run(self, statement: str) -> None:
        _client(self._url).command(statement, settings=_WRITING)

    def raw(self, query: str) -> bytes:
        return _client(self._url).raw_query(query, fmt="RawBLOB")

    def rows(self, query: str) -> list[list[Any]]:
        reply = _client(self._url).raw_query(query, settings=_AS_JSON, fmt="JSONCompactEachRow")
        return list(map(json.loads, reply.splitlines()))

    def batches(self, query: str) -> Iterator[Any]:
        stream: Any = _client(self._url).raw_stream(query, settings=_AS_ARROW, fmt="ArrowStream")
        with closing(stream):
            yield from pa.ipc.open_stream(stream)

    def insert(self, table: str, batches: Sequence[Any]) -> None:
        """`table` is quoted already."""
        sink, schema = pa.BufferOutputStream(), batches[0].schema
        with pa.ipc.new_stream(sink, schema, options=_COMPRESSED) as stream:
            for batch in batches:
                stream.write_batch(batch)
        into = f"{table} ({', '.join(map(quoted, schema.names))})"
        _client(self._url).raw_insert(into, None, sink.getvalue().to_pybytes(), _WRITING, "ArrowStream")

    def make_database(self, name: str) -> None:
        """Only where it is missing, since asking takes a right that the user may lack."""
        if not self.rows(f"SELECT 1 FROM system.databases WHERE name = {literal(name)}"):
            self.run(f"CREATE DATABASE IF NOT EXISTS {quoted(name)}")

    def drop(self, database: str, name: str) -> None:
        # The limit guards against dropping a table by mistake, and would keep each old version of a large one.
        self.run(f"DROP TABLE IF EXISTS {quoted(database, name)} SETTINGS max_table_size_to_drop = 0")

    def tables(self, database: str, prefix: str) -> list[str]:
        where = f"database = {literal(database)} AND startsWith(name, {literal(prefix)})"
        return [name for [name] in self.rows(f"SELECT name FROM system.tables WHERE {where}")]


@contextmanager
def translated_errors(table: str) -> Iterator[None]:
    """Only the error's number and name are passed on, since its text may quote a row."""
    try:
        yield
    except (Error, HTTPError, OSError, pa.ArrowInvalid) as error:
        raise _translated(error, table) from None


def _translated(error: Exception, table: str) -> SyncError:
    code, name = getattr(error, "code", None), getattr(error, "name", None)
    if code is None:
        return TransientError("destination_unavailable", "ClickHouse did not answer. Check the server and the `url`.")
    said = f"ClickHouse gave error {code}{f' ({name})' if name and name.isidentifier() else ''} for the table {table}"
    if code in _NOT_SIGNED_IN:
        return PermanentError("auth_failed", f"{said}. Check the user and password in `url`, then resume the run.")
    if code in _REFUSALS:
        return destination_refused(f"{said}. Check the user's grants and the server's log, then resume the run.")
    return TransientError("destination_unavailable", f"{said}. Check the server's log.")
