"""The rows that an incremental read will meet again. Each read notes all that it meets, and replaces the last."""

from collections import Counter
from decimal import Decimal
from typing import cast

import msgspec
from psycopg import Connection

from ..records.outcome import Seen
from .journal import array_literal
from .memory import Memory
from .planner import without


def any_since(conn: Connection, memory: Memory, part: int, generations: range) -> bool:
    query = """SELECT 1 FROM sync_seen_rows
                WHERE state = %s AND part = %s AND generation >= %s AND generation < %s LIMIT 1"""
    return conn.execute(query, [memory.state, part, generations.start, generations.stop]).fetchone() is not None


def latest(conn: Connection, memory: Memory, part: int, generations: range) -> Decimal | None:
    query = """SELECT max(cursor) FROM sync_seen_rows
                WHERE state = %s AND part = %s AND generation >= %s AND generation < %s"""
    [(cursor,)] = conn.execute(query, [memory.state, part, generations.start, generations.stop])
    return cast(Decimal | None, cursor)


def count_at_marks(conn: Connection, memory: Memory, *, only_published: bool) -> int:
    """How many rows with a value in their cursor field are remembered, and will be read again."""
    [(rows,)] = conn.execute(
        f"""
        SELECT count(DISTINCT fingerprint) FROM sync_seen_rows s JOIN sync_marks c USING (state, part)
         WHERE state = %(state)s AND {_delivered(only_published)} AND NOT is_as_read
           AND s.cursor >= coalesce(c.floor, s.cursor)
        """,
        memory.values(),
    )
    return int(rows)


def keep_unmet(conn: Connection, memory: Memory, *, only_published: bool) -> None:
    """Count the rows that earlier reads delivered as met by this one. Call this before its marks advance."""
    conn.execute(
        f"""
        INSERT INTO sync_seen_rows
        SELECT state, part, fingerprint, %(generation)s, identity, copies, cursor, is_as_read
          FROM sync_seen_rows s JOIN sync_marks c USING (state, part)
         WHERE state = %(state)s AND c.reading_in = %(generation)s AND {_delivered(only_published)}
            ON CONFLICT DO NOTHING
        """,
        memory.values(),
    )


def _delivered(only_published: bool) -> str:
    """SQL for whether the seen row `s` has arrived, as all have that a failed run sent to a direct destination."""
    return "s.generation = c.generation" if only_published else "s.generation >= coalesce(c.generation, 0)"


def copies_left(
    conn: Connection, memory: Memory, part: int, generations: range, fingerprints: list[int]
) -> dict[int, tuple[int, int]]:
    """For each fingerprint that those generations saw: how many copies they saw, and how many this one has."""
    found = conn.execute(
        """
        SELECT wanted, known, met FROM unnest(%(fingerprints)s::bigint[]) AS wanted, LATERAL (
            SELECT max(copies) FILTER (WHERE generation >= %(first)s AND generation < %(end)s) AS known,
                   coalesce(max(copies) FILTER (WHERE generation = %(generation)s), 0) AS met
              FROM sync_seen_rows WHERE state = %(state)s AND part = %(part)s AND fingerprint = wanted) counts
         WHERE known IS NOT NULL
        """,
        memory.values(
            part=part, fingerprints=array_literal(fingerprints), first=generations.start, end=generations.stop
        ),
    )
    return {fingerprint: (known, met) for fingerprint, known, met in found}


def add(conn: Connection, memory: Memory, seen: list[Seen]) -> None:
    if seen:
        conn.execute(
            """
            INSERT INTO sync_seen_rows AS s
            SELECT %(state)s, (r -> 0 -> 0)::bigint, (r -> 0 -> 1)::bigint, %(generation)s, (r -> 0 -> 2)::bigint,
                   (r -> 1)::integer, (r -> 0 ->> 3)::numeric, (r -> 0 -> 4)::boolean
              FROM jsonb_array_elements(%(rows)s::jsonb) r
                ON CONFLICT (state, part, fingerprint, generation) DO UPDATE SET copies = s.copies + excluded.copies
            """,
            memory.values(rows=msgspec.json.encode(list(Counter(seen).items())).decode()),
        )


def forget_versions(conn: Connection, memory: Memory, identities: list[int]) -> None:
    """Forget the seen versions of these keys, since others are about to be sent in a run that may fail."""
    conn.execute(
        """
        DELETE FROM sync_seen_rows WHERE ctid = ANY(ARRAY(
            SELECT found.ctid FROM unnest(%(ids)s::bigint[]) AS id, LATERAL (
                SELECT ctid FROM sync_seen_rows WHERE state = %(state)s AND identity = id AND identity <> 0 OFFSET 0
            ) found))
        """,
        memory.values(ids=array_literal(identities)),
    )


def prune(conn: Connection, memory: Memory, scope: str) -> None:
    """Drop the rows that the next read will not meet, or must send again because they are owed and were not kept."""
    with without(conn, "nestloop"):
        conn.execute(
            """
            DELETE FROM sync_seen_rows s USING sync_marks c
             WHERE s.state = %(state)s AND (c.state, c.part) = (s.state, s.part) AND c.generation = %(generation)s
               AND (s.generation <> c.generation OR s.cursor < c.floor OR s.identity IN (
                       SELECT identity FROM sync_owed_rows
                        WHERE sync = %(sync)s AND scope = %(scope)s AND source_row IS NULL AND identity <> 0))
            """,
            memory.values(scope=scope),
        )
