"""The order of a verify's work. Each stage is a set of slices, and the slice that finishes it begins the next.

A first look hashes all of both ends, and a second takes the keys that differed. A look is one stage where both ends can
sum their own rows. Otherwise it is two, since only the source can tell which of the destination's columns count. A
repair then sends and deletes what differs, and looks again.
"""

import logging
from collections import Counter
from contextlib import closing

import msgspec

from ...connectors.capabilities import Destination, Source
from ...records.errors import bad_configuration
from ...records.receipt import Proven
from ...store import comparisons, database, journal, row_hashes, runs, slices, table_runs
from ...store.comparisons import Comparison
from ..runs import lifecycle
from ..worker.finish import clean_up, publish_group
from ..worker.turn import Turn
from . import extra_rows, judging, repairing, sums
from .looks import Look
from .source_rows import open_source

log = logging.getLogger(__name__)


def plan(turn: Turn) -> None:
    comparison = _first_look(turn)
    with turn.fenced() as (conn, run):
        comparisons.begin(conn, run.id, comparison)
    _begin_stage(turn, comparison)
    log.info("run.planned", extra=turn.log_fields | {"by_sums": comparison.stage == "sums", "restarts": run.restarts})


def pump(turn: Turn) -> None:
    comparison = _comparison_of(turn)
    if comparison.stage == "repair":
        repairing.pump(turn, comparison)
        return
    with closing(Destination(turn.context)) as destination:
        look = Look(turn, comparison, destination)
        {"sums": look.at_a_range, "source": look.at_the_source, "destination": look.at_the_destination}[
            comparison.stage
        ]()


def finish(turn: Turn) -> None:
    comparison = _comparison_of(turn)
    is_released = bool(turn.lease.checkpoint)  # By the leader of a whole, which names the tables to publish with it.
    if comparison.stage != "repair" and not is_released:
        _end_stage(turn, comparison)
    elif turn.run.phase != "reading" or _end_staging(turn, comparison):
        for each in publish_group(turn):
            _look_at_the_repair(each, ends_slice=each is turn)


def _comparison_of(turn: Turn) -> Comparison:
    with database.connection() as conn:
        return comparisons.get(conn, turn.run.id)


def _first_look(turn: Turn) -> Comparison:
    with closing(Destination(turn.context)) as destination:
        if not destination.readable:
            raise bad_configuration("The destination cannot be read back, so the sync cannot be verified.")
        held = destination.summing.checksums() if destination.summing else None
        # A source with `for_each` cannot be opened without a parent.
        if held is None or turn.sync.for_each or turn.sync.source.type != turn.sync.destination.type:
            return Comparison()
        with closing(Source(turn.context)) as source:
            own = source.summing.checksums() if source.summing else None
            return (own and sums.plan(turn, own, held, destination.readable.reader())) or Comparison()


def _begin_stage(
    turn: Turn, comparison: Comparison, *, tally: Counter[str] | None = None, ends_slice: bool = True
) -> None:
    """Plan the comparison's stage, and put its slices in place of the turn's own."""
    checkpoints = _slices_of(turn, comparison)
    with turn.fenced() as (conn, run):
        comparisons.save(conn, run.id, comparison)
        if tally is not None:
            comparisons.set_tally(conn, run, tally)
        if comparison.stage == "repair":
            row_hashes.suspect_the_differences(conn, run.id, comparisons.kinds_that_count(run))
        if comparison.stage != "destination":
            row_hashes.remove(conn, run.id)
        # The paging guards will meet the same pages again. Only a repair's rows are worth tracing.
        (journal.forget_pages if comparison.has_repaired else journal.remove_all)(conn, run.id)
        runs.begin_look(conn, run.id, first_slice=slices.next_number(conn, run.id, "read"))
        if ends_slice:
            slices.complete(conn, turn.lease)
        slices.add(conn, run.id, "read" if checkpoints else "finish", checkpoints or [b""])


def _slices_of(turn: Turn, comparison: Comparison) -> list[bytes]:
    if comparison.stage == "sums":
        return list(map(msgspec.msgpack.encode, comparison.ranges or ()))
    if comparison.stage == "destination":
        with database.connection() as conn:
            most = max(turn.pacing.lanes, row_hashes.count(conn, turn.run.id, "source") // sums.ROWS_A_RANGE)
        with closing(Destination(turn.context)) as destination:
            assert destination.readable
            # A row that someone updates can move between parts, so a second look takes them all at once.
            return destination.readable.reader().parts(most if comparison.look == "first" else 1)
    with repairing.open_rows(turn, comparison) if comparison.stage == "repair" else open_source(turn) as opened:
        return opened.reading.plan()


def _checkpoints(turn: Turn) -> list[bytes]:
    with database.connection() as conn:
        return slices.checkpoints(conn, turn.run.id, first=turn.run.first_slice)


def _end_stage(turn: Turn, comparison: Comparison) -> None:
    if comparison.stage == "source":
        with open_source(turn) as opened:
            opened.reading.prove(_checkpoints(turn))
        _begin_stage(turn, msgspec.structs.replace(comparison, stage="destination"))
    elif comparison.look == "first":
        _end_first_look(turn, comparison)
    else:
        _end_second_look(turn, comparison)


def _end_first_look(turn: Turn, comparison: Comparison) -> None:
    if comparison.ranges is not None:
        comparison.ranges = [each for each in map(sums.range_in, _checkpoints(turn)) if each.differing]
    with turn.fenced() as (conn, run):
        tally = Counter(compared=row_hashes.count(conn, run.id, "source"))
        comparison.was_empty = not row_hashes.count(conn, run.id, "destination")
        has_suspects = row_hashes.suspect_the_unmatched(conn, run.id)
        comparisons.remove_differences(conn, run.id)
    if has_suspects:
        _begin_stage(turn, _second_look(comparison), tally=tally)
    else:
        _succeed(turn, tally)


def _second_look(comparison: Comparison) -> Comparison:
    return msgspec.structs.replace(comparison, look="second", stage="source" if comparison.ranges is None else "sums")


def _end_second_look(turn: Turn, comparison: Comparison) -> None:
    mode = turn.sync.mode
    with database.connection() as conn:
        before = comparisons.tally(conn, turn.run.id)
    # After a repair, only the keys that it was for were looked at. What was found of the others still stands.
    standing = ["compared", "owed", "behind", *["extra"] * (not turn.sync.always_removes_rows)]
    tally = judging.judge(turn, keeps_extra=comparison.has_repaired and "extra" in standing and before["extra"] > 0)
    tally.update({name: before[name] for name in standing})
    is_different = any(tally[kind] for kind in comparisons.kinds_that_count(turn.run))
    if is_different and turn.run.kind.repairs and not (comparison.has_repaired or mode.appends):
        repairing.prepare(turn)
        _begin_stage(turn, msgspec.structs.replace(comparison, stage="repair"), tally=tally)
    else:
        _succeed(turn, tally)


def _end_staging(turn: Turn, comparison: Comparison) -> bool:
    """Prove the repair's read, and move the run on to publishing. False for a table that must wait for the others."""
    with repairing.open_rows(turn, comparison) as opened:
        opened.reading.prove(_checkpoints(turn))
    extra_rows.forget(turn)
    with turn.fenced() as (conn, run):
        runs.begin_publishing(conn, run.id)
        turn.run = runs.get(conn, run.id)
        if run.whole_id:
            table_runs.set_phase(conn, [run.id], "staged")
            slices.complete(conn, turn.lease)
    return not run.whole_id


def _look_at_the_repair(turn: Turn, *, ends_slice: bool) -> None:
    """Look at the keys that were repaired, or at all if the destination is as good as new."""
    comparison = _comparison_of(turn)
    if comparison.has_repaired and not ends_slice and _has_slices(turn):
        return  # An earlier holder of the group's slice got this far.
    clean_up(turn)
    with database.connection() as conn:
        turn.run = runs.get(conn, turn.run.id)
    if turn.sync.mode.replaces or comparison.was_empty or turn.run.schema_changes or comparison.look == "first":
        comparison = _first_look(turn)
    else:
        comparison = _second_look(comparison)
    _begin_stage(turn, msgspec.structs.replace(comparison, has_repaired=True), ends_slice=ends_slice)


def _has_slices(turn: Turn) -> bool:
    with database.connection() as conn:
        return not slices.are_all_done(conn, turn.run.id)


def _succeed(turn: Turn, tally: Counter[str]) -> None:
    with turn.fenced(with_definition=True) as (conn, run):
        comparisons.set_tally(conn, run, tally)
        row_hashes.remove(conn, run.id)
        row_hashes.remove_suspects(conn, run.id)
        (journal.forget_pages if run.delivered else journal.remove_all)(conn, run.id)
        runs.note_proof(conn, run.id, Proven.by("last_row").proof, resends_owed=False)
        runs.begin_publishing(conn, run.id)
        runs.note_published(conn, run.id, delivered=0)
        slices.complete(conn, turn.lease)
        lifecycle.succeed(conn, run)
    log.info("run.verified", extra=turn.log_fields | dict(tally))
