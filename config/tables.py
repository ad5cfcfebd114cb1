"""A sync of many tables, and the ordinary sync that it stands for at each of them. All here raise ValueError."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from ..records.tables import Table, matcher
from .assembly import assemble, check_end, with_cursor_field
from .modes import Mode
from .sync import TABLE_MARK, Endpoint, EndpointSettings, Sync, SyncOptions

_OF_THE_WHOLE = [
    "per_table",
    "parameters",
    "concurrency",
    "schedule",
    "timezone",
    "verify",
    "notify",
    "capture_errors",
    "after",
    "then",
]
TABLE_KEYS = tuple(name for name in SyncOptions.__struct_fields__ if name not in _OF_THE_WHOLE)  # For `per_table`.
_ADDED_TO = ("types", "add", "drop")  # A table's own must not undo what is dropped or hashed in all.


def sync_of_table(
    whole: Sync, table: Table, source: EndpointSettings, destination: EndpointSettings, parameters: Mapping[str, str]
) -> Sync:
    """The sync of one table. `source` and `destination` are the settings of the whole, and `parameters` its run's."""
    patterns = (it for it in whole.per_table if matcher(it, parameters, in_any_schema=True)(table))
    return _derived(whole, table, [whole.per_table[pattern] for pattern in patterns], source, destination)


def check_tables(whole: Sync, source: EndpointSettings, destination: EndpointSettings) -> None:
    """Check all that can be checked before the tables are known, on a stand-in for one."""
    if whole.for_each:
        raise ValueError("cannot have `for_each` with `tables`")
    for pattern, own in [("", {}), *whole.per_table.items()]:
        key = list(own.get("columns") or whole.columns or ["id"])[:1]
        table = Table(schema="schema", name="table", has_schema=destination.keeps_schemas(), key=tuple(key))
        try:
            _derived(whole, table, [own], source, destination)
        except ValueError as error:
            raise ValueError(f"{error}, for the tables of `per_table.{pattern}`" if pattern else error) from None


def ends_of_table(whole: Sync, table: Table, source: EndpointSettings, destination: EndpointSettings) -> dict[str, Any]:
    """The `source` and `destination` of a table's sync."""
    return {
        "source": _endpoint(whole.source, source.of_table(table)),
        "destination": _endpoint(whole.destination, _destination_of(whole, table, destination)),
    }


def _destination_of(whole: Sync, table: Table, destination: EndpointSettings) -> EndpointSettings:
    """A source with `cdc` and one `table` has its destination to itself, as any source of one table has."""
    return destination if "table" in whole.source.settings else destination.of_table(table)


def _endpoint(whole: Endpoint, settings: EndpointSettings) -> Endpoint:
    return replace(whole, settings=msgspec.to_builtins(settings))


def _derived(
    whole: Sync, table: Table, own: list[dict[str, Any]], source: EndpointSettings, destination: EndpointSettings
) -> Sync:
    options, delete_key = _keyed(_options(whole, own), whole, table), tuple[str, ...]()
    if whole.cdc and options.mode.appends:
        options, delete_key = replace(options, key=()), options.key
    ends = ends_of_table(whole, table, source, destination)
    source, destination = source.of_table(table), _destination_of(whole, table, destination)
    sync = assemble(
        options,
        name=f"{whole.name}{TABLE_MARK}{table.label}",
        workspace=whole.workspace,
        directory=whole.directory,
        is_copy=whole.is_copy,
        writes_only_copies=whole.writes_only_copies,
        table=replace(table, refers_to=()),
        cdc=whole.cdc,
        delete_key=delete_key,
        masked=tuple(replace(secret, sealed=b"") for secret in whole.masked),
        destination_settings=destination,
        for_each=None,
        parent=None,
        **ends,
    )
    for side, settings in (("destination", destination), ("source", source)):
        try:
            check_end(settings, options, {})
        except ValueError as error:
            raise ValueError(f"has a {side} that {error}") from None
    return with_cursor_field(sync, source)


def _options(whole: Sync, own: list[dict[str, Any]]) -> SyncOptions:
    keys: dict[str, Any] = {name: getattr(whole, name) for name in (*TABLE_KEYS, "parameters", "concurrency")}
    keys = msgspec.to_builtins(keys | {"types": whole.types | whole.epochs})
    for name, value in (entry for each in own for entry in each.items()):
        if name in _ADDED_TO:
            value = keys[name] | value if isinstance(value, dict) else list(dict.fromkeys([*keys[name], *value]))
        keys[name] = value
    if whole.marks_deletes and not Mode(keys["mode"]).mirrors and not any("on_delete" in each for each in own):
        del keys["on_delete"]  # A table with a mode of its own has no deletes to mark.
    try:
        return msgspec.convert(keys, SyncOptions)
    except msgspec.ValidationError as error:
        raise ValueError(error) from None


def _keyed(options: SyncOptions, whole: Sync, table: Table) -> SyncOptions:
    """The options with the table's primary key as the default `key`. Without a key, it can only be replaced."""
    if options.key or options.unnest:
        return options
    if table.key:
        shaping = replace(whole.shaping, names=options.names)
        return replace(options, key=tuple(map(shaping.name_of, table.key)))
    if options.lifetime_setting:  # Replacing it would lose the very rows that are to be kept.
        raise ValueError(
            f"needs a `key` for {options.lifetime_setting}, and the table has no primary key. Give it a `key` or "
            "another `mode` under `per_table`, or `exclude` it"
        )
    if options.mode.upserts:
        return replace(options, mode=Mode.REPLACE, incremental=None, changes_only=False)
    return options
