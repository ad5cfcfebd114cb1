"""Reading a sync's owed rows and dead letters, which is what a retry has for a source."""

from collections.abc import Generator
from contextlib import closing
from functools import reduce

import msgspec
from psycopg import Connection

from ...connectors.capabilities import Source
from ...records.identity import identities, identity, key_of
from ...records.outcome import Progress, merged_types
from ...records.poison import Unreadable
from ...records.receipt import Proven
from ...records.rows import Row, ShapedRow, parse_json, restored, source_of, to_json
from ...records.sources import Rereading
from ...records.wording import counted
from ...store import database, dead_letters, owed, owed_ends, runs
from ...store.dead_letters import DeadLetter
from ...store.runs import Run
from ..worker.turn import Turn
from .batches import BATCH_BYTES, ReadBatch
from .parents import split_reading


class _Checkpoint(msgspec.Struct):
    after_identity: int = -(2**63) - 1
    after_letter: int | None = None  # Set once the owed rows are all read.


class OwedReading:
    """Reads the owed rows, and then, in a retry, the dead letters."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    def plan(self) -> list[bytes]:
        return [msgspec.json.encode(_Checkpoint())]

    def batches(self, start: bytes, batch_rows: int) -> Generator[ReadBatch, None, None]:
        checkpoint, done = msgspec.json.decode(start, type=_Checkpoint), False
        while not (done or self._turn.pacing.time_is_up):
            batch = (self._owed_rows if checkpoint.after_letter is None else self._dead_letters)(checkpoint, batch_rows)
            batch.progress.checkpoint, batch.progress.read = msgspec.json.encode(checkpoint), len(batch.rows)
            done = batch.progress.done
            yield batch

    def _owed_rows(self, checkpoint: _Checkpoint, limit: int) -> ReadBatch:
        run = self._turn.run
        with database.connection() as conn:
            if run.snapshot.explains:
                found = owed.one_for_each_reason(conn, run)
            else:
                found = owed.to_resend(conn, run, after=checkpoint.after_identity, limit=limit, max_bytes=BATCH_BYTES)
        if found:
            checkpoint.after_identity = found[-1].identity
        else:
            checkpoint.after_letter = 0
        rows = [row for entry in found for row in [restored(parse_json(entry.row))] * entry.copies]
        owed_as = [entry.identity for entry in found for _ in range(entry.copies)]
        # An incremental run leaves dead letters alone: until someone corrects them, they would only be parked again.
        is_done = run.snapshot.explains or not (found or run.kind.sends_owed)
        progress = Progress(checkpoint=b"", identities=owed_as, done=is_done)
        declared = [parse_json(text) for text in dict.fromkeys(entry.types or "{}" for entry in found)]
        types = {name: kind for name, kind in reduce(merged_types, declared or [{}]).items() if kind}
        return ReadBatch(rows, sum(len(entry.row) for entry in found), progress, types)

    def _dead_letters(self, checkpoint: _Checkpoint, limit: int) -> ReadBatch:
        run = self._turn.run
        with database.connection() as conn:
            letters = dead_letters.page(
                conn,
                run.sync,
                of_run=run.retry_of,
                sent_by=run,
                after=checkpoint.after_letter or 0,
                limit=limit,
                max_bytes=BATCH_BYTES,
            )
        rows: list[Row] = []
        batch = ReadBatch(rows, sum(len(letter.body) for letter in letters), Progress(checkpoint=b"", done=not letters))
        if letters:
            checkpoint.after_letter = letters[-1].id
            with closing(Source(self._turn.context)) as source:
                for letter in letters:
                    _reread(self._turn, source.rereading, letter, rows, batch.progress)
        batch.progress.identities = identities(batch.rows, self._turn.source_key)
        return batch

    def prove(self, checkpoints: list[bytes]) -> Proven:
        return Proven.by("last_row")


def _reread(turn: Turn, source: Rereading | None, letter: DeadLetter, rows: list[Row], progress: Progress) -> None:
    """Add a dead letter's row to `rows`, or park it again if it is still unreadable."""
    try:
        if source is None:
            raise Unreadable(letter.reason, letter.description)
        scope, reading = split_reading(letter.reading)
        row = source.reread(letter.current_body, reading)
        scope = turn.shaper.scope_in(scope, file=parse_json(letter.position).get("file"))
        rows.append(turn.shaper.vetted(turn.shaper.view(row, scope) if turn.sync.makes_rows else row))
        progress.consumed.append(letter.id)
    except Unreadable as fault:
        # Under its original bytes and position, it stays the same letter.
        progress.poison.append(fault.at(parse_json(letter.position), letter.body, letter.reading))


def overtaken_letters(run: Run, letters: list[int], identities: list[int]) -> set[int]:
    """The indexes of the rows, among those of these dead letters, that would undo a later version if they were sent."""
    with database.connection() as conn:
        found = dead_letters.later_reads(conn, run, letters, identities)
        keys = {run_id: runs.get(conn, run_id).snapshot.shaping.of_key for run_id in {run_id for _, run_id in found}}
    return {index for index, run_id in found if keys[run_id] == run.snapshot.shaping.of_key}


def follow_the_key(conn: Connection, run: Run, turn: Turn) -> None:
    """Give owed rows new identities after `key` has changed. Otherwise a retry could undo a later delivery."""

    def identify(kept: Row) -> tuple[int, str]:
        row = source_of(restored(kept)) if turn.sync.key else restored(kept)
        key = turn.sync.key if isinstance(row, ShapedRow) else turn.source_key
        return identity(row, key), to_json(key_of(row, key))

    if run.may_owe:
        owed.rekey(conn, run, identify)


def note_what_is_left(conn: Connection, run: Run) -> None:
    """Say in the receipt why some owed rows were not sent."""
    if not run.may_owe:
        return
    if outdated := owed.count_outdated(conn, run):
        sought = "" if run.kind.sends_owed else " They were not found again."
        notice = f"Not sent, since the shaping has changed: {counted(outdated, 'owed row')}.{sought}"
        runs.add_notice(conn, run.id, "outdated", notice)
    if others := owed_ends.count_for_other_ends(conn, run):
        notice = f"Still owed from another source or to another destination: {counted(others, 'row')}."
        runs.add_notice(conn, run.id, "other_ends", notice)
