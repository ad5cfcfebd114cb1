"""Gathering a log's changes by table and row, in memory while they are few and on disk after that.

A row is one `bytes` with NUL between its cells. No text can hold that, nor the two bytes that stand for special cells.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ...records.changes import Commit

BETWEEN = b"\0"
NULL = b"\xff"
LEFT_OUT = b"\xfe"  # A large value that did not change, and that the log therefore leaves out.
MOST_BYTES_IN_MEMORY = 24_000_000
_BYTES_AN_ENTRY = 300


class Version(NamedTuple):
    """A row as a change left it."""

    operation: str
    row: bytes
    # Only where a value is left out:
    lineage: int = 0  # The same for all versions of one row, whatever its key.
    found_by: bytes = b""  # The key that the row has in the read's snapshot.


class Folder:
    """Keeps the last version of each key and, where asked, every change in order. Tables go by number."""

    def __init__(self) -> None:
        self.counts = Counter[int]()  # Of each table's changes.
        self._last: dict[tuple[int, bytes], tuple[str, bytes, int, bytes]] = {}
        self._all: list[tuple[object, ...]] = []
        self._size = 0
        self._has_spilt = False
        self._disk = sqlite3.connect("", check_same_thread=False)  # A temporary file, which no other process can open.
        self._disk.executescript(
            """
            PRAGMA journal_mode = OFF;
            CREATE TABLE last (tab, key, operation, row, lineage, found_by, UNIQUE (tab, key));
            CREATE TABLE every (tab, key, operation, row, lineage, found_by, position, sequence, microseconds);
            CREATE INDEX of_a_table ON every (tab);
            """
        )

    def add(self, table: int, key: bytes, version: tuple[str, bytes, int, bytes], commit: Commit | None) -> None:
        """Given its `commit`, the change is also kept in order."""
        self.counts[table] += 1
        self._last[table, key] = version
        if commit:
            self._all.append((table, key, *version, *commit))
        self._size += len(version[1]) + _BYTES_AN_ENTRY
        if self._size > MOST_BYTES_IN_MEMORY:
            self._spill()

    def last(self, table: int, key: bytes) -> Version | None:
        found = self._last.get((table, key))
        if found is None and self._has_spilt:
            query = "SELECT operation, row, lineage, found_by FROM last WHERE tab = ? AND key = ?"
            found = self._disk.execute(query, [table, key]).fetchone()
        return Version(*found) if found else None

    def forget_rows(self, table: int) -> None:
        """After a truncate, no key has a last version."""
        self._spill()
        self._disk.execute("DELETE FROM last WHERE tab = ?", [table])

    def last_versions(self, table: int, *, deleted: bool) -> Iterator[Version]:
        self._spill()
        query = "SELECT operation, row, lineage, found_by FROM last WHERE tab = ? AND (operation = 'd') = ?"
        return map(Version._make, self._disk.execute(query, [table, deleted]))

    def in_order(self, table: int) -> Iterator[tuple[bytes, Version, Commit]]:
        self._spill()
        for found in self._disk.execute("SELECT * FROM every WHERE tab = ? ORDER BY rowid", [table]):
            yield found[1], Version(*found[2:6]), Commit(*found[6:])

    def close(self) -> None:
        self._disk.close()

    def _spill(self) -> None:
        if self._last:
            rows = (place + version for place, version in self._last.items())
            self._disk.executemany("REPLACE INTO last VALUES (?, ?, ?, ?, ?, ?)", rows)
            self._disk.executemany("INSERT INTO every VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", self._all)
            self._last, self._all, self._size, self._has_spilt = {}, [], 0, True


def filled(cells: list[bytes], earlier: list[bytes]) -> list[bytes]:
    """The cells, with those that are left out taken from an earlier version. A large value is never null."""
    return [old if cell == LEFT_OUT and old != NULL else cell for cell, old in zip(cells, earlier, strict=True)]


def as_copy_text(rows: list[bytes]) -> bytes:
    """The rows as lines of COPY's text."""
    text = b"\xfd".join([*rows, b""])
    for old, new in (
        *((b"\\", b"\\\\"), (b"\t", b"\\t"), (b"\n", b"\\n"), (b"\r", b"\\r")),
        *((BETWEEN, b"\t"), (b"\xfd", b"\n"), (NULL, b"\\N")),
    ):
        text = text.replace(old, new)
    return text
