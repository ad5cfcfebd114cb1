"""Reading the source again for owed rows whose shaping or account is in doubt, before a run begins its own read.

Such a row was kept without the fields that it was made from, or came under other credentials, and an incremental read
would not meet it again. This read takes no notice of marks or bookmarks. It sends nothing and counts nothing, so it
cannot double a row.
"""

from collections.abc import Sequence
from contextlib import closing

from ...config.sync import Shaping
from ...connectors.registry import can_be_read_twice
from ...records.batches import as_dicts
from ...records.errors import PermanentError
from ...records.identity import LOWEST_KEYED, identities
from ...records.outcome import Findings, Progress
from ...records.rows import FILE_FIELD, Row, kept_json
from ...records.wording import counted
from ...store import database, outdated_rows, runs, slices
from ..read.batches import BATCH_ROWS, ReadBatch
from ..read.for_each import ForEachReading
from ..read.opening import StoredHistory
from ..read.parents import with_parents
from ..runs import lifecycle
from ..transform.shaping import Shaper
from ..transform.window import Window
from ..write.commit import Committer
from .execution import Execution
from .turn import Turn


def begin(turn: Turn) -> bool:
    """Add the slices of such a read, if the run needs one. Returns whether it does."""
    sync = turn.sync
    if sync.clears or not (sync.keep_failed_rows and can_be_read_twice(sync)):
        return False
    finder = _Finder(turn)
    if all(_is_met_anyway(turn, shaping, owed) for shaping, owed in finder.sought.items()):
        return False
    checkpoints = _reading(turn, finder).plan()
    with turn.fenced() as (conn, run):
        outdated_rows.forget_found(conn, run)
        runs.begin_reshaping(conn, run.id)
        slices.complete(conn, turn.lease, "read", checkpoints)
    return True


def pump(turn: Turn) -> None:
    committer = Committer(turn, staged=False)
    turn.memory = turn.memory.blank()
    with closing(_reading(turn, _Finder(turn)).batches(committer.checkpoint, BATCH_ROWS)) as batches:
        for batch in batches:
            committer.commit(committer.outcome(batch.progress, []))
    if not committer.done:
        with turn.fenced() as (conn, _):
            slices.hand_back(conn, turn.lease)


def end(turn: Turn) -> None:
    """Replace the owed rows that were found, and begin the run's own read."""
    with turn.fenced() as (conn, run):
        replaced, unwanted = outdated_rows.replace_found(conn, run)
        lifecycle.begin_again(conn, run, restarts=0)
        notice = (
            "The shaping or a credential has changed, so the source was read again for owed rows: "
            f"{replaced + unwanted:,} found."
        )
        if unwanted:
            notice += f" `where` now leaves out {counted(unwanted, 'row')}, which the sync no longer owes."
        runs.add_notice(conn, run.id, "reshaped", notice)


def _is_met_anyway(turn: Turn, shaping: Shaping, owed: dict[int, int]) -> bool:
    """Whether the run's own read will meet these rows under the identities that they are owed under."""
    has_same_keys = shaping.of_key == turn.sync.shaping.of_key and all(LOWEST_KEYED <= a == b for a, b in owed.items())
    return has_same_keys and turn.run.kind.reads_source and not turn.sync.incremental


def _reading(turn: Turn, finder: "_Finder") -> ForEachReading:
    """Any sync can be read as one with parents, which takes its rows in order and proves each read's end."""
    return ForEachReading(turn, finder, StoredHistory(turn), turn.lease.number)


class _Finder:
    """Stands in for the pipeline. It knows an owed row by its old shaping, notes the new form, and passes no row on."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        with database.connection() as conn:
            self.sought = outdated_rows.to_seek(conn, turn.run)
        self._shapers = {shaping: turn.earlier_shaper(shaping) for shaping in self.sought}

    def apply(self, batch: ReadBatch, window: Window | None, origin: Execution) -> ReadBatch:
        rows, found, scope = as_dicts(batch.rows), [], origin.scope | ({FILE_FIELD: batch.file} if batch.file else {})
        if self._turn.shaper.unnesting:
            unnested = self._turn.shaper.unnested([with_parents(row, scope) for row in rows])
            rows = [child for each in unnested for child in each.children]
        for shaping, owed in self.sought.items():
            if shaping.unnest != self._turn.sync.shaping.unnest:  # No row of today's stands for one of those.
                continue
            known_as = _identities(self._shapers[shaping], rows, scope)
            pairs = zip(known_as, rows, strict=True)
            found += [(owed[then], self._reshaped(row, scope)) for then, row in pairs if then in owed]
        if found:
            with self._turn.fenced() as (conn, run):
                outdated_rows.note_found(conn, run, found)
        read = Findings(read=batch.progress.identities_read)
        progress = Progress(checkpoint=b"", fingerprints=batch.progress.fingerprints, findings=read, types=batch.types)
        return ReadBatch([], 0, progress)

    def _reshaped(self, row: Row, scope: Row) -> str:
        shaper = self._turn.shaper
        if shaper.where and not shaper.unnesting and not shaper.wanted([with_parents(row, scope)])[0]:
            return outdated_rows.UNWANTED
        return kept_json(shaper.shape_copies([row], scope)[0])


def _identities(shaper: Shaper, rows: Sequence[Row], scope: Row) -> Sequence[int | None]:
    """Each row's identity under an old shaping, or None for a row that its expressions do not fit."""
    try:
        if key := shaper.source_key(scope, folded=True):
            return identities(rows, key)
        return identities(shaper.comparable(shaper.shape_copies(rows, scope)), ())
    except PermanentError:
        return [None] if len(rows) == 1 else [_identities(shaper, [row], scope)[0] for row in rows]
