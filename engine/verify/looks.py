"""A look: one turn's part in reading the two ends and storing what their rows hash to.

The first look stores two numbers for every row. The second takes the keys that differed, and hashes each value.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from itertools import compress

import msgspec
from psycopg import Connection

from ...connectors.capabilities import Destination, Source
from ...records.batches import fields_of, rows_kept
from ...records.errors import Side
from ...records.identity import identities
from ...records.outcome import Progress
from ...records.rows import Row
from ...store import comparisons, database, journal, owed, row_hashes, slices
from ...store.comparisons import Comparison
from ...store.row_hashes import Excuse, SuspectRow
from ..read.batches import BATCH_ROWS, ReadBatch
from ..runs import lifecycle
from ..transform.fitting import Fitter
from ..worker.turn import Turn
from ..write.commit import open_what_follows
from . import sums
from .hashing import Hasher
from .source_rows import open_source

MOST_SUSPECTS_LOADED = 50_000


class Suspects:
    """The keys that a second look or a repair is for. A few are loaded at once, and many are looked up by the batch."""

    def __init__(self, run_id: int) -> None:
        self._run_id = run_id
        with database.connection() as conn:
            self._loaded = row_hashes.first_suspects(conn, run_id, limit=MOST_SUSPECTS_LOADED)

    def verdicts(self, keys: list[int]) -> list[bool]:
        found = self._loaded
        if len(found) == MOST_SUSPECTS_LOADED:
            with database.connection() as conn:
                found = row_hashes.suspects_among(conn, self._run_id, keys)
        return list(map(found.__contains__, keys))


class Look:
    def __init__(self, turn: Turn, comparison: Comparison, destination: Destination) -> None:
        assert destination.readable
        self._turn, self._comparison, self._destination = turn, comparison, destination
        self._reader = destination.readable.reader()
        self._hasher = Hasher(turn.sync, self._reader, comparison.fields)
        self._fitter = Fitter(turn.sync, destination.with_columns)
        self._suspects = Suspects(turn.run.id) if comparison.look == "second" else None
        self._position = turn.lease.rows_read
        self._unsaved: list[Callable[[Connection], None]] = []

    def at_the_source(self) -> None:
        """Go on from the slice's checkpoint, until it is done or the turn's time is up."""
        turn = self._turn
        with open_source(turn, self._take_source, minds_marks=bool(self._suspects)) as opened:
            for batch in opened.batches(turn.lease.checkpoint, BATCH_ROWS):
                self._commit(batch.progress)
                if batch.progress.done:
                    return
        with turn.fenced() as (conn, _):
            slices.hand_back(conn, turn.lease)

    def at_the_destination(self) -> None:
        """Read one part from its start."""
        part = self._begin_again()
        with closing(self._reader.rows(part, self._hasher.names, BATCH_ROWS)) as chunks:
            self._take_all_held(chunks)
        self._commit(Progress(checkpoint=part, done=True))

    def at_a_range(self) -> None:
        """Fetch the groups that differ from both ends. A first look finds them by their sums."""
        turn, start = self._turn, self._begin_again()
        key_range, held = sums.range_in(start), sums.checksums_of(self._destination.summing)
        names = {field: column.name or "" for field, column in self._hasher.columns.items()}
        if not self._suspects:
            with closing(Source(turn.context)) as source:
                own = sums.checksums_of(source.summing), key_range.renamed(self._comparison.origins)
                differing, rows = sums.summed(*own, held, key_range.renamed(names))
            key_range = msgspec.structs.replace(key_range, differing=differing)
            self._unsaved.append(lambda conn: row_hashes.add_agreeing(conn, turn.run.id, turn.lease.number, rows))
        end = msgspec.msgpack.encode(key_range)
        if key_range.differing:
            in_groups = partial(sums.DifferingRows, self._comparison)
            with open_source(
                turn, self._take_source, in_place_of=in_groups, minds_marks=bool(self._suspects)
            ) as opened:
                for _ in opened.batches(end, BATCH_ROWS):
                    self._commit()
            turn.pacing.note_checkpoint()  # Another worker would only do this slice again.
            with closing(held.fetch(key_range.renamed(names), BATCH_ROWS)) as chunks:
                self._take_all_held(chunk.rows for chunk in chunks)
        self._commit(Progress(checkpoint=end, done=True))

    def _begin_again(self) -> bytes:
        """Drop what earlier holders of a slice with no checkpoints have stored. Returns where it starts."""
        turn = self._turn
        if turn.lease.token > 1:
            with turn.fenced() as (conn, run):
                row_hashes.remove(conn, run.id, slice_number=turn.lease.number)
        return turn.lease.checkpoint

    def _take_all_held(self, chunks: Iterable[Sequence[Row]]) -> None:
        for rows in chunks:
            self._take(rows, "destination")
            self._commit()

    def _take_source(self, batch: ReadBatch, due: Callable[[], Sequence[Row]]) -> ReadBatch:
        turn = self._turn
        fields = fields_of(batch.rows, batch.types)
        varying = turn.shaper.varying(fields)
        self._hasher.meet({field: batch.types.get(field, "") for field in fields if field not in varying})
        fitted = self._fitter.apply(batch.rows, batch.types).rows

        def excuses(picked: list[bool], contents: list[int]) -> list[Excuse | None]:
            known_as = list(compress(batch.progress.identities, picked))
            known_as = known_as or identities(rows_kept(batch.rows, picked), turn.sync.key)
            with database.connection() as conn:
                are_owed = owed.among(conn, turn.run, known_as)
            behind = Counter(self._hasher.of(self._fitter.apply(due(), batch.types).rows, "source").contents)
            found: list[Excuse | None] = []
            for identity, content in zip(known_as, contents, strict=True):
                found.append("owed" if identity in are_owed else "behind" if behind[content] > 0 else None)
                behind[content] -= 1
            return found

        self._take(fitted, "source", excuses)
        return batch

    def _take(
        self,
        rows: Sequence[Row],
        side: Side,
        excuses: Callable[[list[bool], list[int]], list[Excuse | None]] = lambda _, contents: [None] * len(contents),
    ) -> None:
        if not rows:
            return
        run_id, number, hashed = self._turn.run.id, self._turn.lease.number, self._hasher.of(rows, side)
        if not self._suspects:
            numbers = hashed.identities, hashed.contents
            self._unsaved.append(lambda conn: row_hashes.add(conn, run_id, number, side, *numbers))
        elif any(picked := self._suspects.verdicts(hashed.identities)):
            few = self._hasher.of(rows_kept(rows, picked), side)
            facts = zip(
                few.identities, few.contents, few.records(), few.cells(), excuses(picked, few.contents), strict=True
            )
            found = [SuspectRow(at, side == "source", *each) for at, each in enumerate(facts, self._position)]
            self._unsaved.append(lambda conn: row_hashes.add_suspect_rows(conn, run_id, number, found))
        self._position += len(rows)

    def _commit(self, progress: Progress | None = None) -> None:
        """Store what was taken since the last commit, together with the checkpoint if there is one.

        With none it is no progress, so a slice that always breaks off part of the way is not tried for ever.
        """
        turn = self._turn
        with turn.fenced() as (conn, run):
            lifecycle.check_is_not_cancelled(run)
            for save in self._unsaved:
                save(conn)
            if self._hasher.fields != self._comparison.fields:
                self._save_fields(conn)
            if progress:
                slices.advance(conn, turn.lease, progress)
                journal.note_read(conn, run.id, progress.fingerprints, progress.identities_read)
                open_what_follows(conn, turn, progress)
        self._unsaved.clear()
        if progress:
            turn.pacing.note_progress()

    def _save_fields(self, conn: Connection) -> None:
        """Add the fields that this slice has met to those that the others have."""
        stored = comparisons.get(conn, self._turn.run.id)
        self._comparison.fields = dict(self._hasher.fields)
        stored.fields = self._hasher.fields | stored.fields
        comparisons.save(conn, self._turn.run.id, stored)
