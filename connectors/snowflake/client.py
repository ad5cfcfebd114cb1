"""Snowflake's types, names, statements and errors."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from snowflake.connector import DictCursor, SnowflakeConnection, connect
from snowflake.connector.errors import Error, IntegrityError, OperationalError, ProgrammingError

from ...records.errors import PermanentError, SyncError, TransientError, bad_configuration, destination_refused
from ..shared.warehouse.sql.client import MOMENT, Client, Described
from .settings import SnowflakeSettings, folded

_TYPES = {
    pa.bool_(): "BOOLEAN",
    pa.float64(): "FLOAT",
    pa.string(): "VARCHAR",
    pa.binary(): "BINARY",
    pa.date32(): "DATE",
    pa.time64("us"): "TIME",
    pa.timestamp("us"): "TIMESTAMP_NTZ",
    MOMENT: "TIMESTAMP_TZ",
}
_BY_NAME = {name: arrow for arrow, name in _TYPES.items()} | {"TIMESTAMP_LTZ": MOMENT}
_SIZES = {"VARCHAR": 2**24, "BINARY": 2**23}  # The defaults.
_MOST_PLACES = 37
_LONGEST_NAME = 255
# No column can have these names in upper case, even in quotes.
_RESERVED = re.compile(r"CURRENT_(DATE|ROLE|TIME|TIMESTAMP|USER)|LOCALTIME(STAMP)?")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"[^"]*\"""", re.DOTALL)
_FITTING = re.compile(r"\bwith ((?:\w+ ){1,2}policy|tag)\b|\bcluster by\b")

_LOGIN = ("account", "user", "password", "private_key", "private_key_password", "warehouse", "database", "role")
# An account or a user may have other defaults.
_SESSION = {"TIMEZONE": "UTC", "QUOTED_IDENTIFIERS_IGNORE_CASE": False, "ROWS_PER_RESULTSET": 0, "QUERY_TAG": "rowcall"}
# By default a time loads as a number, bytes as text, and the text \N as null.
_PARQUET = "TYPE = PARQUET USE_VECTORIZED_SCANNER = TRUE USE_LOGICAL_TYPE = TRUE BINARY_AS_TEXT = FALSE NULL_IF = ()"

# Snowflake's error numbers.
_MISSING = 2003
_OUT_OF_CREDITS = 90073
_SIGNING_IN = range(390000, 400000)
_BAD_SETTINGS = range(251000, 252000)
_NOT_CONNECTED = (250001, 250002, 390111, 390112, 390114)  # No reply, or a session that has ended.
_ADVICE = {
    606: "Name a `warehouse` that the role may use",
    _MISSING: "Check that the `database` exists, and that the role may use it and the table",
    3001: "Grant the role what it lacks, which the query history names",
}
_PASSING_STATES = ("08", "40", "57014", "XX")  # The connection, a transaction's end, a timeout, and Snowflake itself.


class Snowflake(Client):
    library_errors = (Error,)
    years = range(1582, 10000)  # Its documentation warns against earlier ones.
    scratch_table = "TRANSIENT TABLE"
    between_new_columns = ", "

    def __init__(self, settings: SnowflakeSettings) -> None:
        self._settings = settings
        self._database, self.namespace, self.target = settings.whole_name()
        self._catalog = f"{self.quoted(self._database)}.INFORMATION_SCHEMA"
        self._connection: SnowflakeConnection | None = None
        if re.search(r"""['"\\/]""", self._database + self.namespace):  # They become part of a stage's address.
            raise bad_configuration(
                "A Snowflake database's or schema's name cannot hold a quote or a slash. Rename it."
            )

    def stored(self, arrow: Any) -> Any:
        if pa.types.is_integer(arrow):
            return pa.decimal128(38, 0)
        if pa.types.is_decimal(arrow) and arrow.scale > _MOST_PLACES:
            return pa.string()
        return pa.float64() if pa.types.is_floating(arrow) else arrow

    def type_name(self, stored: Any) -> str:
        return f"NUMBER({stored.precision}, {stored.scale})" if pa.types.is_decimal(stored) else _TYPES[stored]

    def most_bytes(self, stored: Any) -> int:
        return _SIZES["BINARY" if pa.types.is_binary(stored) else "VARCHAR"]

    def column_for(self, field: str) -> str:
        if len(field) > _LONGEST_NAME:
            raise destination_refused(
                f"The field {field[:40]!r}… has a name of over {_LONGEST_NAME} characters, which no column in "
                "Snowflake can. Nothing was changed. Rename it with `columns` or `add`, or `drop` it."
            )
        return field.lower() if _RESERVED.fullmatch(folded(field)) else folded(field)

    def field_for(self, column: str) -> str:
        return column.lower() if folded(column.lower()) == column else column

    def quoted(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def path(self, table: str) -> str:
        return ".".join(map(self.quoted, (self._database, self.namespace, folded(table))))

    def options(self, comment: str, *, replaces: bool) -> str:
        return f"{'COPY GRANTS ' * replaces}COMMENT = '{comment}'"

    def describe(self, table: str) -> Described | None:
        found = self.run(
            "SELECT DATE_PART(epoch_millisecond, created), comment, table_type, is_dynamic, is_iceberg, is_hybrid"
            f" FROM {self._catalog}.TABLES WHERE table_schema = ? AND table_name = ?",
            (self.namespace, folded(table)),
        )
        if not found:
            return None
        [(created, comment, kind, *special)] = found
        with self._connected().cursor(DictCursor) as cursor:
            columns: list[Any] = cursor.execute(f"DESCRIBE TABLE {self.path(table)}").fetchall()
        filled = [f"its column {it['name']!r} has a default or is computed" for it in columns if _fills_itself(it)]
        is_plain = kind == "BASE TABLE" and "YES" not in special
        return Described(
            str(created),
            comment or "",
            pa.schema(pa.field(it["name"], _arrow(it["type"]), nullable=it["null?"] == "Y") for it in columns),
            next(iter(filled), None) if is_plain else "it is not an ordinary table",
        )

    def fittings(self, table: str) -> str | None:
        """From its definition, which shows that there is a policy even to a role that may not see which."""
        name = self.path(table).replace("\\", "\\\\").replace("'", "''")
        [(definition,)] = self.run(f"SELECT GET_DDL('TABLE', '{name}')")
        found = _FITTING.search(_QUOTED.sub("", definition).lower())
        return (found[1] or "clustering key") if found else None

    def tables(self, prefix: str) -> list[str]:
        query = f"SELECT table_name FROM {self._catalog}.TABLES WHERE table_schema = ? AND STARTSWITH(table_name, ?)"
        return [name for (name,) in self.run(query, (self.namespace, folded(prefix)))]

    def make_namespace(self) -> None:
        if not self.run(f"SELECT 1 FROM {self._catalog}.SCHEMATA WHERE schema_name = ?", (self.namespace,)):
            self.run(f"CREATE SCHEMA IF NOT EXISTS {self.quoted(self._database)}.{self.quoted(self.namespace)}")

    def run(self, statement: str, values: Sequence[str] | None = None) -> list[Sequence[Any]]:
        with self._connected().cursor() as cursor:
            return list(cursor.execute(statement, values).fetchall())

    def transact(self, statements: Sequence[str]) -> None:
        try:
            for statement in ("BEGIN TRANSACTION", *statements, "COMMIT"):
                self.run(statement)
        except BaseException:
            # A failed statement leaves its transaction open, and the next DDL would commit it.
            with suppress(Error):
                self.run("ROLLBACK")
            self.close()
            raise

    def read(self, table: str, columns: Mapping[str, Any]) -> Iterator[list[Any]]:
        times = {self.quoted(name): _TYPES[it] for name, it in columns.items() if _TYPES.get(it, "").startswith("TIME")}
        if times and self.count(table, " OR ".join(f"{it} <> CAST({it} AS {kind}(6))" for it, kind in times.items())):
            raise destination_refused(
                "Another program has put a time finer than a microsecond in the destination's table, which Rowcall "
                "cannot read back exactly. Round it, or rebuild the table with `--full-refresh`."
            )
        with self._connected().cursor() as cursor:
            cursor.execute(f"SELECT {', '.join(map(self.quoted, columns))} FROM {self.path(table)}")
            # Nanoseconds could count only the years 1677 to 2262.
            for rows in cursor.fetch_arrow_batches(force_microsecond_precision=True):
                yield [
                    _as(arrow, it.combine_chunks()) for arrow, it in zip(columns.values(), rows.columns, strict=True)
                ]

    def load(self, table: str, file: Path, schema: Any) -> None:
        """Through the table's own stage, which takes no grant and goes when the table does."""
        stage = f"'@{self.quoted(self._database)}.{self.quoted(self.namespace)}.%{folded(table)}'"
        with file.open("rb") as stream, self._connected().cursor() as cursor:
            cursor.execute(
                f"PUT 'file://{file.name}' {stage} AUTO_COMPRESS = FALSE OVERWRITE = TRUE", file_stream=stream
            )
        self.run(
            f"COPY INTO {self.path(table)} FROM {stage} FILE_FORMAT = ({_PARQUET})"
            " MATCH_BY_COLUMN_NAME = CASE_SENSITIVE ON_ERROR = ABORT_STATEMENT PURGE = TRUE"
        )

    def is_missing(self, error: Exception) -> bool:
        return isinstance(error, Error) and error.errno == _MISSING

    def translated(self, error: Exception, table: str) -> SyncError:
        assert isinstance(error, Error)
        number, state = error.errno, error.sqlstate or ""
        said = f"Snowflake gave error {number:06} for the table {table}"
        if isinstance(error, OperationalError) or number in _NOT_CONNECTED:
            self.close()
            return TransientError(
                "destination_unavailable", "Snowflake did not answer. Check `account` and the network."
            )
        if number in _SIGNING_IN:
            return PermanentError(
                "auth_failed", f"{said}. Check `user`, its credentials and `role`, then resume the run."
            )
        if number in _BAD_SETTINGS:
            return bad_configuration("Snowflake's connector refused a setting. Check `account` and `private_key`.")
        if number == _OUT_OF_CREDITS:
            return TransientError("rate_limited", f"{said}: a resource monitor has suspended the warehouse.")
        if isinstance(error, ProgrammingError | IntegrityError) and not state.startswith(_PASSING_STATES):
            advice = _ADVICE.get(number, "Check the destination's keys, the role's grants and the query history")
            return destination_refused(f"{said}. {advice}, then resume the run.")
        return TransientError("destination_unavailable", f"{said}. Check the query history.")

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(Error):
                connection.close(retry=False)

    def _connected(self) -> SnowflakeConnection:
        if self._connection is None:
            settings = self._settings
            if settings.private_key:
                _check_key(settings.private_key, settings.private_key_password)
            # Or each sign-in first asks three clouds' metadata servers where it is running.
            os.environ.setdefault("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
            given = {key: getattr(settings, key) for key in _LOGIN} | {"server_url": settings.url}
            self._connection = connect(
                **{key: value for key, value in given.items() if value},
                session_parameters=_SESSION | {"CLIENT_TELEMETRY_ENABLED": False},
                autocommit=True,
                paramstyle="qmark",
                arrow_number_to_decimal=True,
                enable_server_session_keep_alive_auto_detection=False,  # So that closing always ends the session.
                retry_max_attempts=3,  # The engine does the waiting.
            )
        return self._connection


def _check_key(text: str, password: str | None) -> None:
    """The connector reports a key that it cannot open as it does an outage."""
    try:
        # The test of its primes is slow, and Snowflake judges the signature anyway.
        load_pem_private_key(
            text.encode(), password.encode() if password else None, unsafe_skip_rsa_key_validation=True
        )
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise bad_configuration(
            "The destination's `private_key` cannot be opened. Give the whole PEM text, with its line breaks, and "
            "`private_key_password` if and only if it is encrypted."
        ) from None


def _fills_itself(column: Mapping[str, Any]) -> bool:
    return column["kind"] != "COLUMN" or column["default"] is not None


def _arrow(type_name: str) -> Any:
    """The null type for one that could cut a value short or match other keys, as a collation does."""
    if sized := re.fullmatch(r"NUMBER\((\d+), ?(\d+)\)", type_name):
        return pa.decimal128(int(sized[1]), int(sized[2]))
    parts = re.fullmatch(r"(\w+)(?:\((\d+)\))?", type_name)
    if not parts or (parts[2] and int(parts[2]) < _SIZES.get(parts[1], 6)):
        return pa.null()
    return _BY_NAME.get(parts[1], pa.null())


def _as(arrow: Any, array: Any) -> Any:
    """Whole numbers come in the narrowest integer type, which Arrow casts only to a decimal with room for any."""
    return (array.cast(pa.decimal128(38, 0)) if pa.types.is_integer(array.type) else array).cast(arrow)
