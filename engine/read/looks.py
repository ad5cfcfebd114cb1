"""Reading in a look: a mirror's search of its source for the keys that its read did not meet.

A look is a second read of the source, or a lookup by key. Either way, only the rows of missing keys go on to the
pipeline, so no row is counted twice. `worker/looking` decides when to look.
"""

from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import compress

from ...connectors.capabilities import Source
from ...connectors.registry import settings_of
from ...records.batches import narrowed
from ...records.identity import ComputedKey, key_row, loose_identity
from ...records.outcome import Progress
from ...records.receipt import Proven
from ...records.rows import Row
from ...records.sources import Searchable
from ...store import database, missing_keys
from ..worker.execution import Execution
from .batches import ReadBatch

_KEYS_A_LOOKUP = 5000
_BEFORE_EVERY_KEY = -(2**63)


def calls_for_a_look(execution: Execution, checkpoints: Sequence[bytes]) -> bool:
    """Whether a row could have dodged the read that ended at these checkpoints, and its source can be asked again."""
    sync = execution.sync
    if not settings_of("source", sync.source).can_be_read_twice:
        return False
    if sync.for_each:  # Whatever each read is, a row can move from one parent to another.
        return True
    with closing(Source(execution.context)) as source:
        if source.paged:
            return not (source.parted or source.paged.paging.is_snapshot)
        return source.searchable is not None and not source.searchable.was_snapshot(checkpoints)


class Search:
    """One turn's part in a look. It picks out the rows of missing keys, and ends the slice once none is left."""

    def __init__(self, run_id: int) -> None:
        self._run_id = run_id
        self._found: set[int] = set()  # In this turn. The store learns of them only when their batch is committed.
        with database.connection() as conn:
            self._has_loose_keys = missing_keys.any_left(conn, run_id, only_loose=True)

    def pick(self, rows: Sequence[Row], identities: list[int], key: tuple[str, ...]) -> tuple[list[bool], list[int]]:
        """Whether each row has a missing key, and the identities under which those keys were missing."""
        loose = (
            [loose_identity(row, key) for row in (rows if isinstance(key, ComputedKey) else narrowed(rows, key))]
            if self._has_loose_keys
            else identities
        )
        with database.connection() as conn:
            missing = missing_keys.among(conn, self._run_id, list({*identities, *loose} - self._found))
            exact = {identity for identity, is_loose in missing.items() if not is_loose}
            pairs = zip(identities, loose, strict=True)
            respelt = {own: usual for own, usual in pairs if missing.get(usual) and own not in exact}
            # The read may have met such a row and filtered it out, under a spelling that was not kept.
            met = missing_keys.already_met(conn, self._run_id, list(respelt)) if respelt else set()
        verdicts = [own in exact or (own in respelt and own not in met) for own in identities]
        found = {respelt.get(own, own) for own in compress(identities, verdicts)}
        self._found |= found
        return verdicts, list(found)

    def until_all_are_found(
        self, batches: Generator[ReadBatch, None, None], start: bytes
    ) -> Generator[ReadBatch, None, None]:
        """Pass on a slice's batches, and end it early if no key is left to look for."""
        with closing(batches):
            if self._is_over():
                yield ReadBatch([], 0, Progress(checkpoint=start, done=True))
                return
            for batch in batches:
                is_done = batch.progress.done = batch.progress.done or self._is_over()
                batch.progress.expected_rows = None
                yield batch
                if is_done:
                    return

    def _is_over(self) -> bool:
        with database.connection() as conn:
            return not missing_keys.any_left(conn, self._run_id, besides=self._found)


class LookupReading:
    """Asks a database for the missing keys, some thousands at a time. Its checkpoint is the last key asked for."""

    def __init__(self, execution: Execution, source: Searchable, run_id: int) -> None:
        self._execution = execution
        self._source = source
        self._run_id = run_id

    def plan(self) -> list[bytes]:
        return [b"%d" % _BEFORE_EVERY_KEY]

    def batches(self, start: bytes, batch_rows: int) -> Generator[ReadBatch, None, None]:
        after = int(start)
        while True:
            keys, last = self._next_keys(after)
            with closing(self._source.look_up(keys, batch_rows)) as chunks:
                for chunk in chunks:
                    # A lookup that is cut short is made again, and the keys that it had found are no longer missing.
                    after = last if chunk.done and last is not None else after
                    progress = Progress(checkpoint=b"%d" % after, done=chunk.done and last is None)
                    yield ReadBatch(chunk.rows, chunk.size, progress, chunk.types)
            if last is None or self._execution.pacing.time_is_up:
                return

    def prove(self, checkpoints: list[bytes]) -> Proven:
        return Proven.by("last_row")

    def _next_keys(self, after: int) -> tuple[list[Row], int | None]:
        """The next keys under the source's names for their fields, and the last one's identity if more may follow."""
        key = self._execution.source_key
        if isinstance(key, ComputedKey) or self._execution.sync.unnest:
            # The database cannot work it out, so it gives all rows in one statement.
            return [{}], None
        with database.connection() as conn:
            page = missing_keys.page(conn, self._run_id, after=after, size=_KEYS_A_LOOKUP)
        last = page[-1].identity if len(page) == _KEYS_A_LOOKUP else None
        return [key_row(entry.record, key) for entry in page], last
