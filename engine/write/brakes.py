"""The brakes, which stop a run that looks like a mistake: all refused, too many failed, a mass delete."""

from collections.abc import Callable

from ...config.sync import TABLE_MARK
from ...config.units import parse_allowance
from ...records.errors import NothingArrives, PermanentError
from ...records.outcome import FailedRecord, Refusal
from ...store.runs import Run

DEFAULT_MAX_FAILED = "10%"
MAX_REFUSALS_BEFORE_A_SUCCESS = 1000
FEW_ROWS = 10
SMALL_TABLE_ROWS = 100


def check_something_arrives(
    run: Run, refused: int, accepted: int, example: Refusal, sample: Callable[[], list[FailedRecord]] = list
) -> None:
    """Fail the run if the destination has refused many rows and taken none."""
    if refused >= MAX_REFUSALS_BEFORE_A_SUCCESS and not accepted and not run.resends:
        raise NothingArrives(
            f"The destination refused {refused:,} rows and took none, the last with {example.code} "
            f"({example.reason}). That points to the sync, not its rows: check what the destination expects of a row.",
            sample(),
        )


def check_failed_share(run: Run) -> None:
    """Fail the run if more rows failed than `max_failed` allows."""
    sync = run.snapshot
    removes_rows = sync.clears or (sync.removes_rows and run.kind.reads_source)
    allowance = sync.max_failed or (DEFAULT_MAX_FAILED if removes_rows else None)
    lost = run.failed + run.dead_lettered + run.dropped
    spared = ", so nothing was published" if run.staged else ", so nothing was deleted" * sync.mirrors
    if allowance and lost > parse_allowance(allowance, run.read):
        raise PermanentError(
            "too_many_failed",
            f"{lost:,} of {run.read:,} rows did not arrive, which is over `max_failed` ({allowance}){spared}.",
        )


def check_no_rival(run: Run, rival: str | None) -> None:
    """Fail a run that would take another sync's rows. `check` cannot see that through parameters or other files."""
    if rival and not run.kind.sends_owed and not (run.allow_mass_delete or run.snapshot.allow_mass_delete):
        name = rival.partition(TABLE_MARK)[0]
        raise PermanentError(
            "mass_delete",
            f"The sync {name} also replaces or mirrors rows of this table, and `within` does not keep them apart, "
            "so nothing was changed. Check `within` and the run's parameters.",
        )


def check_mass_delete(run: Run, before: int, after: int, deleted: int) -> None:
    """Fail a run that would empty the destination, or take over half of a large one's rows.

    `deleted` is given for a `mirror`, whose new rows must not hide its deletes. It may swap all of only a few rows.
    """
    staying = max(0, min(after, before - deleted))
    loses_all = not after or (not staying and before > FEW_ROWS)
    drastic = before and (loses_all or (before > SMALL_TABLE_ROWS and staying * 2 < before))
    is_few = run.snapshot.reads_changes and deleted <= FEW_ROWS  # Such as the last jobs in a queue, as the log has it.
    if drastic and not (is_few or run.allow_mass_delete or run.snapshot.allow_mass_delete):
        shrinks = f"take the destination from {before:,} rows to {after:,}"
        deletes = f"delete {before - staying:,} of the {before:,} rows that were there"
        raise PermanentError(
            "mass_delete",
            f"This run would {deletes if deleted else shrinks}, so nothing was "
            f"{'changed' if run.staged or not run.delivered else 'deleted'}. "
            "If that is usual for this sync, set `allow_mass_delete: true`.",
        )
