"""Writing a log's changes to a table of `mode: history`, each as a version from the time of its commit."""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import accumulate, groupby

from ....records.changes import COMMITTED_AT, ENDS
from ....records.rows import Row
from ...shared.table_policy import VALID_FROM, VALID_TO
from .dialects import NOTE, Cells
from .versions import Versions

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# A waiting row's note. A key's first change closes its current version, and a delete does no more than that.
_FIRST, _ONLY_CLOSES, _LATER = "f", "c", "l"


class Timeline(Versions):
    """Every row counts, in its order. However often a key has changed, the number of statements is the same."""

    def write_changes(self, rows: Sequence[Row], cells: Cells, given: list[int], lacked: Collection[int]) -> bool:
        """Returns whether the table took them all. `given` and `lacked` are as in `write`, and hold for every row."""
        dialect, layout, columns = self._dialect, self._layout, self._layout.columns
        indexes, notes, starts, ends = zip(*self._versions(rows, cells), strict=True)
        waiting = [[values[index] for index in indexes] for values in cells]
        waiting += [layout.stored_times(VALID_FROM, starts), layout.stored_times(VALID_TO, ends), list(notes)]
        self._dialect.empty(self._conn, self._incoming)
        dialect.insert(self._conn, self._incoming, [*columns, self._start, self._finish, NOTE], waiting)
        note, update = f"s.{NOTE.name}", f"UPDATE {self._incoming} AS s SET"
        if len(given) < len(columns):
            self._open([columns[number] for number in given], f"{note} = '{_FIRST}'")
        self._complete([], [columns[number] for number in lacked])
        self._run(f"{update} {VALID_TO} = {VALID_FROM} WHERE {VALID_TO} < {VALID_FROM}")
        # A first change that equals the current version adds none, so that one lasts until the key's next change.
        is_equal = f"EXISTS (SELECT 1 FROM {self._target} t WHERE {self._current} AND NOT ({self._differs}))"
        self._run(
            f"{update} {VALID_FROM} = {VALID_TO}, {NOTE.name} = '{_ONLY_CLOSES}'"
            f" WHERE {note} = '{_FIRST}' AND {is_equal}"
        )
        closes = f"{self._current} AND {note} <> '{_LATER}' AND s.{VALID_FROM} IS NOT NULL"
        self._end(f"s.{VALID_FROM}", closes)
        if self._count(closes):
            return False
        opens = f"{note} <> '{_ONLY_CLOSES}'"
        opened = self._insert([*columns, *self._carried], VALID_TO, opens)
        return not 0 <= opened < dialect.number(self._conn, f"SELECT count(*) FROM {self._incoming} s WHERE {opens}")

    def _versions(self, rows: Sequence[Row], cells: Cells) -> Iterator[tuple[int, str, datetime, datetime | None]]:
        """The index, note, start and end of each change, but for those that leave their row as it was."""
        columns, histories = self._layout.columns, dict[tuple[object, ...], list[int]]()
        for index, key in enumerate(zip(*(cells[columns.index(it)] for it in self._layout.key), strict=True)):
            histories.setdefault(key, []).append(index)
        compared = [cells[columns.index(column)] for column in self._compared]

        def content(index: int) -> str | None:
            return None if rows[index].get(ENDS) else repr([values[index] for values in compared])

        for history in histories.values():
            changes = [next(equal) for _, equal in groupby(history, content)] if len(history) > 1 else history
            starts = list(accumulate((self._time_of(rows[index]) for index in changes), max))
            for index, start, end in zip(changes, starts, [*starts[1:], None], strict=True):
                if index == changes[0]:
                    yield index, _ONLY_CLOSES if rows[index].get(ENDS) else _FIRST, start, end
                elif not rows[index].get(ENDS):
                    yield index, _LATER, start, end

    def _time_of(self, row: Row) -> datetime:
        """A retry may also bring rows of a copy, which have no commit."""
        return _EPOCH + timedelta(microseconds=row[COMMITTED_AT]) if COMMITTED_AT in row else self._layout.time
