"""Making whole rows of a table's changes: with the large values and generated columns that the log leaves out."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import chain, islice, pairwise
from operator import itemgetter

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
        self._is_plain = can_copy(columns) and not any(column.generation for column in table.described.columns)
        self.skipped = 0  # Updates whose large values are nowhere to be had.

    def changes(self) -> Iterator[Changes]:
        table, folder, given = self._table, self._folder, 0
        commits = deque[Commit]()  # Of the changes that have been taken from the folder, and not yet given.
        parts = [self._in_order(commits)]
        if table.is_folded:
            parts = [folder.last_versions(table.number, deleted=deleted) for deleted in (True, False)]
        chunks = (whole for part in parts for chunk in _chunks(part) for whole in self._whole(chunk))
        for chunk, following in pairwise(chain(chunks, [[]])):
            given += len(chunk)
            changes = self._changes_of(chunk, [] if table.is_folded else [commits.popleft() for _ in chunk])
            yield changes if following else changes._replace(folded=folder.counts[table.number] - given, is_last=True)

    def _in_order(self, commits: deque[Commit]) -> Iterator[bytes]:
        """Every change, but for an update that lacks a value which a later change has overwritten or deleted."""
        for key, packed, commit in self._folder.in_order(self._table.number):
            if LEFT_OUT not in packed:
                commits.append(commit)
                yield packed
                continue
            version, last = Version.of(packed), self._folder.last(self._table.number, key)
            if last and last.lineage == version.lineage and _left_out(last) == _left_out(version):
                commits.append(commit)
                yield version._replace(found_by=last.found_by).packed
            else:
                self.skipped += 1

    def _whole(self, chunk: list[bytes]) -> Iterable[list[bytes]]:
        """The chunk with its large values, cut again if those have made it grow."""
        return _chunks(self._with_large_values(iter(chunk))) if LEFT_OUT in b"".join(chunk) else [chunk]

    def _with_large_values(self, changes: Iterator[bytes]) -> Iterator[bytes]:
        while some := list(islice(changes, _ROWS_A_LOOKUP)):
            if lacking := {at: Version.of(packed) for at, packed in enumerate(some) if LEFT_OUT in packed}:
                for at, version in zip(lacking, self._looked_up(list(lacking.values())), strict=True):
                    some[at] = version.packed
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

    def _changes_of(self, chunk: list[bytes], commits: list[Commit]) -> Changes:
        operations, rows = bytes(map(itemgetter(0), chunk)).decode(), [packed[1:] for packed in chunk]
        types = {column.name: column.type for column in self._columns}
        if self._is_plain:
            made = lines_as_rows(as_copy_text(rows), len(rows), types)
        else:
            made = self._through_the_source(rows, operations)
        return Changes(self._table.described.table.label, types, operations, made, commits)

    def _through_the_source(self, rows: list[bytes], operations: str) -> list[Row]:
        """Has Postgres parse the arrays and compute the generated columns, so that both are just as in a copy.

        The nulls of a delete or a truncate are no values, so they must meet neither a domain nor an expression.
        """
        whole = "iu" if self._table.key else "iud"
        rows = [row + BETWEEN + (b"t" if it in whole else b"f") for row, it in zip(rows, operations, strict=True)]
        logged, generated = ["nth AS _rowcall_nth", "(cells ->> -1)::boolean AS _rowcall_is_whole"], ["*"]
        for place, (column, attribute) in enumerate(zip(self._columns, self._table.described.columns, strict=True)):
            kind, name = column.type if column.is_built_in else column.own_type, quoted(column.name)
            if attribute.generation:
                generated.append(f"CASE WHEN _rowcall_is_whole THEN ({attribute.generation})::{kind} END AS {name}")
            else:
                cell, collate = f"(cells ->> {place})", f"COLLATE {attribute.collation}" if attribute.collation else ""
                logged.append(f"CASE WHEN {cell} IS NOT NULL THEN {cell}::{kind} END {collate} AS {name}")
        given = f"SELECT {', '.join(logged)} FROM json_array_elements($1::json) WITH ORDINALITY AS k (cells, nth)"
        query = selection(self._columns, f"(SELECT {', '.join(generated)} FROM ({given}) given)")
        with self._in_snapshot() as conn:
            records = conn.execute(f"{query} ORDER BY s._rowcall_nth".encode(), [_as_json(rows)]).fetchall()
        return rows_of(records, self._columns)


def _left_out(version: Version) -> list[int]:
    return [place for place, cell in enumerate(version.row.split(BETWEEN)) if cell == LEFT_OUT]


def _as_json(rows: Iterable[bytes]) -> str:
    return to_json([[None if cell == NULL else cell.decode() for cell in row.split(BETWEEN)] for row in rows])


def _chunks(changes: Iterable[bytes]) -> Iterator[list[bytes]]:
    chunk, size = [], 0
    for packed in changes:
        chunk.append(packed)
        size += len(packed)
        if len(chunk) == _CHUNK_ROWS or size > _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
