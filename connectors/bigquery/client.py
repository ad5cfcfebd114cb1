"""BigQuery's types, names, jobs and errors."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
from google.api_core.exceptions import GoogleAPIError, NotFound
from google.auth.exceptions import GoogleAuthError, RefreshError
from google.cloud import bigquery
from google.oauth2 import credentials, service_account
from requests import RequestException

from ...records.errors import PermanentError, SyncError, TransientError, bad_configuration, destination_refused
from ..context import Context
from ..shared.http.oauth import read_key
from ..shared.http.settings import Bearer
from ..shared.warehouse.sql.client import MOMENT, ROW, Client, Described
from .settings import NEEDS_DATASET, BigquerySettings

_TYPES = {
    pa.bool_(): "BOOL",
    pa.int64(): "INT64",
    pa.float64(): "FLOAT64",
    pa.string(): "STRING",
    pa.binary(): "BYTES",
    pa.date32(): "DATE",
    pa.time64("us"): "TIME",
    pa.timestamp("us"): "DATETIME",
    MOMENT: "TIMESTAMP",
}
_BY_NAME = {name: arrow for arrow, name in _TYPES.items()} | {
    "BOOLEAN": pa.bool_(),
    "INTEGER": pa.int64(),
    "FLOAT": pa.float64(),
    "NUMERIC": pa.decimal128(38, 9),
}
_SCOPE = "https://www.googleapis.com/auth/bigquery"
_MOST_BYTES = 50_000_000  # What its documentation gives for a row of a Parquet file.
_LONGEST_NAME = 300
_RESERVED = re.compile(
    r"(?i)_(TABLE_|FILE_|PARTITION|ROW_TIMESTAMP|_ROOT__|COLIDENTIFIER|CHANGE_(SEQUENCE_NUMBER|TYPE|TIMESTAMP))"
)
_ROWS_A_PAGE = 20_000

# The engine does the waiting. These only ride out one failed request, while a job may be running.
_RETRY = bigquery.DEFAULT_RETRY.with_timeout(20)
_CALL: dict[str, Any] = {"retry": _RETRY, "timeout": 120}
_QUOTAS = ("quotaExceeded", "rateLimitExceeded", "jobRateLimitExceeded")
_QUOTA_WAIT = timedelta(minutes=1)
# Failures that pass, although their status is that of a bad request. Some have no reason of their own.
_PASSING_REASONS = ("jobBackendError", "jobInternalError", "stopped", "tableUnavailable")
_PASSING_WORDS = re.compile("concurrent update|Too many DML statements outstanding|in the streaming buffer")


class Bigquery(Client):
    library_errors = (GoogleAPIError, GoogleAuthError, RequestException)
    between_new_columns = ", ADD COLUMN "

    def __init__(self, settings: BigquerySettings, context: Context) -> None:
        self._settings, self._context = settings, context
        dataset, self.target = settings.table_parts()
        if not dataset:
            raise bad_configuration(f"The destination {NEEDS_DATASET}.")
        # The names go into addresses as they are, and no quotes keep a dot from splitting them in SQL.
        is_valid = re.fullmatch(r"[a-z0-9:.-]+", settings.project) and re.fullmatch(r"\w+", dataset, re.ASCII)
        if not (is_valid and _is_name(self.target, "")):
            raise bad_configuration(
                "BigQuery cannot have the destination's `project` or `table`. A dataset's name has only letters, "
                "digits and underscores, and a table's also dashes and spaces."
            )
        self.namespace = dataset
        self._dataset = bigquery.DatasetReference(settings.project, dataset)

    def stored(self, arrow: Any) -> Any:
        return pa.int64() if pa.types.is_integer(arrow) else pa.float64() if pa.types.is_floating(arrow) else arrow

    def type_name(self, stored: Any) -> str:
        return f"{_kind(stored)}({stored.precision}, {stored.scale})" if pa.types.is_decimal(stored) else _kind(stored)

    def most_bytes(self, stored: Any) -> int:
        return _MOST_BYTES

    def column_for(self, field: str) -> str:
        if len(field) > _LONGEST_NAME or _RESERVED.match(field) or not _is_name(field, "&%=+:'<>#|"):
            raise destination_refused(
                f"BigQuery cannot have a column named {field[:_LONGEST_NAME]!r}. Nothing was changed. Set "
                "`names: snake_case`, or rename the field with `columns` or `add`."
            )
        return field

    def quoted(self, name: str) -> str:
        return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"

    def path(self, table: str) -> str:
        return ".".join(map(self.quoted, (self._settings.project, self.namespace, table)))

    def options(self, comment: str, *, replaces: bool) -> str:
        return f"OPTIONS (description = '{comment}')"

    def describe(self, table: str) -> Described | None:
        try:
            found = self._api.get_table(self._dataset.table(table), **_CALL)
        except NotFound:
            return None
        columns = found.schema
        filled = [f"its column {it.name!r} has a default" for it in columns if it.default_value_expression]
        obstacles = ["it requires a partition filter"] if found.require_partition_filter else filled
        return Described(
            f"{found.created:%Y%m%d%H%M%S%f}",
            found.description or "",
            pa.schema(pa.field(it.name, _arrow(it), nullable=it.is_nullable) for it in columns),
            next(iter(obstacles), None) if found.table_type == "TABLE" else "it is not an ordinary table",
        )

    def fittings(self, table: str) -> str | None:
        found = self._api.get_table(self._dataset.table(table), **_CALL)
        # Listing its row access policies takes a right that an editor lacks, but a query tells whether it met one.
        job = self._job(f"SELECT COUNT(*) FROM {self.path(table)}", bigquery.QueryJobConfig(use_query_cache=False))
        _result(job)
        security = job._properties.get("statistics", {}).get("rowLevelSecurityStatistics", {})
        fittings = {
            "row access policy": security.get("rowLevelSecurityApplied"),
            "policy tags": any(it.policy_tags and it.policy_tags.names for it in found.schema),
            "data policy": any(it.to_api_repr().get("dataPolicies") for it in found.schema),
            "encryption key": found.encryption_configuration,
            "partitioning": found.time_partitioning or found.range_partitioning,
            "clustering": found.clustering_fields,
        }
        return next(filter(fittings.get, fittings), None)

    def tables(self, prefix: str) -> list[str]:
        try:
            found = self._api.list_tables(self._dataset, page_size=1000, **_CALL)
            return [table.table_id for table in found if table.table_id.startswith(prefix)]
        except NotFound:
            return []

    def make_namespace(self) -> None:
        try:
            self._api.get_dataset(self._dataset, **_CALL)
        except NotFound:
            self._api.create_dataset(self._dataset, exists_ok=True, **_CALL)

    def run(self, statement: str) -> list[Sequence[Any]]:
        return [row.values() for row in _result(self._job(statement))]

    def transact(self, statements: Sequence[str]) -> None:
        """As one job, which ends or rolls back whatever becomes of this worker."""
        _result(self._job(";\n".join(["BEGIN TRANSACTION", *statements, "COMMIT TRANSACTION"])))

    def read(self, table: str, columns: Mapping[str, Any]) -> Iterator[list[Any]]:
        # Without the alias, a column that has the table's name would stand for the whole row.
        names = ", ".join(f"{ROW}.{self.quoted(name)}" for name in columns)
        for page in _result(self._job(f"SELECT {names} FROM {self.path(table)} AS {ROW}")).pages:
            if rows := list(page):
                yield [pa.array([row[at] for row in rows], arrow) for at, arrow in enumerate(columns.values())]

    def load(self, table: str, file: Path, schema: Any) -> None:
        """A job is never sent again. If its reply is lost, the next attempt fills another table."""
        config = bigquery.LoadJobConfig(
            source_format="PARQUET",
            create_disposition="CREATE_NEVER",
            write_disposition="WRITE_APPEND",
            schema=list(map(_schema_field, schema)),  # Or a time with no zone would load as one in UTC.
            decimal_target_types=["NUMERIC", "BIGNUMERIC"],
        )
        with file.open("rb") as stream:
            job = self._api.load_table_from_file(stream, self._dataset.table(table), job_config=config, timeout=600)
        try:
            job.result(retry=_RETRY)
        except TimeoutError:  # What the library makes of an outage while it waits. It would pass for the disk's.
            raise RequestException from None

    def is_missing(self, error: Exception) -> bool:
        return isinstance(error, NotFound)

    def translated(self, error: Exception, table: str) -> SyncError:
        error = getattr(error, "cause", None) or error  # That for which the library gave up trying again.
        status, details = getattr(error, "code", None), getattr(error, "errors", None) or [{}]
        if status == 401 or (isinstance(error, RefreshError) and not error.retryable):
            return PermanentError(
                "auth_failed", "Google refused the destination's `auth`. Check it, then resume the run."
            )
        if status is None:
            return TransientError("destination_unavailable", "BigQuery did not answer. Check the network.")
        reason = details[0].get("reason", "") if isinstance(details[0], dict) else ""
        said = f"BigQuery gave {reason if reason.isalpha() else f'HTTP {int(status)}'} for the table {table}"
        if status == 429 or reason in _QUOTAS:
            return TransientError("rate_limited", f"{said}. Check the project's quotas.", retry_after=_QUOTA_WAIT)
        if status >= 500 or status in (408, 409) or reason in _PASSING_REASONS or _PASSING_WORDS.search(str(error)):
            return TransientError("destination_unavailable", f"{said}. Check the project's job history.")
        return destination_refused(
            f"{said}. Check `project`, `location`, the account's roles and the job history, then resume the run."
        )

    def close(self) -> None:
        if "_api" in vars(self):
            self._api.close()  # type: ignore[no-untyped-call]

    def _job(self, query: str, config: bigquery.QueryJobConfig | None = None) -> Any:
        return self._api.query(query, config, job_retry=None, **_CALL)

    @cached_property
    def _api(self) -> bigquery.Client:
        settings = self._settings
        address = {"api_endpoint": settings.url.rstrip("/")} if settings.url else None
        return bigquery.Client(settings.project, self._credentials(), location=settings.region, client_options=address)

    def _credentials(self) -> Any:
        auth, sync = self._settings.auth, self._context.sync
        if isinstance(auth, Bearer):
            if not re.fullmatch(r"[!-~]+", auth.token):
                raise bad_configuration("`auth.token` is empty, or holds a space or a line break. Give only the token.")
            return credentials.Credentials(auth.token)  # type: ignore[no-untyped-call]
        key = read_key(Path(sync.directory, Path(auth.file).expanduser()), sync.destination.settings["auth"]["file"])
        try:
            return service_account.Credentials.from_service_account_info(  # type: ignore[no-untyped-call]
                msgspec.to_builtins(key), scopes=auth.scopes or [_SCOPE]
            )
        except ValueError:
            raise bad_configuration("`auth.file` holds no RSA private key. Make a new key.") from None


def _result(job: Any) -> Any:
    """Raises for a job that is done but has failed."""
    return job.result(page_size=_ROWS_A_PAGE, retry=_RETRY, job_retry=None)


def _is_name(name: str, signs: str) -> bool:
    """Whether it has only letters, marks, numbers, connectors, dashes, spaces and these signs."""
    return all(it in signs or unicodedata.category(it).startswith(("L", "M", "N", "Pc", "Pd", "Zs")) for it in name)


def _kind(stored: Any) -> str:
    """NUMERIC would round a tenth place."""
    if not pa.types.is_decimal(stored):
        return _TYPES[stored]
    return "NUMERIC" if stored.scale <= 9 and stored.precision - stored.scale <= 29 else "BIGNUMERIC"


def _schema_field(field: Any) -> bigquery.SchemaField:
    size = {"precision": field.type.precision, "scale": field.type.scale} if pa.types.is_decimal(field.type) else {}
    return bigquery.SchemaField(field.name, _kind(field.type), **size)


def _arrow(column: bigquery.SchemaField) -> Any:
    """The null type for one that could cut a value short or match other keys, as a collation does."""
    if column.mode == "REPEATED" or column.max_length or column.to_api_repr().get("collation"):
        return pa.null()
    if column.precision:
        return pa.decimal128(column.precision, column.scale or 0) if column.precision <= 38 else pa.null()
    return _BY_NAME.get(column.field_type, pa.null())
