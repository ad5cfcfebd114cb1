"""The keys of `postgres`."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from msgspec.structs import replace

from ...config.fields import checked
from ...records.tables import Table, quoted, split_name
from ..shared.database_settings import DatabaseDestinationSettings, DatabaseSourceSettings
from ..shared.queries import Syntax
from ..shared.settings import PLACEHOLDER

MAX_NAME_BYTES = 63


def split_table(table: str) -> tuple[str | None, str]:
    schema, name = split_name(table)
    if max(len(name.encode()), len((schema or "").encode())) > MAX_NAME_BYTES:
        raise ValueError(f"is longer than the {MAX_NAME_BYTES} bytes that Postgres allows a name")
    return schema, name


def _check_url(url: str) -> None:
    if not re.match(r"postgres(ql)?://|\$\{|\w+ ?=", url):
        raise ValueError("must start with postgresql://")


def _check_schema(name: str) -> None:
    if "\0" in name or not 0 < len(name.encode()) <= MAX_NAME_BYTES:
        raise ValueError(f"must be a schema's name, of 1 to {MAX_NAME_BYTES} bytes")


PostgresUrl = Annotated[str, checked(_check_url)]
TableName = Annotated[str, checked(split_table)]


class PostgresSourceSettings(DatabaseSourceSettings, frozen=True, kw_only=True):
    url: PostgresUrl
    table: TableName | None = None
    row_security: Literal["fail", "allow"] = "fail"
    cdc: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cdc and self.query:
            raise ValueError("needs `table` or `tables` for `cdc`, since the log has no changes of a `query`")
        if self.cdc and self.row_security == "allow":
            raise ValueError("cannot have `row_security: allow` with `cdc`, since the log shows every row")

    def reads_log(self) -> bool:
        return self.cdc

    def table_patterns(self) -> tuple[Sequence[str], Sequence[str]]:
        if self.cdc and self.table:  # It is run as many tables are, with a pattern that picks just this one.
            return [".".join(map(quoted, filter(None, split_name(self.table))))], ()
        return super().table_patterns()

    def of_table(self, table: Table) -> Self:
        return replace(super().of_table(table), cdc=False)

    def syntaxes(self) -> tuple[Syntax, ...]:
        return ("postgres",)


class PostgresDestinationSettings(DatabaseDestinationSettings, frozen=True, kw_only=True):
    url: PostgresUrl
    table: TableName | None = None
    staging_schema: Annotated[str, checked(_check_schema)] | None = None

    def syntaxes(self) -> tuple[Syntax, ...]:
        return ("postgres",)

    def of_table(self, table: Table) -> Self:
        settings = super().of_table(table)
        if not PLACEHOLDER.search(name := settings.table or "") and "${" not in name:
            try:
                split_table(name)
            except ValueError as error:
                raise ValueError(f"gets a name in the destination that {error}") from None
        return settings
