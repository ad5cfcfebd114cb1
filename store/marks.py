"""Where incremental reads begin: marks, and sources' bookmarks. A run's own take effect when it is published."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from psycopg import Connection
from psycopg.rows import class_row

from ..records.identity import digest
from ..records.outcome import Reach
from .memory import Memory, state_by_hand

_TABLES = ("sync_seen_rows", "sync_bookmarks", "sync_marks")
_OR_REPLACE = "ON CONFLICT (state, part, generation, digest) DO UPDATE SET value = excluded.value"
_NEW_READ = "c.reading_in IS DISTINCT FROM %(generation)s"


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredMark:
    """One part's mark, with the ceiling of the read that is under way."""

    is_time: bool = True
    mark: Decimal | None = None
    floor: Decimal | None = None
    generation: int | None = None
    is_bounded: bool = False  # Whether the source has given this read a ceiling, which may be None.
    ceiling: Decimal | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Standing:
    state: int
    part: int
    parameters: str
    label: str
    is_time: bool
    mark: Decimal | None
    is_by_hand: bool
    moved_at: datetime


def find(conn: Connection, memory: Memory, part: int) -> StoredMark:
    found = conn.cursor(row_factory=class_row(StoredMark)).execute(
        """
        SELECT coalesce(hand.is_time, c.is_time, true) AS is_time, coalesce(hand.mark, c.mark) AS mark, c.floor,
               c.generation, c.ceiling,
               coalesce(c.is_bounded AND c.reading_in = %(generation)s, false) AS is_bounded
          FROM (SELECT) AS always
          LEFT JOIN sync_marks c ON c.state = %(state)s AND c.part = %(part)s
          LEFT JOIN sync_marks hand ON hand.state = %(by_hand)s AND hand.part = 0
        """,
        memory.values(part=part),
    )
    return found.fetchall()[0]


def fix_ceilings(conn: Connection, memory: Memory, ceilings: list[tuple[int, Decimal | None]]) -> None:
    """Store each part's ceiling. A read keeps its first, since a later one would not hold for the rows already read."""
    conn.cursor().executemany(
        """
        INSERT INTO sync_marks AS c (state, part, sync, parameters, reading_in, ceiling, is_bounded)
        VALUES (%(state)s, %(part)s, %(sync)s, %(parameters)s, %(generation)s, %(ceiling)s, true)
            ON CONFLICT (state, part) DO UPDATE
           SET reading_in = %(generation)s, ceiling = %(ceiling)s, is_bounded = true, next_mark = NULL
         WHERE coalesce(c.reading_in, 0) < %(generation)s
        """,
        [memory.values(part=part, ceiling=ceiling) for part, ceiling in ceilings],
    )


def reach(conn: Connection, memory: Memory, reaches: list[Reach]) -> None:
    """Raise the marks that this run will leave if it succeeds."""
    furthest = {reach.part: reach for reach in reaches}  # Within a slice, they only rise.
    conn.cursor().executemany(
        f"""
        INSERT INTO sync_marks AS c (state, part, sync, parameters, label, is_time, reading_in, next_mark)
        VALUES (%(state)s, %(part)s, %(sync)s, %(parameters)s, %(label)s, %(is_time)s, %(generation)s, %(mark)s)
            ON CONFLICT (state, part) DO UPDATE
           SET label = %(label)s, reading_in = %(generation)s, is_bounded = c.is_bounded AND NOT {_NEW_READ},
               is_time = CASE WHEN excluded.next_mark IS NULL THEN c.is_time ELSE excluded.is_time END,
               next_mark = greatest(excluded.next_mark, CASE WHEN NOT {_NEW_READ} THEN c.next_mark END)
        """,
        [memory.values(part=r.part, label=r.label, is_time=r.is_time, mark=r.mark) for r in furthest.values()],
    )


def advance(conn: Connection, memory: Memory, lookback: timedelta, *, may_lower_floor: bool) -> None:
    """Make this run's marks the sync's own."""
    conn.execute(
        """
        UPDATE sync_marks
           SET mark = greatest(mark, next_mark), generation = reading_in, moved_at = now(), target = %(target)s,
               floor = greatest(CASE WHEN NOT %(may_lower)s THEN floor END, greatest(mark, next_mark) - %(lookback)s)
         WHERE state = %(state)s AND reading_in = %(generation)s
        """,
        memory.values(lookback=Decimal(str(lookback.total_seconds())), may_lower=may_lower_floor),
    )
    conn.execute("DELETE FROM sync_marks WHERE state = %(by_hand)s", memory.values())


def standings(conn: Connection, sync: str) -> list[Standing]:
    found = conn.cursor(row_factory=class_row(Standing)).execute(
        """
        SELECT state, part, parameters, label, is_time, mark, generation IS NULL AS is_by_hand, moved_at
          FROM sync_marks WHERE sync = %s AND moved_at IS NOT NULL ORDER BY parameters, label, moved_at DESC
        """,
        [sync],
    )
    return found.fetchall()


def set_by_hand(conn: Connection, sync: str, parameters: str, mark: Decimal, *, is_time: bool) -> None:
    forget(conn, sync, parameters)
    conn.execute(
        """
        INSERT INTO sync_marks (state, part, sync, parameters, is_time, mark, moved_at)
        VALUES (%s, 0, %s, %s, %s, %s, now())
        """,
        [state_by_hand(sync, parameters), sync, parameters, is_time, mark],
    )


def forget(conn: Connection, sync: str, parameters: str | None) -> None:
    """Forget a sync's marks, seen rows and bookmarks, under these parameters or, for None, under all."""
    _forget(conn, "coalesce(parameters = %(parameters)s, true)", {"sync": sync, "parameters": parameters})


def exist(conn: Connection, state: int, *, only_published: bool = False) -> bool:
    """Whether a run has left a mark. A failed one counts, unless `only_published`, if it got as far as any row."""
    query = """SELECT 1 FROM sync_marks WHERE state = %(state)s AND (generation IS NOT NULL OR NOT %(published)s
                  AND EXISTS (SELECT FROM sync_seen_rows WHERE state = %(state)s)) LIMIT 1"""
    return conn.execute(query, {"state": state, "published": only_published}).fetchone() is not None


def forget_state(conn: Connection, state: int) -> None:
    for table in _TABLES:
        conn.execute(f"DELETE FROM {table} WHERE state = %s", [state])


def forget_target(conn: Connection, memory: Memory) -> None:
    """Forget the marks of every parameter set whose rows went to this destination."""
    _forget(conn, "(state = %(state)s OR target = %(target)s)", memory.values())


def _forget(conn: Connection, condition: str, values: dict[str, Any]) -> None:
    states = f"SELECT state FROM sync_marks WHERE sync = %(sync)s AND {condition}"
    for table in _TABLES:
        conn.execute(f"DELETE FROM {table} WHERE state IN ({states})", values)


def bookmarks(conn: Connection, state: int, part: int) -> dict[str, str]:
    """What the source left for its next incremental run."""
    query = "SELECT name, value FROM sync_bookmarks WHERE state = %s AND part = %s AND generation = 0 ORDER BY name"
    return dict(conn.execute(query, [state, part]).fetchall())


def add_bookmarks(conn: Connection, memory: Memory, new: list[tuple[int, str, str | None]]) -> None:
    conn.cursor().executemany(
        f"INSERT INTO sync_bookmarks VALUES (%s, %s, %s, %s, %s, %s) {_OR_REPLACE}",
        [(memory.state, part, memory.generation, digest(name), name, value) for part, name, value in new],
    )


def make_bookmarks_final(conn: Connection, memory: Memory) -> None:
    conn.execute(
        f"""
        INSERT INTO sync_bookmarks SELECT state, part, 0, digest, name, value FROM sync_bookmarks
         WHERE state = %(state)s AND generation = %(generation)s {_OR_REPLACE}
        """,
        memory.values(),
    )
    conn.execute("DELETE FROM sync_bookmarks WHERE state = %s AND (generation <> 0 OR value IS NULL)", [memory.state])
