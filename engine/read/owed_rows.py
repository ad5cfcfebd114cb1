"""Reading a sync's owed rows and dead letters, which is what a retry has for a source."""

from collections.abc import Generator
from contextlib import closing

import msgspec
from psycopg import Connection

from ...connectors.registry import open_source
from ...records.identity import identities, identity, key_of
from ...records.outcome import Progress
from ...records.poison import Unreadable
from ...records.receipt import Proven
from ...records.rows import Row, ShapedRow, parse_json, restored, source_of, to_json
from ...records.sources import Rereading
from ...store import database, dead_letters, owed
from ...store.dead_letters import DeadLetter
from ...store.runs import Run
from ..worker.turn import Turn
from .batches import BATCH_BYTES, Step
from .parents import split_reading, with_parents


class _Place(msgspec.Struct):
    after_identity: int = -(2**63) - 1
    after_letter: int | None = None  # Set once the owed rows are all read.


class OwedReading:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    def plan(self) -> list[bytes]:
        return [msgspec.json.encode(_Place())]

    def steps(self, checkpoint: bytes, rows_a_step: int) -> Generator[Step, None, None]:
        place, done = msgspec.json.decode(checkpoint, type=_Place), False
        while not (done or self._turn.time_is_up):
            step = (self._owed_rows if place.after_letter is None else self._dead_letters)(place, rows_a_step)
            step.progress.checkpoint, step.progress.read = msgspec.json.encode(place), len(step.rows)
            done = step.progress.done
            yield step

    def _owed_rows(self, place: _Place, limit: int) -> Step:
        with database.connection() as conn:
            found = owed.to_resend(conn, self._turn.run, after=place.after_identity, limit=limit, max_bytes=BATCH_BYTES)
        if found:
            place.after_identity = found[-1].identity
        else:
            place.after_letter = 0
        rows = [row for entry in found for row in [restored(parse_json(entry.row))] * entry.copies]
        owed_as = [entry.identity for entry in found for _ in range(entry.copies)]
        # An incremental run leaves dead letters alone: until someone corrects them, they would only be parked again.
        progress = Progress(checkpoint=b"", identities=owed_as, done=not (found or self._turn.run.is_retry))
        return Step(rows, sum(len(entry.row) for entry in found), progress)

    def _dead_letters(self, place: _Place, limit: int) -> Step:
        run = self._turn.run
        with database.connection() as conn:
            letters = dead_letters.page(
                conn,
                run.sync,
                of_run=run.retry_of,
                scope=run.scope,
                after=place.after_letter or 0,
                limit=limit,
                max_bytes=BATCH_BYTES,
            )
        rows: list[Row] = []
        step = Step(rows, sum(len(letter.body) for letter in letters), Progress(checkpoint=b"", done=not letters))
        if letters:
            place.after_letter = letters[-1].id
            with closing(open_source(self._turn.context)) as source:
                for letter in letters:
                    _reread(self._turn, source, letter, rows, step.progress)
        step.progress.identities = identities(step.rows, self._turn.source_key)
        return step

    def prove(self, checkpoints: list[bytes]) -> Proven:
        return Proven.by("last_row")


def _reread(turn: Turn, source: object, letter: DeadLetter, rows: list[Row], progress: Progress) -> None:
    try:
        if not isinstance(source, Rereading):
            raise Unreadable(letter.reason, letter.description)
        scope, reading = split_reading(letter.reading)
        row = source.reread(letter.current_body, reading)
        rows.append(turn.shaper.vetted(with_parents(row, scope) if scope and turn.sync.columns else row))
        progress.consumed.append(letter.id)
    except Unreadable as fault:
        # Under its original bytes and position, it stays the same letter.
        progress.poison.append(fault.at(parse_json(letter.position), letter.body, letter.reading))


def follow_the_key(conn: Connection, run: Run, turn: Turn) -> None:
    """After `key` changes, rows owed under the old one must be known by the new, or a retry could undo a delivery."""

    def identify(kept: Row) -> tuple[int, str]:
        row = source_of(restored(kept))
        key = turn.sync.key if isinstance(row, ShapedRow) else turn.source_key
        return identity(row, key), to_json(key_of(row, key))

    owed.rekey(conn, run, identify)
