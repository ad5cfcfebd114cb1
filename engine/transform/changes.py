"""`changes_only`: telling the rows that differ from what was last delivered for their keys."""

from collections.abc import Sequence
from itertools import compress

from ...records.batches import as_dicts, rows_kept, text_of
from ...records.errors import PermanentError
from ...records.identity import contents, identities, key_of, records_of
from ...records.outcome import Findings, Rehashed
from ...records.rows import Row, to_json
from ...store import database, keys
from ...store.memory import Memory
from ..worker.execution import Execution
from .shaping import Shaper


class Changes:
    """Compares one execution's rows with the key set.

    In `append`, a row that is sent again is doubled. So there a hash is always of the row's values, and a row is also
    tried in each way that rows were hashed before. Other modes may hash lines of COPY's text, which is much quicker.
    """

    def __init__(self, execution: Execution) -> None:
        self._memory, self._sync = execution.memory, execution.sync
        self._salt = self._memory.hashings[0].salt if self._memory.hashings else 0
        self._shaper = execution.shaper
        hashings = self._memory.hashings if self._sync.mode.appends else []
        self._earlier = [(each, execution.earlier_shaper(each.shaping)) for each in hashings]
        self.needs_sources = len(self._earlier) > 1

    def rehash_lines(self, rows: Sequence[Row], findings: Findings) -> None:
        """Note the hash of its values for each row whose stored hash is of its line. Call this before any filter."""
        for hashing, _ in self._earlier if rows and text_of(rows) else ():
            if hashing.has_lines:
                key, names = hashing.shaping.key, self._memory.under(hashing)
                known_as = identities(rows, key)
                same = _are_stored(names, known_as, contents(rows, hashing.salt))
                values = as_dicts(rows_kept(rows, same))
                hashed = zip(
                    compress(known_as, same), contents(values, hashing.salt), records_of(values, key), strict=True
                )
                findings.rehashed += [Rehashed(names.key_set, *each) for each in hashed]

    def of(
        self, rows: Sequence[Row], known_as: list[int], sources: Sequence[Row], scope: Row, findings: Findings
    ) -> tuple[list[bool], list[int]]:
        """Whether each row has changed, and its hash. `sources` are the rows as they were read, if they are at hand."""
        hashes = contents(self._shaper.comparable(as_dicts(rows) if self._earlier else rows), self._salt)
        renewed = {(each.key_set, each.identity, each.content) for each in findings.rehashed}
        same = _are_stored(self._memory, known_as, hashes, renewed)
        for hashing, shaper in self._earlier[1:] if sources else ():
            shaped = {
                i: row for i, is_same in enumerate(same) if not is_same and (row := _shaped(shaper, sources[i], scope))
            }
            then = list(shaped.values())
            names, key = self._memory.under(hashing), hashing.shaping.key
            hashed = contents(shaper.comparable(then), hashing.salt)
            for i in compress(shaped, _are_stored(names, identities(then, key), hashed, renewed)):
                # From now on it is compared as it is shaped today, so that a change to a new column shows.
                record = to_json(key_of(rows[i], self._sync.key))
                findings.rehashed.append(Rehashed(self._memory.key_set, known_as[i], hashes[i], record))
                same[i] = True
        return [not is_same for is_same in same], hashes


def _are_stored(
    memory: Memory, known_as: list[int], hashes: list[int], renewed: set[tuple[int, int, int]] | None = None
) -> list[bool]:
    """Whether each key's stored hash is this one, or is about to be `renewed` to it."""
    if not known_as:
        return []
    with database.connection() as conn:
        differing = keys.differing(conn, memory, known_as, hashes)
    if not renewed:
        return [identity not in differing for identity in known_as]
    pairs = zip(known_as, hashes, strict=True)
    return [identity not in differing or (memory.key_set, identity, content) in renewed for identity, content in pairs]


def _shaped(shaper: Shaper, source: Row, scope: Row) -> Row | None:
    """What an earlier shaping makes of a copy of the row, or None if its expressions do not fit the row."""
    try:
        return shaper.shape_copies([source], scope)[0]
    except PermanentError:
        return None
