"""The keys that the `postgres` and `sql` connectors share."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, Self, get_args

import msgspec

from ...config.addresses import database_address
from ...config.fields import Text
from ...config.sync import EndpointSettings, Incremental, SyncOptions
from ...records.rows import Scalar
from ...records.tables import Table, quoted, split_name
from .queries import Syntax, parse_query
from .scope import parameters_in_scope
from .settings import PLACEHOLDER, check_declared

_USUAL_SCHEMAS = ("public", "main")
_SYNTAXES: dict[str, Syntax] = {"postgresql": "postgres", "mysql": "mysql", "mariadb": "mysql", "sqlite": "sqlite"}


def syntaxes_of(url: str) -> tuple[Syntax, ...]:
    """The syntaxes that SQL for this database may be in: all of them, while a variable hides its kind."""
    scheme = re.match(r"\w+", url)
    return (_SYNTAXES.get(scheme[0], "standard"),) if scheme else get_args(Syntax)


def _filled_name(table: str, parameters: Mapping[str, Scalar]) -> str:
    """A table's name with its parameters filled in. A value stays inside its part, whatever dots or quotes it holds."""

    def value_of(match: re.Match[str]) -> str:
        value = parameters.get(match[1], match[0])
        if value is None or value == "":
            raise ValueError(f"needs a value for the parameter {match[1]!r}, which `table` uses")
        return (str(value).lower() if isinstance(value, bool) else str(value)).replace('"', '""')

    if parameters.keys().isdisjoint(PLACEHOLDER.findall(table)):
        return table
    # The dot in `{tenant.name}` does not end a schema's name.
    parts = split_name(PLACEHOLDER.sub(lambda match: match[0].replace(".", "\1"), table))
    return ".".join(PLACEHOLDER.sub(value_of, quoted(part.replace("\1", "."))) for part in parts if part)


def _name(*parts: str | None) -> str:
    """A `table` of these parts, with quotes only where `split_name` needs them."""
    return ".".join(quoted(part) if "." in part or part[0] == '"' else part for part in parts if part)


def _literal(name: str) -> str:
    """A name from a catalog, written so that no variable is filled into it."""
    return name.replace("${", "$${")


def name_among_many(written: str | None, schema: str | None, table: Table) -> str:
    """The destination's `table` for one of many, from its `table` and `schema` as they are written."""
    names = {"schema": _literal(table.schema), "table": _literal(table.name)}
    own_schema, name = split_name(written or "{table}")
    if own_schema and schema:
        raise ValueError("names the destination's schema twice, in `schema` and in `table`")
    schema = own_schema or schema or ("{schema}" if table.has_schema else "")
    return _name(*(PLACEHOLDER.sub(lambda match: names.get(match[1], match[0]), part) for part in (schema, name)))


def check_one_table(table: str | None, schema: str | None) -> None:
    if table is None:
        raise ValueError("needs the key `table`")
    if schema:
        raise ValueError("takes `schema` only from a source with `tables`; write `table: schema.name`")


class TableSettings(EndpointSettings, frozen=True, kw_only=True):
    """Settings that may have a `table`, whose name may hold parameters."""

    has_accounts = False

    @property
    def _table(self) -> str:
        return getattr(self, "table", None) or ""

    def table_parts(self) -> tuple[str | None, str]:
        return split_name(self._table)

    def parameters_used(self) -> set[str]:
        return set(PLACEHOLDER.findall(self._table))

    def check_parameters(self, parameters: dict[str, Scalar]) -> None:
        _filled_name(self._table, parameters)

    def with_parameters(self, parameters: Mapping[str, Scalar]) -> Self:
        return msgspec.structs.replace(self, table=_filled_name(self._table, parameters)) if self._table else self


class DatabaseSettings(TableSettings, frozen=True, kw_only=True):
    url: str

    def syntaxes(self) -> tuple[Syntax, ...]:
        return syntaxes_of(self.url)

    def location(self, directory: str) -> dict[str, Any]:
        location = self.address() | {"url": database_address(self.url, directory)}
        if table := location.get("table"):
            with suppress(ValueError):  # Opening it will say what is wrong.
                schema, name = split_name(table)
                location["table"] = [None if schema in _USUAL_SCHEMAS else schema, name]
        if query := location.get("query"):
            location["query"] = query.strip().rstrip(";")
        return location


class DatabaseSourceSettings(DatabaseSettings, frozen=True, kw_only=True):
    table: str | None = None
    query: Text | None = None
    tables: tuple[Text, ...] = ()
    exclude: tuple[Text, ...] = ()
    address_keys = ("url", "table", "query")

    def __post_init__(self) -> None:
        if [self.table, self.query, self.tables or None].count(None) != 2:
            raise ValueError("needs either `table` or `query`, and not both; or `tables` alone, for many")
        if self.exclude and not self.tables:
            raise ValueError("has `exclude`, which needs `tables`")

    def table_patterns(self) -> tuple[Sequence[str], Sequence[str]]:
        return self.tables, self.exclude

    def of_table(self, table: Table) -> Self:
        name = _name(_literal(table.schema), _literal(table.name))
        return msgspec.structs.replace(self, table=name, tables=(), exclude=())

    def check_against(self, sync: SyncOptions) -> None:
        declared = set(sync.parameters)
        if sync.incremental and (since := sync.incremental.param):
            if since in declared:
                raise ValueError(f"takes :{since} from `incremental.param`, so the parameter needs another name")
            declared.add(since)
        if undeclared := set.intersection(*self._names(declared)) - declared:
            raise ValueError(f"uses :{min(undeclared)}, which is not declared under `parameters`")

    def cursor_field(self, incremental: Incremental) -> str:
        if incremental.field is None:
            raise ValueError("needs `incremental.field`: the column that rises whenever a row changes")
        if since := incremental.param:
            if since not in self.parameters_used() and "${" not in (self.query or ""):
                raise ValueError(
                    f"has no `query` that uses :{since}; leave out `incremental.param`, and it is filtered"
                )
            if incremental.start is None:
                raise ValueError(f"uses :{since}, so `incremental` needs a `start` for the first run")
        return incremental.field

    def parameters_used(self) -> set[str]:
        return super().parameters_used().union(*self._names(re.findall(r"\w+", self.query or "")))

    def _names(self, declared: Collection[str]) -> list[set[str]]:
        return [set(parse_query(self.query or "", syntax, declared).names) for syntax in self.syntaxes()]


class DatabaseDestinationSettings(DatabaseSettings, frozen=True, kw_only=True):
    table: str | None = None
    schema: Text | None = None
    new_columns: Literal["add", "fail", "ignore"] | None = None
    address_keys = ("url", "table")
    is_table = True

    def of_table(self, table: Table) -> Self:
        return msgspec.structs.replace(self, table=name_among_many(self.table, self.schema, table), schema=None)

    def check_against(self, sync: SyncOptions) -> None:
        check_one_table(self.table, self.schema)
        check_declared(sorted(used := parameters_in_scope(sync)), sync)
        if sync.schedule and any(sync.parameters[name] is None for name in used):
            raise ValueError("runs on a schedule, so the parameters in `within` need defaults that are not null")
        for sql in filter(None, (step.sql for step in sync.then)):
            named = [set(parse_query(sql, syntax, sync.parameters).names) for syntax in self.syntaxes()]
            if undeclared := set.intersection(*named) - sync.parameters.keys():
                raise ValueError(f"is sent :{min(undeclared)} by `then`, which is not declared under `parameters`")
        if sync.on_delete == "clear":
            raise ValueError("deletes rows; `on_delete: clear` is for HTTP and SaaS destinations")
