"""Gathering a log's changes by table and row, in memory while they are few and on disk after that.

A row is one `bytes` with NUL between its cells. No text can hold that, nor the other bytes that are named here.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, repeat
from typing import NamedTuple, Self

from ...records.changes import Commit

BETWEEN = b"\0"
NULL = b"\xff"
LEFT_OUT = b"\xfe"  # A large value that did not change, and that the log therefore leaves out.
_END_OF_LINE = b"\xfd"
_AFTER_THE_ROW = b"\xfc"
DELETE = b"d"
MOST_BYTES_IN_MEMORY = 64_000_000
_BYTES_AN_ENTRY, _BYTES_A_COMMIT = 130, 220


class Version(NamedTuple):
    """A row as a change left it. A folder holds it packed, which is the operation and the row if that is whole."""

    operation: bytes
    row: bytes
    # Only where a value is left out:
    lineage: int = 0  # The same for all versions of one row, whatever its key.
    found_by: bytes = b""  # The key that the row has in the read's snapshot.

    @property
    def packed(self) -> bytes:
        trail = (b"%d" % self.lineage, self.found_by) if LEFT_OUT in self.row else ()
        return _AFTER_THE_ROW.join([self.operation + self.row, *trail])

    @classmethod
    def of(cls, packed: bytes) -> Self:
        row, *trail = packed[1:].split(_AFTER_THE_ROW)
        return cls(packed[:1], row, int(trail[0]), trail[1]) if trail else cls(packed[:1], row)


class Folder:
    """Keeps the last version of each key and, where asked, every change in order. Tables go by number."""

    def __init__(self) -> None:
        self.counts = defaultdict[int, int](int)  # Of each table's changes.
        self._last = defaultdict[int, dict[bytes, bytes]](dict)
        self._all = defaultdict[int, list[tuple[bytes, bytes, Commit]]](list)
        self._size = 0
        self._has_spilt = False
        self._disk = sqlite3.connect("", check_same_thread=False)  # A temporary file, which no other process can open.
        self._disk.executescript(
            """
            PRAGMA journal_mode = OFF;
            CREATE TABLE last (tab, key, version, UNIQUE (tab, key));
            CREATE TABLE every (tab, key, version, position, sequence, microseconds);
            CREATE INDEX of_a_table ON every (tab);
            """
        )

    def add(self, table: int, key: bytes, packed: bytes, commit: Commit | None) -> None:
        """Given its `commit`, the change is also kept in order."""
        self.counts[table] += 1
        self._last[table][key] = packed
        self._size += len(key) + len(packed) + _BYTES_AN_ENTRY
        if commit:
            self._all[table].append((key, packed, commit))
            self._size += _BYTES_A_COMMIT
        if self._size > MOST_BYTES_IN_MEMORY:
            self._spill()

    def last(self, table: int, key: bytes) -> Version | None:
        found = self._last[table].get(key)
        if found is None and self._has_spilt:
            query = "SELECT version FROM last WHERE tab = ? AND key = ?"
            found = next(chain.from_iterable(self._disk.execute(query, [table, key])), None)
        return Version.of(found) if found else None

    def forget_rows(self, table: int) -> None:
        """After a truncate, no key has a last version."""
        self._last[table].clear()
        self._disk.execute("DELETE FROM last WHERE tab = ?", [table])

    def last_versions(self, table: int, *, deleted: bool) -> Iterator[bytes]:
        if not self._has_spilt:
            return (it for it in self._last[table].values() if it.startswith(DELETE) is deleted)
        self._spill()
        query = "SELECT version FROM last WHERE tab = ? AND (substr(version, 1, 1) = ?) = ?"
        return chain.from_iterable(self._disk.execute(query, [table, DELETE, deleted]))

    def in_order(self, table: int) -> Iterator[tuple[bytes, bytes, Commit]]:
        """Each change's key, packed version and commit."""
        for found in self._disk.execute("SELECT * FROM every WHERE tab = ? ORDER BY rowid", [table]):
            yield found[1], found[2], Commit(*found[3:])
        yield from self._all[table]

    def close(self) -> None:
        self._last.clear()
        self._all.clear()
        self._disk.close()

    def _spill(self) -> None:
        for table, last in self._last.items():
            self._disk.executemany("REPLACE INTO last VALUES (?, ?, ?)", zip(repeat(table), last, last.values()))
        for table, changes in self._all.items():
            rows = ((table, key, packed, *commit) for key, packed, commit in changes)
            self._disk.executemany("INSERT INTO every VALUES (?, ?, ?, ?, ?, ?)", rows)
        self._last.clear()
        self._all.clear()
        self._size, self._has_spilt = 0, True


def filled(cells: list[bytes], earlier: list[bytes]) -> list[bytes]:
    """The cells, with those that are left out taken from an earlier version. A large value is never null."""
    return [old if cell == LEFT_OUT and old != NULL else cell for cell, old in zip(cells, earlier, strict=True)]


def as_copy_text(rows: list[bytes]) -> bytes:
    """The rows as lines of COPY's text."""
    text = _END_OF_LINE.join([*rows, b""])
    for old, new in (
        *((b"\\", b"\\\\"), (b"\t", b"\\t"), (b"\n", b"\\n"), (b"\r", b"\\r")),
        *((BETWEEN, b"\t"), (_END_OF_LINE, b"\n"), (NULL, b"\\N")),
    ):
        text = text.replace(old, new)
    return text
