"""Rowcall: a sync engine that accounts for every row."""

from collections.abc import Mapping
from os import PathLike

from .records.errors import RowcallError, RunFailed, Unavailable, UsageError
from .records.receipt import SUCCEEDED, Receipt

__all__ = ["Receipt", "RowcallError", "RunFailed", "Unavailable", "UsageError", "retry", "run"]


def run(
    sync: str,
    *,
    file: str | PathLike[str] = "rowcall.yaml",
    parameters: Mapping[str, object] | None = None,
    job_run_id: str | None = None,
    allow_mass_delete: bool = False,
    full_refresh: bool = False,
) -> Receipt:
    """Run one sync of a project file to its end, and return its receipt.

    Raises RunFailed, which has the `receipt`, where the run fails or is cancelled, and UsageError where no run
    could be made. A run in which only some rows failed returns, with the status `completed_with_failures`.
    """
    # Imported here, so that `import rowcall` and `rowcall --help` stay quick.
    from pathlib import Path

    from .engine.runs.orders import place_orders
    from .service import projects, waiting

    syncs = projects.load(Path(file)).select([sync])
    if len(syncs) > 1:
        raise UsageError(f"`{sync}` matches {len(syncs)} syncs, but `rowcall.run` takes one.")
    orders = place_orders(
        syncs, parameters or {}, job_run_id, allow_mass_delete=allow_mass_delete, full_refresh=full_refresh
    )
    [report] = waiting.run(Path(file), orders)
    return _if_succeeded(report.receipt)


def retry(
    run: str | None = None,
    *,
    sync: str | None = None,
    file: str | PathLike[str] = "rowcall.yaml",
    parameters: Mapping[str, object] | None = None,
    job_run_id: str | None = None,
    to_new_destination: bool = False,
) -> Receipt:
    """Send again what one run left owed, or all that a sync owes. Returns and raises as `run` does.

    What is owed from another source, or to another destination, is sent only with `to_new_destination`.
    """
    from pathlib import Path

    from .service import failures, stores, waiting

    with stores.open_store(Path(file)) as conn:
        about = failures.subject(conn, run, sync)
        order = failures.order_retry(
            conn, Path(file), about, parameters or {}, job_run_id, to_new_destination=to_new_destination
        )
        [report] = waiting.run(Path(file), [order])
    return _if_succeeded(report.receipt)


def _if_succeeded(receipt: Receipt) -> Receipt:
    if receipt["status"] not in SUCCEEDED:
        raise RunFailed(receipt)
    return receipt
