"""The batches on their way to a direct destination, and what the store must know of them in case the turn ends."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...records.identity import contents
from ...records.outcome import Progress
from ...records.rows import Row
from ...store import database, keys, taken_rows
from ..read.batches import ReadBatch
from ..worker.turn import Turn
from .parcels import Verdicts


@dataclass(slots=True)
class _Batch:
    rows: Sequence[Row]
    positions: range
    identities: list[int]
    new_keys: list[int] = field(default_factory=list)  # Those that it added to a mirror's key set.


class Uncommitted:
    """Follows each batch from just before its first request until its commit."""

    def __init__(self, turn: Turn, verdicts: Verdicts) -> None:
        self._turn = turn
        self._verdicts = verdicts
        self._batches: deque[_Batch] = deque()
        sync = turn.sync
        # These hold back the rows that they have committed, so the others come at new positions when read again.
        self._holds_back = bool(sync.incremental or sync.changes_only)
        self._goes_by_identity = sync.mode.upserts or self._holds_back or turn.run.reads_owed
        with database.connection() as conn:
            self._has_taken_rows = taken_rows.exist(conn, turn.run.id)

    def add(self, read: ReadBatch, first: int) -> set[int]:
        """Note a batch that is about to be sent, and return the positions of the rows that the destination has.

        A mirror's keys join its key set now, or a row that arrived just before a crash could never be deleted.
        """
        turn, progress = self._turn, read.progress
        batch = _Batch(read.rows, range(first, first + len(read.rows)), progress.identities)
        records = progress.findings.records if progress.findings and turn.sync.mirrors else []
        earlier: dict[int, int] = {}
        if batch.rows and (records or self._has_taken_rows):
            with turn.fenced() as (conn, run):
                if records:
                    batch.new_keys = keys.add_ahead(conn, turn.memory, run.id, batch.identities, records)
                if self._has_taken_rows:
                    earlier = taken_rows.pop(conn, run, self._slots(batch))
        self._batches.append(batch)
        hashed = self._hashed(batch) if earlier else {}
        taken = {position for position, (slot, content) in hashed.items() if earlier.get(slot) == content}
        self._verdicts.note("taken", sorted(taken))
        return taken

    def release(self, end: int, progress: Progress) -> dict[int, int]:
        """Let go of the batches before this position, which are about to be committed.

        Where the commit has no checkpoint, a resumed run would read them again, so their taken rows are returned.
        """
        batches = []
        while self._batches and self._batches[0].positions.stop <= end:
            batches.append(self._batches.popleft())
        self._withdraw_keys(batches)
        taken = {} if progress.checkpoint or self._holds_back else self._taken(batches)
        self._has_taken_rows |= bool(taken) and self._goes_by_identity  # A later version must remove its own.
        self._verdicts.forget_before(end)
        return taken

    def save(self) -> None:
        """Record what became of the batches that will not be committed. Call this once nothing is in flight."""
        if taken := self._taken(self._batches):
            with self._turn.fenced() as (conn, run):
                taken_rows.add(conn, run, taken, are_counted=False)
        self._withdraw_keys(self._batches)

    def _withdraw_keys(self, batches: Sequence[_Batch]) -> None:
        """Take the new keys that were refused or never sent out of the key set. Their records may be someone else's."""
        new = {key for batch in batches for key in batch.new_keys}
        verdicts = self._verdicts.by_position() if new else {}
        for batch in batches if new else ():
            for position, key in zip(batch.positions, batch.identities, strict=True):
                if verdicts.get(position, "refused") != "refused":
                    new.discard(key)
        if new:
            with self._turn.fenced() as (conn, _):
                keys.remove(conn, self._turn.memory, list(new))

    def _taken(self, batches: Sequence[_Batch]) -> dict[int, int]:
        """The hashes of the rows that were taken, by slot."""
        verdicts = self._verdicts.by_position()
        return dict([it for batch in batches for at, it in self._hashed(batch).items() if verdicts.get(at) == "taken"])

    def _slots(self, batch: _Batch) -> list[int]:
        """What each row is known by: its identity where positions shift, unless `append` has it twice in the batch."""
        if not self._goes_by_identity:
            return list(batch.positions)
        if self._turn.sync.mode.upserts or self._turn.sync.changes_only:
            return batch.identities
        copies = Counter(batch.identities)
        return [it if copies[it] == 1 else at for it, at in zip(batch.identities, batch.positions, strict=True)]

    def _hashed(self, batch: _Batch) -> dict[int, tuple[int, int]]:
        """Each row's slot and hash, by position. A key with several versions is left out, so that all are sent."""
        versions = Counter(slots := self._slots(batch))
        entries = zip(batch.positions, slots, contents(batch.rows, 0), strict=True)
        return {position: (slot, content) for position, slot, content in entries if versions[slot] == 1}
