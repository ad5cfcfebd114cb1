"""What can be asked of a sync with `cdc`: to follow its source's log, and to let go of it."""

import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from psycopg import Connection

from ..config.capture import too_slow_to_follow
from ..config.schedules import CONTINUOUS
from ..config.sync import Sync
from ..connectors.registry import settings_of
from ..engine.read.preview import Preview
from ..engine.runs.orders import place_orders
from ..engine.tables.capturing import open_log
from ..records.errors import SyncError, UsageError
from ..store import change_capture
from ..store import runs as stored_runs
from . import state, stores, waiting
from .reports import Report

_LOOK_EVERY_SECONDS = 0.1


def follow(
    file: Path, syncs: Sequence[Sync], parameters: Mapping[str, object], *, allow_mass_delete: bool
) -> Iterator[Report]:
    """Run the sync again and again, and yield the report of each run that had anything to do. Ends after a failure."""
    sync, *others = syncs
    if others or not sync.cdc:
        raise UsageError("--follow takes one sync, whose source has `cdc: true`.")
    if sync.schedule == CONTINUOUS:
        raise UsageError(f"{sync.name} has `schedule: continuous`, so beat or `rowcall up` follows it already.")
    if not settings_of("destination", sync.destination).can_keep_up:
        raise UsageError(f"--follow cannot take {sync.name}, since {too_slow_to_follow(sync)}.")
    if sync.then:
        raise UsageError(f"--follow never comes to an end, so {sync.name} cannot have `then` with it.")
    order = partial(place_orders, [sync], parameters, None, allow_mass_delete=allow_mass_delete, follows=True)
    with stores.store_url(file, [sync]) as url:
        while True:
            [report] = waiting.run_on(url, order())
            if report.receipt.get("tables") or report.receipt["error"]:
                yield report
            if report.receipt["error"]:
                return
            with stores.connect(url) as conn:
                _let_others_go_first(conn, sync.name)


def _let_others_go_first(conn: Connection, sync: str) -> None:
    while change_capture.is_paused(conn, sync) or not stored_runs.is_idle(conn, sync):
        time.sleep(_LOOK_EVERY_SECONDS)


def drop(file: Path, sync: Sync) -> list[str]:
    """Remove the sync's slot and publication from its source, and forget how far it has come. Returns their names."""
    with stores.as_a_worker(file), stores.open_store(file) as conn, state.between_runs(conn, sync):
        known, preview = change_capture.reader(conn, sync.name), Preview(sync, {})
        if not (sync.cdc or known):
            raise UsageError(f"{sync.name} has no `cdc`, so it keeps nothing at its source. Use `rowcall state reset`.")
        try:
            with open_log(preview.execution) as log:
                dropped = [name for name in sorted({log.name, known.name if known else log.name}) if log.drop(name)]
        except SyncError as error:
            raise UsageError(preview.redact(error.message)) from None
        change_capture.forget(conn, sync.name)
    return dropped


def slots_of(conn: Connection, syncs: Sequence[str]) -> dict[str, str]:
    """The name of the replication slot that each of these syncs has, for those that have one."""
    return {sync: reader.name for sync in syncs if (reader := change_capture.reader(conn, sync))}
