"""The tables of a sync of many, as a person names them: by the sync, and the patterns of `--table`."""

from collections.abc import Mapping, Sequence

from psycopg import Connection

from ..config.parameters import bind_parameters
from ..config.sync import Sync
from ..config.tables import sync_of_table
from ..connectors.registry import settings_of
from ..connectors.shared.http.templates import as_text
from ..records.errors import UsageError
from ..records.tables import Table, matcher, split_name
from ..records.wording import listing
from ..store import table_runs


def pick(labels: Sequence[str], patterns: Sequence[str], owner: str) -> set[str]:
    """Those of the tables of `owner` that the patterns pick, or all if there is none. Each must pick some."""
    if not patterns:
        return set(labels)
    names = {label: split_name(label) for label in labels}
    tables = {label: Table(schema=schema or "", name=name) for label, (schema, name) in names.items()}
    picked = set()
    for pattern in patterns:
        test = matcher(pattern, {}, in_any_schema=True)
        if not (matches := {label for label, table in tables.items() if test(table)}):
            there = f"has {listing(labels, most=30)}" if labels else "has read no `tables` so far"
            raise UsageError(f"No table matches {pattern!r}: {owner} {there}.")
        picked |= matches
    return picked


def known(conn: Connection, whole: Sync, patterns: Sequence[str]) -> dict[str, Table]:
    """By its sync's name, each table that the sync has had and the patterns pick."""
    tables = table_runs.known_tables(conn, whole.name) if whole.has_tables else {}
    picked = pick([table.label for table in tables.values()], patterns, whole.name)
    return {name: table for name, table in tables.items() if table.label in picked}


def syncs(conn: Connection, sync: Sync, patterns: Sequence[str], parameters: Mapping[str, object]) -> list[Sync]:
    """The syncs that hold this one's memory, under today's definition: those of its tables, or else itself."""
    tables = known(conn, sync, patterns).values()
    if not sync.has_tables:
        return [sync]
    ends = settings_of("source", sync.source), settings_of("destination", sync.destination)
    [bound] = bind_parameters([sync], parameters)
    try:
        return [sync_of_table(sync, table, *ends, {k: as_text(v) for k, v in bound.items()}) for table in tables]
    except ValueError as error:
        raise UsageError(f"{sync.name} {error}.") from None
