"""The keys that the `postgres` and `sql` connectors share."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, Literal, Self, get_args

import msgspec

from ...config.addresses import database_address
from ...config.fields import Text
from ...config.sync import EndpointSettings, Incremental, SyncOptions
from ...records.rows import Scalar
from .queries import Syntax, parse_query
from .scope import parameters_in_scope
from .settings import PLACEHOLDER, check_declared

_PART = r'"(?:[^"\0]|"")+"|[^."\0][^.\0]*'
_USUAL_SCHEMAS = ("public", "main")
_SYNTAXES: dict[str, Syntax] = {"postgresql": "postgres", "mysql": "mysql", "mariadb": "mysql", "sqlite": "sqlite"}


def split_name(table: str) -> tuple[str | None, str]:
    """The schema and name in `orders`, `sales.orders` or `"v1.2".orders`. Letter case is kept."""
    match = re.fullmatch(rf"(?:({_PART})\.)?({_PART})", table)
    if not match:
        raise ValueError("must be `name` or `schema.name`; put double quotes around a part that holds a dot")
    schema, name = (part[1:-1].replace('""', '"') if part and part[0] == '"' else part for part in match.groups())
    return schema, name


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
    quoted = (part.replace("\1", ".").replace('"', '""') for part in parts if part)
    return ".".join(f'"{PLACEHOLDER.sub(value_of, part)}"' for part in quoted)


class DatabaseSettings(EndpointSettings, frozen=True, kw_only=True):
    url: str
    has_accounts = False

    @property
    def _table(self) -> str:
        return getattr(self, "table", None) or ""

    def syntaxes(self) -> tuple[Syntax, ...]:
        return syntaxes_of(self.url)

    def parameters_used(self) -> set[str]:
        return set(PLACEHOLDER.findall(self._table))

    def check_parameters(self, parameters: dict[str, Scalar]) -> None:
        _filled_name(self._table, parameters)

    def with_parameters(self, parameters: Mapping[str, Scalar]) -> Self:
        return msgspec.structs.replace(self, table=_filled_name(self._table, parameters)) if self._table else self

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
    address_keys = ("url", "table", "query")

    def __post_init__(self) -> None:
        if (self.table is None) == (self.query is None):
            raise ValueError("needs either `table` or `query`, and not both")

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
    table: str
    new_columns: Literal["add", "fail", "ignore"] | None = None
    address_keys = ("url", "table")
    is_table = True

    def check_against(self, sync: SyncOptions) -> None:
        check_declared(sorted(used := parameters_in_scope(sync)), sync)
        if sync.schedule and any(sync.parameters[name] is None for name in used):
            raise ValueError("runs on a schedule, so the parameters in `within` need defaults that are not null")
        for sql in filter(None, (step.sql for step in sync.then)):
            named = [set(parse_query(sql, syntax, sync.parameters).names) for syntax in self.syntaxes()]
            if undeclared := set.intersection(*named) - sync.parameters.keys():
                raise ValueError(f"is sent :{min(undeclared)} by `then`, which is not declared under `parameters`")
        if sync.on_delete == "clear":
            raise ValueError("deletes rows; `on_delete: clear` is for HTTP and SaaS destinations")
