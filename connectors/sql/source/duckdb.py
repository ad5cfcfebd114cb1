"""DuckDB: a file that is only read."""

from datetime import date, datetime
from typing import Any

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from ....records.errors import PermanentError, SyncError, TransientError, bad_configuration
from ....records.rows import parse_json
from ...shared import connections
from ...shared.driver_values import plain, single_precision
from ..client import Statement, file_of
from .columns import Column
from .dialect import Dialect

_INFINITIES = (date.min, date.max, datetime.min, datetime.max)


def _moment(value: date | str) -> Any:
    if (value.replace(tzinfo=None) if isinstance(value, datetime) else value) in _INFINITIES:
        raise PermanentError(
            "ambiguous_value",
            "DuckDB's driver gives infinity as the first or last day of its calendar, and the source has such a value. "
            "Cast its date and timestamp columns to VARCHAR in the source's `query`.",
        )
    return plain(value)


_COLUMNS = {
    "BLOB": Column("bytea"),
    "DATE": Column("date", _moment),
    "DOUBLE": Column("double precision"),
    "FLOAT": Column("real", single_precision),
    "JSON": Column("jsonb"),
    "TIMESTAMP": Column("timestamp without time zone", _moment),
    "TIMESTAMP WITH TIME ZONE": Column("timestamp with time zone", _moment),
}
_CHANGED_BY_THE_DRIVER = {  # With how each is read from its text.
    "INTERVAL": Column("interval"),
    "TIME_NS": Column("time without time zone"),
    "TIMESTAMP_NS": Column("timestamp without time zone", lambda text: text.replace(" ", "T")),
}


class Duckdb(Dialect):
    def engine(self, url: URL, directory: str) -> Engine:
        if not (path := file_of(url, directory)).is_file():
            raise bad_configuration(f"The source's DuckDB file {path} does not exist where the worker runs.")
        connections.let_go(str(path.resolve()))  # This process may have it open for writing.
        return create_engine(
            url.set(database=str(path)),
            poolclass=NullPool,
            connect_args={"read_only": True},
            json_deserializer=parse_json,
        )

    def begin(self, conn: Connection) -> None:
        conn.exec_driver_sql("SET TimeZone = 'UTC'")

    def name_of(self, conn: Connection, parts: list[str]) -> str:
        """Puts the file's name before a schema that is named like the file, which would be ambiguous."""
        query = "SELECT database_name FROM duckdb_schemas() WHERE lower(?) = lower(schema_name)"
        query += " AND database_name = current_database() AND lower(database_name) = lower(schema_name)"
        files = conn.exec_driver_sql(query, (parts[0],)).scalars().all() if len(parts) > 1 else []
        return ".".join(map(conn.dialect.identifier_preparer.quote_identifier, [*files, *parts]))

    def table(self, conn: Connection, table: str) -> tuple[str, dict[str, Column]]:
        with Statement.from_quoted(conn, f"SELECT * FROM {table} LIMIT 0").execute(conn) as result:
            types = {name: str(kind) for name, kind, *_ in result.cursor.description}
        as_text = {name: _CHANGED_BY_THE_DRIVER[kind] for name, kind in types.items() if kind in _CHANGED_BY_THE_DRIVER}
        quoted = map(conn.dialect.identifier_preparer.quote_identifier, as_text)
        casts = ", ".join(f"{name}::VARCHAR AS {name}" for name in quoted)
        return f"SELECT * {f'REPLACE ({casts})' if casts else ''} FROM {table}", as_text

    def columns(self, cursor: Any) -> dict[str, Column]:
        types = {name: str(kind) for name, kind, *_ in cursor.description}
        for name, kind in types.items():
            if any(lossy in kind for lossy in _CHANGED_BY_THE_DRIVER):
                raise bad_configuration(
                    f"DuckDB's driver would round the column {name!r}. Cast it to VARCHAR in the source's `query`."
                )
        return {name: _COLUMNS[kind] for name, kind in types.items() if kind in _COLUMNS}

    def fault(self, error: DBAPIError, *, connected: bool) -> SyncError:
        if "Could not set lock" in str(error.orig):
            return TransientError("source_unavailable", "The source's DuckDB file is locked by a writer.")
        return super().fault(error, connected=True)
