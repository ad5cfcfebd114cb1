"""Repairing: reading the rows that differ from the source once more, and staging them as any run would.

No stored row is sent, and no other run of the sync is live, so an old row cannot take the place of a newer one. The
sync's memory is treated as a retry treats it. A `replace` has no way to change one row, so it is sent every row.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import compress

from ...connectors.capabilities import Destination
from ...records.batches import rows_kept
from ...records.identity import identities, records_of
from ...records.outcome import Findings
from ...records.rows import Row
from ...store import row_hashes, slices
from ...store.comparisons import Comparison
from ..read.batches import ReadBatch
from ..read.opening import OpenReading
from ..read.owed_rows import follow_the_key
from ..runs import memory, owed_ends
from ..runs.recall import rechecks
from ..transform.changes import Changes
from ..worker.turn import Turn
from ..write.commit import Committer
from ..write.staged import stage
from . import sums
from .hashing import Hasher
from .looks import Suspects
from .source_rows import Taker, open_source


def prepare(turn: Turn) -> None:
    """Settle the run's ends and its memory, and make its staging area."""
    owed_ends.settle(turn)
    memory.recall(turn)
    with turn.fenced() as (conn, run):
        memory.note_planned(conn, run)
        follow_the_key(conn, run, turn)
    with closing(Destination(turn.context)) as destination:
        assert destination.staged
        destination.staged.prepare()


@contextmanager
def open_rows(turn: Turn, comparison: Comparison, take: Taker = lambda batch, _: batch) -> Iterator[OpenReading]:
    """Open as little of the source as is sure to have the rows to send."""
    has_ranges = comparison.ranges is not None and not turn.sync.mode.replaces
    differing_rows = partial(sums.DifferingRows, comparison) if has_ranges else None
    with open_source(turn, take, in_place_of=differing_rows, stores_names=True) as opened:
        yield opened


def pump(turn: Turn, comparison: Comparison) -> None:
    rechecks.check_can_go_on(turn)
    with closing(Destination(turn.context)) as destination:
        assert destination.readable
        take = _Picker(turn, Hasher(turn.sync, destination.readable.reader(), comparison.fields))
        committer = Committer(turn, staged=True)
        with open_rows(turn, comparison, take) as opened:
            stage(turn, opened, destination, committer)
    if not committer.done:
        with turn.fenced() as (conn, _):
            slices.hand_back(conn, turn.lease)


class _Picker:
    """Leaves in each batch the rows to send, with what the sync must remember of them."""

    def __init__(self, turn: Turn, hasher: Hasher) -> None:
        self._turn, self._hasher = turn, hasher
        self._suspects = None if turn.sync.mode.replaces else Suspects(turn.run.id)
        self._changes = Changes(turn) if turn.sync.changes_only else None

    def __call__(self, batch: ReadBatch, _: Callable[[], Sequence[Row]]) -> ReadBatch:
        turn, progress = self._turn, batch.progress
        if self._suspects:
            keys = self._hasher.of(batch.rows, "source").identities
            picked = self._suspects.verdicts(keys)
            batch.rows = rows_kept(batch.rows, picked)
            progress.identities = list(compress(progress.identities, picked)) or identities(batch.rows, turn.sync.key)
            progress.read, progress.expected_rows = len(batch.rows), None
            if batch.rows and turn.sync.mirrors:
                with turn.fenced() as (conn, run):
                    row_hashes.note_in_source(conn, run.id, list(compress(keys, picked)))
        assert progress.findings
        if turn.sync.tracks_keys:
            progress.findings.records = records_of(batch.rows, turn.sync.key)
        if self._changes and batch.rows:
            progress.findings.contents = self._changes.of(batch.rows, progress.identities, [], {}, Findings())[1]
        return batch
