"""Rowcall: a sync engine that accounts for every row."""

from collections.abc import Mapping, Sequence
from datetime import date
from os import PathLike
from typing import Any, TypedDict, Unpack, overload

from .records.errors import RowcallError, RunFailed, Unavailable, UsageError
from .records.receipt import SUCCEEDED, Receipt, Verification

__all__ = [
    "Receipt",
    "RowcallError",
    "RunFailed",
    "Unavailable",
    "UsageError",
    "Verification",
    "resume",
    "retry",
    "run",
    "sync",
    "verify",
]


class _Options(TypedDict, total=False):
    file: str | PathLike[str]
    parameters: Mapping[str, object] | None
    job_run_id: str | None
    allow_mass_delete: bool
    full_refresh: bool
    from_: str | int | date | None
    to: str | int | date | None
    tables: str | Sequence[str]


@overload
def run(sync: str, **options: Unpack[_Options]) -> Receipt: ...
@overload
def run(sync: list[str] | tuple[str, ...], **options: Unpack[_Options]) -> list[Receipt]: ...
def run(
    sync: str | list[str] | tuple[str, ...],
    *,
    file: str | PathLike[str] = "rowcall.yaml",
    parameters: Mapping[str, object] | None = None,
    job_run_id: str | None = None,
    allow_mass_delete: bool = False,
    full_refresh: bool = False,
    from_: str | int | date | None = None,
    to: str | int | date | None = None,
    tables: str | Sequence[str] = (),
) -> Receipt | list[Receipt]:
    """Run a sync of a project file to its end, and return its receipt.

    A list of syncs runs in the order that `after` gives, and returns their receipts in the order of the list.
    For a sync of many tables, `tables` takes patterns that pick some of them. `from_` and `to` make the run a
    backfill of that range of the cursor field, which leaves the mark alone.

    Raises RunFailed, which has the `receipt`, where a run fails or is cancelled, and UsageError where no run
    could be made. A run in which only some rows failed returns, with the status `completed_with_failures`.
    """
    # Imported here, so that `import rowcall` and `rowcall --help` stay quick.
    from pathlib import Path

    from .engine.runs.orders import backfill_of, in_sequence, place_orders
    from .service import projects, waiting

    project = projects.load_what_is_valid(Path(file))
    syncs = project.select([sync] if isinstance(sync, str) else sync)
    if not syncs:
        raise UsageError("The list of syncs to run is empty.")
    if isinstance(sync, str) and len(syncs) > 1:
        raise UsageError(f"`{sync}` matches {len(syncs)} syncs, but `rowcall.run` takes one. To run all, give a list.")
    orders = place_orders(
        syncs,
        parameters or {},
        job_run_id,
        allow_mass_delete=allow_mass_delete,
        full_refresh=full_refresh,
        backfill=backfill_of(from_, to),
        tables=_patterns(tables),
    )
    reports = waiting.run(Path(file), in_sequence(orders, project.after))
    ended = {report.receipt["sync"]: report.receipt for report in reports}
    receipts = [ended[each.name] for each in syncs]
    for receipt in ended.values():
        _if_succeeded(receipt, receipts)
    return receipts[0] if isinstance(sync, str) else receipts


def sync(
    source: Any,
    destination: Mapping[str, Any],
    name: str | None = None,
    *,
    job_run_id: str | None = None,
    full_refresh: bool = False,
    **sync_keys: Any,
) -> Receipt:
    """Run a sync that no project file has. Returns and raises as `run` does.

    `source` is a source block, a pandas or Polars frame, anything with Arrow's stream interface, or an iterable of
    rows or frames. `destination` is a destination block, and `sync_keys` are a sync's other keys, such as `mode`.
    With no `name`, all calls with one destination are the same sync.
    """
    from pathlib import Path

    from .service import unfiled, waiting

    file = Path("rowcall.yaml")  # Never read. Paths, `.env` and the local stack are found beside it.
    options: dict[str, Any] = {"job_run_id": job_run_id, "full_refresh": full_refresh}
    with unfiled.ordered(file, source, destination, name, sync_keys, **options) as order:
        [report] = waiting.run(file, [order])
    return _if_succeeded(report.receipt)


def resume(run: str, *, file: str | PathLike[str] = "rowcall.yaml", allow_mass_delete: bool = False) -> Receipt:
    """Continue a failed or cancelled run, or wait for a live one. Returns and raises as `run` does."""
    from pathlib import Path

    from .service import waiting

    receipts = [it.receipt for it in waiting.resume(Path(file), run, allow_mass_delete=allow_mass_delete)]
    for receipt in receipts:  # Its own, and those of the runs that had failed for want of it.
        _if_succeeded(receipt, receipts)
    return receipts[0]


def retry(
    run: str | None = None,
    *,
    sync: str | None = None,
    file: str | PathLike[str] = "rowcall.yaml",
    parameters: Mapping[str, object] | None = None,
    job_run_id: str | None = None,
    to_new_destination: bool = False,
    tables: str | Sequence[str] = (),
) -> Receipt:
    """Send again what one run left owed, or all that a sync owes. Returns and raises as `run` does.

    What is owed from another source, or to another destination, is sent only with `to_new_destination`.
    """
    from pathlib import Path

    from .service import failures, stores, waiting

    with stores.open_store(Path(file)) as conn:
        about = failures.subject(conn, run, sync, _patterns(tables))
        order = failures.order_retry(
            conn, Path(file), about, parameters or {}, job_run_id, to_new_destination=to_new_destination
        )
        [report] = waiting.run(Path(file), [order])
    return _if_succeeded(report.receipt)


def verify(
    sync: str,
    *,
    file: str | PathLike[str] = "rowcall.yaml",
    parameters: Mapping[str, object] | None = None,
    job_run_id: str | None = None,
    keys: bool = False,
    repair: bool = False,
    tables: str | Sequence[str] = (),
    allow_mass_delete: bool = False,
) -> Verification:
    """Compare a sync's destination with its source. The result's `status` is `equal` or `different`.

    With `keys`, it lists the rows that differ under `differences`. With `repair`, those are first sent or deleted.
    Raises as `run` does.
    """
    from pathlib import Path

    from .engine.runs.orders import order_verify
    from .service import projects, verifying, waiting

    order = order_verify(
        projects.one_sync(Path(file), sync),
        parameters or {},
        job_run_id,
        repair=repair,
        allow_mass_delete=allow_mass_delete,
        tables=_patterns(tables),
    )
    [report] = waiting.run(Path(file), [order])
    result = _if_succeeded(report.receipt)["verification"]
    if keys:
        result["differences"] = list(verifying.differences(Path(file), order.job_run_id))
    return result


def _patterns(tables: str | Sequence[str]) -> Sequence[str]:
    return [tables] if isinstance(tables, str) else tables


def _if_succeeded(receipt: Receipt, among: Sequence[Receipt] = ()) -> Receipt:
    if receipt["status"] not in SUCCEEDED:
        raise RunFailed(receipt, among)
    return receipt
