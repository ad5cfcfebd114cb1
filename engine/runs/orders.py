"""Starting a run: checking what was asked for as an order, then queueing it."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import msgspec
from psycopg import Connection

from ...config.assembly import stand_ins
from ...config.ordering import After, in_order, upstream_of
from ...config.parameters import bind_parameters, check_job_run_id
from ...config.sync import Backfill, Endpoint, EndpointSettings, Sync
from ...connectors.capabilities import may_be_read_back
from ...connectors.registry import can_be_read_twice, settings_of
from ...connectors.shared.scope import bounds_of, parameters_in_scope
from ...records.errors import Conflict, Side, UsageError
from ...records.frames import Part
from ...records.moments import to_number
from ...records.rows import Scalar
from ...store import following, frames, runs, slices, written_secrets
from ...store.runs import Run, RunKind
from . import lifecycle, upstream


@dataclass(frozen=True, slots=True, kw_only=True)
class Retry:
    """What makes an order a retry: the definition to send under, and the run whose rows to send, or None for all."""

    snapshot: Sync
    of_run: int | None
    to_new_destination: bool = False  # Whether it also sends what is owed from another source or to another place.


@dataclass(frozen=True, slots=True, kw_only=True)
class Order:
    """A run that has been asked for and checked, but does not exist yet."""

    sync: Sync
    job_run_id: str
    parameters: dict[str, Scalar]
    scope: dict[str, Scalar] = field(default_factory=dict)  # The parameters that the destination uses.
    allow_mass_delete: bool = False
    full_refresh: bool = False
    backfill: Backfill | None = None
    follows: bool = False
    tables: tuple[str, ...] = ()  # The patterns of `--table`.
    frame: Iterable[Part] | None = None  # The rows to read, where they were given to `rowcall.sync`.
    retry: Retry | None = None
    verifies: RunKind | None = None  # Set for a verify, with or without repair.
    held_for: tuple[str, ...] = ()  # The syncs that were ordered with it, and that must succeed first.
    passes_on: dict[str, Scalar] | None = None  # Parameters for the syncs that it starts. None where it starts none.

    def leading(self, given: Iterable[str]) -> "Order":
        """The order for a run whose success starts the syncs that follow it, with the parameters that it was given."""
        return replace(self, passes_on={name: self.parameters[name] for name in given})


def place_orders(
    syncs: Sequence[Sync],
    parameters: Mapping[str, object],
    job_run_id: str | None,
    *,
    allow_mass_delete: bool = False,
    full_refresh: bool = False,
    backfill: Backfill | None = None,
    tables: Sequence[str] = (),
    follows: bool = False,
    inherited: Mapping[str, Scalar] | None = None,
) -> list[Order]:
    """Check the parameters and the id against each sync. Nothing is stored yet.

    `inherited` has an earlier run's parameters, which stand in for the defaults.
    """
    if job_run_id is not None:
        check_job_run_id(job_run_id)
        if len(syncs) > 1:
            raise UsageError(f"A job_run_id names one run, but {len(syncs)} syncs were asked for.")
    if not all(pattern and pattern.isprintable() for pattern in tables):
        raise UsageError("--table takes a name such as `public.users`, or a pattern with `*` and `?`.")
    orders = []
    for sync, bound in zip(syncs, bind_parameters(syncs, parameters, inherited), strict=True):
        if full_refresh and (not sync.has_tables or (sync.mode.keeps_versions and not sync.per_table)):
            _check_can_be_refreshed(sync)
        if backfill and full_refresh:
            raise UsageError("A run is a backfill or a full refresh, not both.")
        if backfill and not sync.has_tables:
            _check_can_be_backfilled(sync, backfill)
        if tables and not sync.has_tables:
            raise UsageError(f"--table needs a source with `tables`, and that of {sync.name} has none.")
        _checked_settings("source", sync.source, stand_ins(sync) | bound)
        used = _checked_settings("destination", sync.destination, bound).parameters_used() | parameters_in_scope(sync)
        with _as_usage_error():
            bounds_of(sync, bound)
            for step in sync.then:
                step.check_arguments(bound)
        if sync.mirrors:  # Each set of parameters has keys of its own to answer for.
            used = set(bound)
        orders.append(
            Order(
                sync=sync,
                job_run_id=job_run_id or f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(4)}",
                parameters=bound,
                scope={name: value for name, value in bound.items() if name in used},
                allow_mass_delete=allow_mass_delete,
                full_refresh=full_refresh,
                backfill=backfill,
                tables=tuple(tables),
                follows=follows,
            )
        )
    return orders


def order_verify(
    sync: Sync,
    parameters: Mapping[str, object],
    job_run_id: str | None,
    *,
    repair: bool = False,
    allow_mass_delete: bool = False,
    tables: Sequence[str] = (),
) -> Order:
    check_can_be_verified(sync, repair=repair)
    [order] = place_orders([sync], parameters, job_run_id, allow_mass_delete=allow_mass_delete, tables=tables)
    # Under `cdc`, an ordinary run goes first, or all the changes that wait in the log would count as behind.
    return replace(order, verifies=RunKind.REPAIR if repair else RunKind.VERIFY, held_for=(sync.name,) * sync.cdc)


def check_can_be_verified(sync: Sync, *, repair: bool) -> None:
    if not can_be_read_twice(sync):
        raise UsageError(f"{sync.name} cannot be verified: its source cannot be read a second time.")
    if not may_be_read_back(sync.destination):
        raise UsageError(
            f"{sync.name} cannot be verified: a destination of the type `{sync.destination.type}` cannot be read back."
        )
    if sync.cdc and sync.mode.appends:
        raise UsageError(f"{sync.arguments} cannot be verified: it writes a log of changes, and not the source's rows.")
    if repair and sync.mode.appends:
        raise UsageError(
            f"{sync.name} cannot be repaired: it appends, so a row that is sent again would be there twice. "
            "Verify it without repair to see what differs."
        )


def in_sequence(orders: Sequence[Order], after: After) -> list[Order]:
    """The orders with each held for, and placed behind, those that it is after, directly or through other syncs."""
    by_name = {order.sync.name: order for order in orders}
    places = {name: place for place, name in enumerate(in_order(by_name, after))}
    held_for = {name: sorted(upstream_of(name, after) & places.keys(), key=places.__getitem__) for name in places}
    return [replace(by_name[name], held_for=tuple(held_for[name])) for name in places]


def _check_can_be_refreshed(sync: Sync) -> None:
    if sync.mode.keeps_versions:
        raise UsageError(
            f"{sync.arguments} cannot have a full refresh: with `mode: history`, that would delete every old version. "
            f"To compare all rows with the table again, use `rowcall state reset {sync.arguments}`."
        )
    if sync.is_pushed_to:
        raise UsageError(f"{sync.name} cannot have a full refresh: its source gives each row only once.")
    if sync.mode.appends and not settings_of("destination", sync.destination).is_table:
        raise UsageError(
            f"{sync.arguments} cannot have a full refresh: it appends, and only a table can be rebuilt. "
            f"Clear its destination yourself, then use `rowcall state reset {sync.arguments}`."
        )


def backfill_of(start: object, end: object) -> Backfill | None:
    """The backfill between two values of the cursor field, or None if neither is given."""
    texts = [None if value is None else str(value) for value in (start, end)]
    return None if texts == [None, None] else Backfill(*texts)


def _check_can_be_backfilled(sync: Sync, backfill: Backfill) -> None:
    incremental = sync.incremental
    if not (incremental and incremental.field):
        raise UsageError(f"{sync.arguments} cannot be backfilled: it has no `incremental.field` to take a range of.")
    with _as_usage_error():
        bounds = backfill.bounds(incremental)
    own_start = incremental.moment(incremental.start, "`start`") if incremental.start else None
    if own_start is not None and any(bound is not None and type(bound) is not type(own_start) for bound in bounds):
        raise UsageError("A backfill's range must be times if `incremental.start` is one, and otherwise numbers.")
    is_before = own_start is not None and bounds[1] is not None and to_number(bounds[1]) <= to_number(own_start)
    if sync.mode.appends and not is_before:
        raise UsageError(
            f"{sync.arguments} appends, so a backfill would double the rows that its other runs deliver. End the "
            "backfill no later than `incremental.start`, or use `mode: upsert`."
        )


def _checked_settings(side: Side, endpoint: Endpoint, parameters: dict[str, Scalar]) -> EndpointSettings:
    settings = settings_of(side, endpoint)
    with _as_usage_error():
        settings.check_parameters(parameters)
    return settings


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{error}.") from None


def start(conn: Connection, order: Order) -> Run:
    """Queue the run, or return the one that has its id. The caller has locked the sync's definition."""
    sync = order.sync
    retry = order.retry
    if sync.cdc and order.backfill:
        raise UsageError(f"{sync.name} reads a log, and has no cursor field to backfill by. Use `rowcall state reset`.")
    if sync.cdc and order.tables and not (retry or order.verifies):
        raise UsageError(
            f"{sync.name} reads one log for all its tables, so a run takes no --table. "
            f"To have one copied afresh, use `rowcall state reset {sync.name} --table NAME`."
        )
    if sync.reads_frame and order.frame is None and not retry:
        raise UsageError(f"{sync.name} is given its rows by a program, so only `rowcall.sync` can run it.")
    may_double = not order.verifies and (sync.is_pushed_to or sync.has_tables or lifecycle.appends_changes(sync))
    if may_double and not runs.find(conn, order.job_run_id):
        _check_none_must_be_resumed(conn, sync)
    if sync.name in order.held_for and not runs.find(conn, order.job_run_id):
        start(conn, place_orders([sync], order.parameters, None)[0])
    kind = order.verifies or (RunKind.RETRY if retry else RunKind.SYNC)
    run_id = runs.create(
        conn,
        msgspec.structs.replace(
            retry.snapshot if retry else sync,
            full_refresh=order.full_refresh,
            backfill=order.backfill,
            only_tables=order.tables,
            follows=order.follows,
        ),
        order.job_run_id,
        parameters=order.parameters,
        scope=order.scope,
        mass_delete=order.allow_mass_delete,
        kind=kind,
        retry_of=retry.of_run if retry else None,
        held_for=order.held_for,
    )
    if run_id is not None:
        if not (retry or order.verifies):
            frames.remove(conn, sync.name)  # No earlier run can be resumed now.
        if order.frame is not None:
            frames.add(conn, run_id, order.frame)
        if order.passes_on is not None:
            following.pass_on(conn, run_id, order.passes_on)
        if order.held_for:
            following.hold(conn, run_id)
        else:
            begin(conn, run_id, kind, sync, order.parameters)
        written_secrets.remove_unneeded(conn, sync.name)  # An earlier run may no longer be resumable.
        if retry and retry.to_new_destination:
            runs.allow_new_destination(conn, run_id)
    run = runs.find(conn, order.job_run_id)
    if run is None:
        raise _one_is_live(runs.in_play(conn, sync.name)[0])
    if run.sync == sync.name and run.kind.compares != bool(order.verifies):
        raise Conflict(f"The job_run_id {run.job_run_id} belongs to a run of another kind, a {run.kind}.")
    if run.sync != sync.name:
        raise Conflict(f"The job_run_id {run.job_run_id} belongs to a run of another sync, {run.sync}.")
    return run


def begin(conn: Connection, run_id: int, kind: RunKind, sync: Sync, parameters: dict[str, Scalar]) -> None:
    """Let a run be planned. The caller has locked the sync's definition."""
    if kind.reads_source:
        upstream.note_beginning(conn, sync, parameters)
    slices.add(conn, run_id, "plan")


def check_none_is_in_the_way(conn: Connection, stopped: Run) -> None:
    """Refuse to resume a run while a later retry is live, or must be resumed first."""
    last = runs.last(conn, stopped.sync) or stopped
    if last.is_live:
        raise _one_is_live(last)
    if last.id != stopped.id and not stopped.kind.compares:
        _check_none_must_be_resumed(conn, stopped.snapshot)


def _one_is_live(live: Run) -> Conflict:
    return Conflict(
        f"{live.sync} already has a live run. Wait for it with `rowcall resume {live.job_run_id}`, "
        f"or stop it with `rowcall cancel {live.job_run_id}`."
    )


def _check_none_must_be_resumed(conn: Connection, sync: Sync) -> None:
    if (last := runs.last(conn, sync.name)) and lifecycle.must_be_resumed(conn, last, sync):
        raise Conflict(
            f"{last.job_run_id} stopped while publishing, so a new run could deliver its rows twice. "
            f"Use `rowcall resume {last.job_run_id}`."
        )
