"""Dead letters: poison that is parked until someone corrects or discards it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from hashlib import blake2b
from typing import Any

from psycopg import Connection
from psycopg.rows import class_row

from ..records.identity import LOWEST_KEYED
from ..records.poison import Poison, PoisonReason
from ..records.rows import to_json
from . import journal
from .planner import without
from .runs import Run

# Every dead letter of the sync, or those that one run of it parked. The order leaves the planner only the primary
# key. Given EXISTS, it would read all the run's letters for each page, or for each letter.
CHOSEN = """sync = %(sync)s AND (%(of_run)s::bigint IS NULL OR (
    SELECT (run_id, letter_id) = (%(of_run)s, id) FROM sync_run_letters
     WHERE (run_id, letter_id) >= (%(of_run)s, id) ORDER BY run_id, letter_id LIMIT 1))"""


@dataclass(frozen=True, slots=True, kw_only=True)
class DeadLetter:
    id: int
    reason: PoisonReason
    description: str
    position: str  # JSON.
    destination: str
    body: bytes
    correction: bytes | None
    reading: bytes
    parked_at: datetime

    @property
    def current_body(self) -> bytes:
        return self.body if self.correction is None else self.correction


def park(conn: Connection, run: Run, poison: Sequence[Poison], destination: str) -> None:
    """Store poison, and link it to the run. The same input at the same position is stored only once.

    Each `rows_before` is a position in the run.
    """
    positions = [to_json(p.position) for p in poison]
    digests = [_digest(at, p.body) for at, p in zip(positions, poison, strict=True)]
    conn.execute(
        """
        WITH parked AS (
            INSERT INTO sync_dead_letters
                   (sync, scope, source_end, destination, digest, reason, description, position, body, reading)
            SELECT %s, %s, %s, %s, *
              FROM unnest(%b::bytea[], %b::text[], %b::text[], %b::text[], %b::bytea[], %b::bytea[])
                ON CONFLICT (sync, scope, digest) DO UPDATE
               SET reason = excluded.reason, description = excluded.description, reading = excluded.reading,
                   source_end = excluded.source_end
            RETURNING id, digest
        )
        INSERT INTO sync_run_letters (run_id, letter_id, next_position)
        SELECT %s, id, next
          FROM parked JOIN unnest(%b::bytea[], %s::bigint[]) WITH ORDINALITY AS met (digest, next, nth) USING (digest)
         ORDER BY nth ON CONFLICT DO NOTHING
        """,
        [
            *(run.sync, run.scope, run.source_end, destination, digests),
            *([p.reason for p in poison], [p.description for p in poison]),
            *(positions, [p.body for p in poison], [p.reading for p in poison]),
            *(run.id, digests, [p.rows_before for p in poison]),
        ],
    )


def _digest(position: str, body: bytes) -> bytes:
    return blake2b(f"{position}\n".encode() + body, digest_size=16).digest()


def remove_files(conn: Connection, run: Run, names: Sequence[str]) -> None:
    """Remove the letters that stand for these whole files."""
    digests = [_digest(to_json({"file": name}), b"") for name in names]
    query = "DELETE FROM sync_dead_letters WHERE sync = %s AND scope = %s AND digest = ANY(%b::bytea[])"
    conn.execute(query, [run.sync, run.scope, digests])


def unlink(conn: Connection, run_id: int) -> None:
    conn.execute("DELETE FROM sync_run_letters WHERE run_id = %s", [run_id])


def page(
    conn: Connection,
    sync: str,
    *,
    of_run: int | None,
    after: int,
    limit: int,
    max_bytes: int,
    sent_by: Run | None = None,
) -> list[DeadLetter]:
    """The letters whose ids follow `after`, or those of them that a run may send. A page of large ones is cut short."""
    has_the_ends = "scope = %(scope)s AND source_end IS NOT DISTINCT FROM %(source)s" if sent_by else "true"
    query = f"""
        SELECT *, id AS ordinal FROM sync_dead_letters
         WHERE {CHOSEN} AND id > %(after)s AND {has_the_ends} ORDER BY id LIMIT %(limit)s"""
    values = {"sync": sync, "of_run": of_run, "after": after, "limit": limit}
    if sent_by:
        values |= {"scope": sent_by.scope, "source": sent_by.source_end}
    with without(conn, "sort"):
        return _first_that_fit(conn, query, values, max_bytes)


def ids(conn: Connection, sync: str, *, of_run: int | None, after: int, limit: int) -> list[int]:
    query = f"SELECT id FROM sync_dead_letters WHERE {CHOSEN} AND id > %(after)s ORDER BY id LIMIT %(limit)s"
    with without(conn, "sort"):
        found = conn.execute(query, {"sync": sync, "of_run": of_run, "after": after, "limit": limit})
    return [id_ for (id_,) in found]


def ordinals_in_run(conn: Connection, run_id: int, *, after: int, limit: int) -> dict[int, int]:
    """A page of the run's letters, in the order that it met them: each one's ordinal, by its id."""
    query = "SELECT letter_id, place FROM sync_run_letters WHERE run_id = %s AND place > %s ORDER BY place LIMIT %s"
    with without(conn, "sort"):
        return dict(conn.execute(query, [run_id, after, limit]).fetchall())


def by_ids(conn: Connection, ids: list[int], *, max_bytes: int) -> list[DeadLetter]:
    """The letters with these ids, in that order. A list of large ones is cut short."""
    query = """
        SELECT l.*, ordinal FROM unnest(%(ids)s::bigint[]) WITH ORDINALITY AS asked (wanted, ordinal),
               LATERAL (SELECT * FROM sync_dead_letters WHERE id = wanted LIMIT 1) l"""
    return _first_that_fit(conn, query, {"ids": ids}, max_bytes)


def _first_that_fit(conn: Connection, letters: str, values: dict[str, Any], max_bytes: int) -> list[DeadLetter]:
    """The letters of a query, by its `ordinal`, until their bodies reach `max_bytes`. The first always fits."""
    query = f"""
        SELECT {", ".join(DeadLetter.__dataclass_fields__)}
          FROM (SELECT *, sum(length(body)) OVER (ORDER BY ordinal) - length(body) AS before FROM ({letters}) l) sized
         WHERE before < %(max_bytes)s ORDER BY ordinal"""
    cursor = conn.cursor(row_factory=class_row(DeadLetter))
    return cursor.execute(query, values | {"max_bytes": max_bytes}, binary=True).fetchall()


def later_reads(conn: Connection, retry: Run, letters: list[int], identities: list[int]) -> set[tuple[int, int]]:
    """Find the rows of letters whose keys were sent or deleted after the source last gave the letter.

    Each row is given by its letter's id and its identity. Returns pairs of a row's index and such a run's id.
    """
    asked = conn.execute(
        f"""
        SELECT nth - 1, identity, coalesce(met.run_id, 0), met.next_position
          FROM unnest(%s::bigint[], %s::bigint[]) WITH ORDINALITY AS a (letter, identity, nth)
          LEFT JOIN LATERAL (
                   SELECT run_id, next_position FROM sync_run_letters JOIN sync_runs r ON r.id = run_id
                    WHERE letter_id = letter AND r.kind = 'sync' ORDER BY run_id DESC LIMIT 1) met ON true
         WHERE identity >= {LOWEST_KEYED}
        """,
        [letters, identities],
        prepare=False,
    ).fetchall()
    if not asked:
        return set()
    [(run_ids,)] = conn.execute(
        """SELECT ARRAY(SELECT id FROM sync_runs WHERE sync = %s AND scope = %s AND id >= %s
                           AND kind <> 'retry' AND (phase = 'published' OR delivered > 0))""",
        [retry.sync, retry.scope, min(met_in for _, _, met_in, _ in asked)],
    )
    sendings = defaultdict(list)
    for sending in journal.sendings(conn, run_ids, [identity for _, identity, _, _ in asked]):
        sendings[sending.identity].append(sending)
    return {
        (index, it.run_id)
        for index, identity, met_in, following in asked
        for it in sendings[identity]
        if it.run_id > met_in
        or (it.run_id == met_in and it.fate == "sent" and following is not None and it.position >= following)
    }


def correct(conn: Connection, sync: str, letter_id: int, body: bytes, *, of_run: int | None) -> bool:
    """Store a corrected body beside the original. Returns False where there is no such letter."""
    # IS TRUE leaves the planner only the id to look up. It takes the sync's letters to be few, and would read them all.
    query = f"""UPDATE sync_dead_letters SET correction = nullif(%(body)b, body)
                 WHERE id = %(id)s AND ({CHOSEN}) IS TRUE"""
    return bool(conn.execute(query, {"sync": sync, "of_run": of_run, "id": letter_id, "body": body}).rowcount)


def mark_consumed(conn: Connection, run: Run, ids: list[int]) -> None:
    """Note that this run has staged these letters. `remove_consumed` deletes them once it has published."""
    conn.execute("UPDATE sync_dead_letters SET consumed_in = %s WHERE id = ANY(%s)", [run.generation, ids])


def remove_consumed(conn: Connection, run: Run) -> None:
    conn.execute("DELETE FROM sync_dead_letters WHERE sync = %s AND consumed_in = %s", [run.sync, run.generation])


def remove(conn: Connection, run: Run, ids: list[int]) -> None:
    """IS TRUE is as in `correct`."""
    conn.execute("DELETE FROM sync_dead_letters WHERE id = ANY(%s) AND (sync = %s) IS TRUE", [ids, run.sync])


def remove_superseded(conn: Connection, run: Run) -> None:
    """Delete the letters that this run, which replaced everything, did not meet again."""
    conn.execute(
        """
        DELETE FROM sync_dead_letters
         WHERE sync = %s AND scope = %s
           AND NOT EXISTS (SELECT FROM sync_run_letters WHERE run_id = %s AND letter_id = id)
        """,
        [run.sync, run.scope, run.id],
    )
