"""The copy of a small memory that goes with an `append`'s stamp, so that a new store can go on from the table."""

from decimal import Decimal

import msgspec
from psycopg import Connection

from ..records.ends import End
from .keys import IN_THE_KEY_SET, allow_hashes
from .memory import Memory

MOST_ENTRIES = 10_000


class Contents(msgspec.Struct, frozen=True):
    """A memory's rows in the store."""

    marks: list[tuple[int, bool, Decimal | None, Decimal | None]]
    seen_rows: list[tuple[int, int, int, int, Decimal | None]]
    bookmarks: list[tuple[int, int, str, str | None]]
    keys: list[tuple[int, int | None, str]]


class Carried(msgspec.Struct, frozen=True, kw_only=True):
    """It is stored in the destination, so it holds no credential's fingerprint, no expression and no dropped field."""

    contents: Contents
    source: End
    shaping: int  # A hash of all but `where`.
    cursor: tuple[str | None, str | None] | None
    salt: int | None  # With `changes_only`.
    owed: int
    cell_kinds: dict[str, str] = {}


def contents_of(conn: Connection, memory: Memory) -> Contents | None:
    """A published memory's rows, or None where there are too many."""
    queries = [
        "SELECT part, is_time, mark, floor FROM sync_marks WHERE state = %(state)s AND generation IS NOT NULL",
        """SELECT part, fingerprint, identity, copies, cursor FROM sync_seen_rows s JOIN sync_marks USING (state, part)
            WHERE state = %(state)s AND s.generation = sync_marks.generation AND NOT is_as_read""",
        "SELECT part, digest, name, value FROM sync_bookmarks WHERE state = %(state)s AND generation = 0",
        f"SELECT identity, content, record FROM sync_keys k WHERE {IN_THE_KEY_SET}",
    ]
    parts = [conn.execute(f"{query} LIMIT {MOST_ENTRIES + 1}", memory.values()).fetchall() for query in queries]
    return Contents(*parts) if sum(map(len, parts)) <= MOST_ENTRIES else None


def restore(conn: Connection, memory: Memory, contents: Contents) -> None:
    """Fill a memory that holds nothing, as if the generation before its own had published all this."""
    state, generation, names = memory.state, memory.generation - 1, memory.values()
    insert = conn.cursor().executemany
    insert(
        """INSERT INTO sync_marks (state, sync, parameters, target, generation, moved_at, part, is_time, mark, floor)
           VALUES (%s, %s, %s, %s, %s, now(), %s, %s, %s, %s)""",
        [(state, memory.sync, memory.parameters, memory.target, generation, *mark) for mark in contents.marks],
    )
    insert(
        """INSERT INTO sync_seen_rows (state, generation, part, fingerprint, identity, copies, cursor)
           VALUES (%s, %s, %s, %s, %s, %s, %s)""",
        [(state, generation, *seen) for seen in contents.seen_rows],
    )
    insert(
        "INSERT INTO sync_bookmarks (state, generation, part, digest, name, value) VALUES (%s, 0, %s, %s, %s, %s)",
        [(state, *bookmark) for bookmark in contents.bookmarks],
    )
    allow_hashes(conn, memory)
    insert(
        """INSERT INTO sync_keys (owner, key_set, target, first_run, identity, content, record)
           VALUES (%s, %s, %s, 0, %s, %s, %s)""",
        [(names["owner"], memory.key_set, memory.target, *key) for key in contents.keys],
    )
