"""Making whole rows of a table's changes: with the large values and generated columns that the log leaves out."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import chain, islice, pairwise

from psycopg import Connection

from ....records.changes import Changes, Commit
from ....records.errors import TransientError
from ....records.packing import lines_as_rows
from ....records.rows import Row, to_json
from ...shared.folding import BETWEEN, LEFT_OUT, NULL, Folder, Version, as_copy_text
from ..client import quoted
from ..source.columns import Column, rows_of, selection
from ..source.copying import can_copy
from .decoding import Followed

_CHUNK_ROWS = 5000
_CHUNK_BYTES = 2_000_000
_ROWS_A_LOOKUP = 64  # Few, since each may be large.

_Change = tuple[Version, Commit | None]


class Completer:
    """Gives one table's changes as its rows would be read. `in_snapshot` connects to the snapshot of the read."""

    def __init__(
        self,
        table: Followed,
        columns: list[Column],
        folder: Folder,
        in_snapshot: Callable[[], AbstractContextManager[Connection]],
    ) -> None:
        self._table, self._columns, self._folder, self._in_snapshot = table, columns, folder, in_snapshot
        self._generations = [column.generation for column in table.described.columns]
        self.skipped = 0  # Updates whose large values are nowhere to be had.

    def changes(self) -> Iterator[Changes]:
        table, folder, given = self._table, self._folder, 0
        parts: list[Iterable[_Change]] = [self._in_order()]
        if table.is_folded:
            parts = [((it, None) for it in folder.last_versions(table.number, deleted=d)) for d in (True, False)]
        chunks = chain.from_iterable(_chunks(self._with_large_values(iter(part))) for part in parts)
        for chunk, following in pairwise(chain(chunks, [[]])):
            given += len(chunk)
            changes = self._changes_of(chunk)
            yield changes if following else changes._replace(folded=folder.counts[table.number] - given, is_last=True)

    def _in_order(self) -> Iterator[_Change]:
        """Every change, but for an update that lacks a value which a later change has overwritten or deleted."""
        for key, version, commit in self._folder.in_order(self._table.number):
            if LEFT_OUT not in version.row:
                yield version, commit
                continue
            last = self._folder.last(self._table.number, key)
            if last and last.lineage == version.lineage and _left_out(last) == _left_out(version):
                yield version._replace(found_by=last.found_by), commit
            else:
                self.skipped += 1

    def _with_large_values(self, changes: Iterator[_Change]) -> Iterator[_Change]:
        while some := list(islice(changes, _ROWS_A_LOOKUP)):
            if lacking := [at for at, (version, _) in enumerate(some) if LEFT_OUT in version.row]:
                for at, version in zip(lacking, self._looked_up([some[at][0] for at in lacking]), strict=True):
                    some[at] = version, some[at][1]
            yield from some

    def _looked_up(self, versions: list[Version]) -> Iterator[Version]:
        places = sorted({place for version in versions for place in _left_out(version)})
        key = [self._columns[place] for place in self._table.key]
        wanted = ", ".join(f"(k.cells ->> {nth})::{column.own_type}" for nth, column in enumerate(key))
        query = f"""SELECT {", ".join(self._columns[place].sql for place in places)}
                      FROM json_array_elements($1::json) WITH ORDINALITY AS k (cells, nth)
                      JOIN {self._table.described.sql} s ON ({", ".join(column.sql for column in key)}) = ({wanted})
                     ORDER BY k.nth"""
        with self._in_snapshot() as conn:
            found = conn.execute(query.encode(), [_as_json(version.found_by for version in versions)]).pgresult
        if not found or found.ntuples != len(versions):
            raise TransientError("source_unavailable", "A table was truncated or rewritten while its log was read.")
        for nth, version in enumerate(versions):
            cells = version.row.split(BETWEEN)
            for place in _left_out(version):
                cells[place] = found.get_value(nth, places.index(place)) or b""
            yield version._replace(row=BETWEEN.join(cells))

    def _changes_of(self, chunk: list[_Change]) -> Changes:
        rows, is_plain = [version.row for version, _ in chunk], can_copy(self._columns) and not any(self._generations)
        types = {column.name: column.type for column in self._columns}
        return Changes(
            table=self._table.described.table.label,
            types=types,
            operations="".join([version.operation for version, _ in chunk]),
            rows=lines_as_rows(as_copy_text(rows), len(rows), types) if is_plain else self._through_the_source(rows),
            commits=[commit for _, commit in chunk if commit],
        )

    def _through_the_source(self, rows: list[bytes]) -> list[Row]:
        """Has Postgres parse the arrays and compute the generated columns, so that both are just as in a copy."""
        logged, generated = ["nth AS _rowcall_nth"], ["*"]
        for place, (column, generation) in enumerate(zip(self._columns, self._generations, strict=True)):
            kind = column.type if column.is_built_in else column.own_type
            value = f"({generation or f'cells ->> {place}'})::{kind} AS {quoted(column.name)}"
            (generated if generation else logged).append(value)
        given = f"SELECT {', '.join(logged)} FROM json_array_elements($1::json) WITH ORDINALITY AS k (cells, nth)"
        query = selection(self._columns, f"(SELECT {', '.join(generated)} FROM ({given}) given)")
        with self._in_snapshot() as conn:
            records = conn.execute(f"{query} ORDER BY s._rowcall_nth".encode(), [_as_json(rows)]).fetchall()
        return rows_of(records, self._columns)


def _left_out(version: Version) -> list[int]:
    return [place for place, cell in enumerate(version.row.split(BETWEEN)) if cell == LEFT_OUT]


def _as_json(rows: Iterable[bytes]) -> str:
    return to_json([[None if cell == NULL else cell.decode() for cell in row.split(BETWEEN)] for row in rows])


def _chunks(changes: Iterable[_Change]) -> Iterator[list[_Change]]:
    chunk, size = [], 0
    for change in changes:
        chunk.append(change)
        size += len(change[0].row)
        if len(chunk) == _CHUNK_ROWS or size > _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
