"""Putting a sync together from its parts, and the checks that need several of them. All raise ValueError."""

from itertools import filterfalse
from typing import Any

from msgspec import to_builtins
from msgspec.structs import asdict, replace

from ..records.moments import MICROSECONDS
from ..records.rows import Scalar
from .capture import check_capture
from .reader import suggest
from .references import names_in
from .shaping import check_shaping
from .sync import EndpointSettings, ForEach, Sync, SyncOptions


def assemble(
    options: SyncOptions,
    *,
    destination_settings: EndpointSettings,
    for_each: ForEach | None,
    parent: Sync | None,
    **identity: Any,
) -> Sync:
    epochs = {name: kind.lower() for name, kind in options.types.items() if kind.lower() in MICROSECONDS}
    options = replace(
        options,
        key=options.key or destination_settings.implied_key(),
        types=options.types | dict.fromkeys(epochs, "timestamptz"),
        parameters=(parent.parameters if parent else {}) | options.parameters,
    )
    sync = Sync(
        for_each=for_each,
        parent=parent,
        epochs=epochs,
        has_one_writer=destination_settings.takes_one_writer(),
        folds_key=destination_settings.folds_key(options),
        **identity,
        **asdict(options),
    )
    check_capture(sync, destination_settings)
    _check_lifetimes(sync, destination_settings)
    _check_key(sync)
    _check_types_are_columns(sync)
    check_shaping(sync)
    _check_loops(sync)
    _check_scope(sync, destination_settings)
    _check_after_and_then(sync)
    return sync


def _check_lifetimes(sync: Sync, destination: EndpointSettings) -> None:
    if sync.lifetime_setting and not destination.is_table:
        raise ValueError(f"can have {sync.lifetime_setting} only with a `postgres` or `sql` destination")


def _check_key(sync: Sync) -> None:
    if not (sync.key or sync.has_tables) and (sync.mode.upserts or sync.changes_only):
        wish = f"mode: {sync.mode}" if sync.mode.upserts else "changes_only"
        raise ValueError(f"needs a `key` for `{wish}`, such as `key: [id]`")


def _check_types_are_columns(sync: Sync) -> None:
    """Refuse a column's old name in `types`. Other unknown names may come from `defaults`, for other syncs."""
    new_names = {path: name for name, path in sync.columns.items()}
    for name in filterfalse(sync.is_among_columns, sync.types.keys() & new_names.keys()):
        raise ValueError(f"has `{name}` in `types`, which uses new names. {suggest(new_names[name], sync.columns)}")


def _check_loops(sync: Sync) -> None:
    names = [member.for_each.name for member in sync.lineage if member.for_each]
    if len({*names, *sync.parameters}) < len(names) + len(sync.parameters):
        raise ValueError("has a `for_each` whose `as` is already the name of a parameter, or of another parent")
    if names and any(member.is_pushed_to for member in sync.lineage):
        raise ValueError("cannot use `for_each` with a queue or with pushed rows, which can be read only once")


def _check_scope(sync: Sync, destination: EndpointSettings) -> None:
    if sync.within and not destination.is_table:
        raise ValueError("can have `within` only with a destination that is a table, such as `postgres` or `sql`")
    if names_in(to_builtins(sync.within)):
        raise ValueError("cannot take ${NAME} in `within`; use a parameter")
    for name in filterfalse(sync.is_among_columns, sync.within) if sync.columns else ():
        raise ValueError(f"has `{name}` in `within`, but not among its `columns`, whose new names `within` uses")


def _check_after_and_then(sync: Sync) -> None:
    if sync.after and sync.ingests:
        raise ValueError("cannot have `after`, since an `ingest` sync runs whenever rows arrive")
    for step in sync.then:
        if step.sql and sync.destination.type not in ("postgres", "sql"):
            raise ValueError("can have `sql` in `then` only with a `postgres` or `sql` destination")
        step.check_placeholders(sync.parameters)


def stand_ins(sync: Sync) -> dict[str, Scalar]:
    """Dummy values for the parameters that `for_each` fills in only when the sync runs."""
    return dict.fromkeys(sync.parent_names, "parent")


def check_end(settings: EndpointSettings, options: SyncOptions, more_parameters: dict[str, Scalar]) -> None:
    options = replace(options, parameters=more_parameters | options.parameters)
    settings.check_against(options)
    try:
        if options.schedule or options.verify:
            settings.check_parameters(options.parameters)
    except ValueError as error:
        raise ValueError(f"runs on a schedule, with the default parameters. {error}") from None


def with_cursor_field(sync: Sync, source: EndpointSettings) -> Sync:
    if not sync.incremental:
        return sync
    field = source.cursor_field(sync.incremental)
    if (sync.incremental.send_as or sync.incremental.timezone) and not source.takes_notation:
        raise ValueError("takes no `incremental.send_as` or `incremental.timezone`, which are for `http` and `graphql`")
    if field is None and sync.incremental != type(sync.incremental)():
        raise ValueError("keeps its own place, so `incremental` takes no keys here: write `incremental: {}`")
    return replace(sync, incremental=replace(sync.incremental, field=field))
