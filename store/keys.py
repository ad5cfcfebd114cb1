"""Key sets: the keys that a sync has delivered, with a hash of each one's last version."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import msgspec
from psycopg import Connection

from ..records.identity import LOWEST_KEYED, digest, identity, key_of, key_row
from ..records.outcome import Rehashed
from ..records.rows import to_json
from .database import in_pages
from .journal import RECORDS, array_literal, identities_with, lie_apart
from .memory import Memory
from .planner import probed, without

IN_THE_KEY_SET = "k.owner = %(owner)s AND k.key_set = %(key_set)s"
_IS_MISSED = "k.missed_in IS NOT DISTINCT FROM %(generation)s"
_SPARSEST_RANGE = 5  # Up to this many numbers for each key, one scan of their range is quicker than a probe for each.
_KEYS_A_PAGE = 5000
_WORK_MEMORY = "64MB"
_MOST_LISTED = 100_000
_KEPT = identities_with("sent", "unchanged")
# The run's entries, with ranges that together hold every identity.
_RANGES = f"""
    SELECT identities, coalesce(lag(upper(span)) OVER rising, {-(2**63)}) AS low,
           CASE WHEN lead(span) OVER rising IS NULL THEN {2**63 - 1} ELSE upper(span) - 1 END AS high
      FROM sync_journal WHERE run_id = %(run)s AND fate = 'sent' WINDOW rising AS (ORDER BY span)"""


class Key(NamedTuple):
    identity: int
    record: str


class Census(NamedTuple):
    before: int  # Keys that were delivered before this run.
    now: int
    doomed: int


class Difference(NamedTuple):
    """How a key set differs from the keys that a run's read kept, as conditions on the `identity` of a row `k`."""

    is_unkept: str = f"NOT EXISTS (SELECT FROM ({_KEPT}) kept WHERE kept.identity = k.identity)"
    is_new: str = """NOT EXISTS (SELECT FROM sync_keys
                                  WHERE owner = %(owner)s AND key_set = %(key_set)s AND identity = k.identity)"""
    is_listed: bool = False  # Then an index finds those keys.


@contextmanager
def _joining_whole_sets(conn: Connection) -> Iterator[None]:
    with without(conn, "nestloop"):
        conn.execute(f"SET LOCAL work_mem = '{_WORK_MEMORY}'")
        yield


def difference(conn: Connection, memory: Memory, run_id: int) -> Difference:
    """Compare the two once. Where few keys differ the conditions list them, so that no statement compares again."""
    held = f"SELECT identity FROM sync_keys k WHERE {IN_THE_KEY_SET}"
    pairs = f"SELECT * FROM ({held}) k (held) FULL JOIN ({_KEPT}) read (kept) ON kept = held"
    if lie_apart(conn, run_id, "sent", "unchanged"):
        # Each entry then answers for a range of the key set, and most equal theirs, which is far quicker to see.
        held += " AND identity >= low AND identity <= high"
        pairs = f"""
            SELECT held, kept FROM ({_RANGES}) entry, LATERAL (
                SELECT * FROM ({held}) k (held) FULL JOIN unnest(identities) kept ON kept = held
                 WHERE identities <> ARRAY({held} ORDER BY identity LIMIT cardinality(identities) + 1) OFFSET 0) pair"""
    with _joining_whole_sets(conn):
        [(found, *lists)] = conn.execute(
            f"""
            SELECT count(*), (array_agg(held) FILTER (WHERE kept IS NULL))::text,
                   (array_agg(kept) FILTER (WHERE held IS NULL))::text
              FROM (SELECT * FROM ({pairs}) pairs WHERE held IS NULL OR kept IS NULL LIMIT {_MOST_LISTED}) differing
            """,
            memory.values(run=run_id),
        )
    if found == _MOST_LISTED:
        return Difference()
    is_unkept, is_new = (f"k.identity = ANY('{listed}'::bigint[])" if listed else "false" for listed in lists)
    return Difference(is_unkept, is_new, is_listed=True)


def differing(conn: Connection, memory: Memory, identities: list[int], contents: list[int]) -> set[int]:
    """The identities that come with something other than what was last delivered for them."""
    low, high = min(identities), max(identities)
    batch = "SELECT unnest(%(ids)s::bigint[]) AS id, unnest(%(contents)s::bigint[]) AS new_content"
    if high - low < _SPARSEST_RANGE * len(identities):
        query = f"""{batch} EXCEPT SELECT identity, content FROM sync_keys k
                                    WHERE {IN_THE_KEY_SET} AND identity BETWEEN %(low)s AND %(high)s"""
    else:  # LIMIT keeps this to one probe of the index for each row, however stale the table's statistics are.
        query = f"""SELECT * FROM ({batch}) batch WHERE new_content IS DISTINCT FROM (
                        SELECT content FROM sync_keys k WHERE {IN_THE_KEY_SET} AND identity = id LIMIT 1)"""
    values = memory.values(ids=array_literal(identities), contents=array_literal(contents), low=low, high=high)
    return {identity for identity, _ in conn.execute(query, values, prepare=False)}


def doubt(conn: Connection, memory: Memory, identities: list[int]) -> None:
    """Clear these keys' hashes, in every key set of their target, so that their next version is sent."""
    found = probed("sync_keys", "owner = %(owner)s AND identity = id AND target = %(target)s AND content IS NOT NULL")
    query = f"UPDATE sync_keys SET content = NULL WHERE ctid = ANY(ARRAY({found}))"
    conn.execute(query, memory.values(ids=array_literal(identities)))


def allow_hashes(conn: Connection, memory: Memory) -> None:
    """Call this in any transaction that gives a key a hash."""
    conn.execute("INSERT INTO sync_hashed_owners VALUES (%(owner)s) ON CONFLICT DO NOTHING", memory.values())


def give_up_hashes(conn: Connection, sync: str) -> None:
    """Clear all the sync's hashes. That is quick where it has none, however many keys it has."""
    if conn.execute("DELETE FROM sync_hashed_owners WHERE owner = %s", [digest(sync)]).rowcount:
        doubt_all(conn, sync)


def doubt_all(conn: Connection, sync: str, *, target: int | None = None, key_sets: list[int] | None = None) -> None:
    query = """UPDATE sync_keys SET content = NULL WHERE owner = %s AND content IS NOT NULL
                  AND coalesce(target = %s::bigint, true) AND coalesce(key_set = ANY(%s::bigint[]), true)"""
    conn.execute(query, [digest(sync), target, key_sets])


def rehash(conn: Connection, memory: Memory, rehashed: list[Rehashed]) -> None:
    latest = {(each.key_set, each.identity): each for each in rehashed}
    allow_hashes(conn, memory)
    conn.execute(
        """
        INSERT INTO sync_keys (owner, target, first_run, key_set, identity, content, record)
        SELECT %(owner)s, %(target)s, 0, (r -> 0)::bigint, (r -> 1)::bigint, (r -> 2)::bigint, r ->> 3
          FROM jsonb_array_elements(%(rows)s::jsonb) r
            ON CONFLICT (owner, identity, key_set) DO UPDATE SET content = excluded.content
        """,
        memory.values(rows=msgspec.json.encode(list(latest.values())).decode()),
    )


def exist(conn: Connection, sync: str, key_sets: list[int], *, with_hashes: bool = False) -> bool:
    query = """SELECT 1 FROM sync_keys
                WHERE owner = %s AND key_set = ANY(%s::bigint[]) AND (content IS NOT NULL OR NOT %s)
                ORDER BY identity LIMIT 1"""
    return conn.execute(query, [digest(sync), key_sets, with_hashes], prepare=False).fetchone() is not None


def remove_sets(conn: Connection, sync: str, key_sets: list[int]) -> None:
    conn.execute("DELETE FROM sync_keys WHERE owner = %s AND key_set = ANY(%s::bigint[])", [digest(sync), key_sets])


def count_waiting(conn: Connection, memory: Memory, rivals: list[int]) -> int:
    """How many keys were delivered only under other credentials, whose key sets are `rivals`. Marks the others."""
    theirs = "r.owner = %(owner)s AND r.key_set = ANY(%(rivals)s::bigint[]) AND NOT r.is_superseded"
    values = memory.values(rivals=rivals)
    with without(conn, "nestloop"):
        conn.execute(f"UPDATE sync_keys k SET is_superseded = false WHERE {IN_THE_KEY_SET} AND is_superseded", values)
        conn.execute(
            f"""UPDATE sync_keys r SET is_superseded = true FROM sync_keys k
                 WHERE {theirs} AND {IN_THE_KEY_SET} AND k.identity = r.identity""",
            values,
        )
    [(waiting,)] = conn.execute(f"SELECT count(DISTINCT identity) FROM sync_keys r WHERE {theirs}", values)
    return int(waiting)


def set_unconfirmed(conn: Connection, memory: Memory, to: bool) -> None:
    """Say whether the keys may have come from another account of the source."""
    query = f"UPDATE sync_keys k SET is_unconfirmed = %(to)s WHERE {IN_THE_KEY_SET} AND is_unconfirmed <> %(to)s"
    conn.execute(query, memory.values(to=to))


def confirm_kept(conn: Connection, memory: Memory, run_id: int) -> int:
    """Confirm the keys that the run's read kept, and return how many are still unconfirmed."""
    unconfirmed = f"{IN_THE_KEY_SET} AND is_unconfirmed"
    [(before,)] = conn.execute(f"SELECT count(*) FROM sync_keys k WHERE {unconfirmed}", memory.values())
    if not before:
        return 0
    with without(conn, "nestloop"):
        query = f"UPDATE sync_keys k SET is_unconfirmed = false WHERE {unconfirmed} AND identity IN ({_KEPT})"
        return int(before - conn.execute(query, memory.values(run=run_id)).rowcount)


def remove_unconfirmed(conn: Connection, memory: Memory) -> None:
    conn.execute(f"DELETE FROM sync_keys k WHERE {IN_THE_KEY_SET} AND is_unconfirmed", memory.values())


def take_over(conn: Connection, memory: Memory, key_set: int) -> None:
    """Add another key set's waiting keys to this one, with no hashes."""
    conn.execute(
        """
        INSERT INTO sync_keys (owner, identity, key_set, target, first_run, record)
        SELECT owner, identity, %(key_set)s, %(target)s, first_run, record FROM sync_keys
         WHERE owner = %(owner)s AND key_set = %(other)s AND NOT is_superseded ON CONFLICT DO NOTHING
        """,
        memory.values(other=key_set),
    )


def narrow(conn: Connection, memory: Memory, key_set: int, before: Sequence[str], now: Sequence[str]) -> None:
    """Add another key set's keys to this one, with no hashes. Their fields are `before`, which has all of `now`."""
    for page in pages(conn, replace(memory, key_set=key_set, generation=0)):
        rows = ((key.identity, key_row(key.record, before)) for key in page)
        moves = [(old, identity(row, now), to_json(key_of(row, now))) for old, row in rows]
        conn.execute(
            """
            INSERT INTO sync_keys (owner, identity, key_set, target, first_run, is_unconfirmed, record)
            SELECT owner, (r -> 1)::bigint, %(key_set)s, %(target)s, first_run, is_unconfirmed, r ->> 2
              FROM jsonb_array_elements(%(rows)s::jsonb) r, LATERAL (
                       SELECT * FROM sync_keys
                        WHERE owner = %(owner)s AND identity = (r -> 0)::bigint AND key_set = %(other)s LIMIT 1) old
                ON CONFLICT DO NOTHING
            """,
            memory.values(other=key_set, rows=msgspec.json.encode(moves).decode()),
        )


def remove_superseded(conn: Connection, memory: Memory) -> bool:
    """Returns whether the key set still has keys."""
    conn.execute(f"DELETE FROM sync_keys k WHERE {IN_THE_KEY_SET} AND is_superseded", memory.values())
    return exist(conn, memory.sync, [memory.key_set])


def count(conn: Connection, sync: str) -> int:
    [(keys,)] = conn.execute("SELECT count(*) FROM sync_keys WHERE owner = %s", [digest(sync)])
    return int(keys)


def has(conn: Connection, sync: str, identity: int) -> bool:
    query = "SELECT 1 FROM sync_keys WHERE owner = %s AND identity = %s LIMIT 1"
    return conn.execute(query, [digest(sync), identity]).fetchone() is not None


def add_ahead(conn: Connection, memory: Memory, run_id: int, identities: list[int], records: list[str]) -> list[int]:
    """Add keys that are about to be sent, with no hash, and return those that are new."""
    added = conn.execute(
        f"""
        INSERT INTO sync_keys (owner, identity, key_set, target, first_run, record)
        SELECT %(owner)s, identity, %(key_set)s, %(target)s, %(run)s, record
          FROM ROWS FROM (unnest(%(ids)s::bigint[]), json_array_elements_text(%(records)s::json))
               AS batch (identity, record)
         WHERE identity >= {LOWEST_KEYED} ON CONFLICT DO NOTHING RETURNING identity
        """,
        memory.values(run=run_id, ids=array_literal(identities), records=to_json(records)),
    )
    return [identity for (identity,) in added]


def add_delivered(conn: Connection, memory: Memory, run_id: int, difference: Difference) -> None:
    """`note_delivered` for a whole run that keeps no hashes. Most of its keys are there already, and are not sorted."""
    with _joining_whole_sets(conn):
        conn.execute(
            f"""
            INSERT INTO sync_keys (owner, identity, key_set, target, first_run, record)
            SELECT %(owner)s, identity, %(key_set)s, %(target)s, %(run)s, coalesce(record, identity::text)
              FROM (SELECT unnest(identities) AS identity, unnest(records) AS record,
                           generate_series(position, position + cardinality(identities) - 1) AS position
                      FROM sync_journal WHERE run_id = %(run)s AND fate = 'sent') k
             WHERE identity >= {LOWEST_KEYED} AND {difference.is_new}
               AND NOT EXISTS (SELECT FROM sync_failed_records f WHERE run_id = %(run)s AND f.position = k.position)
             ORDER BY identity ON CONFLICT DO NOTHING
            """,
            memory.values(run=run_id),
        )


def note_delivered(conn: Connection, memory: Memory, run_id: int, *, rows: range | None = None) -> None:
    """Add the keys that arrived, from the run's journal: those of one batch, given its positions, or all."""
    first, end = (rows.start, rows.stop) if rows else (0, 2**63 - 1)
    allow_hashes(conn, memory)
    with without(conn, "nestloop") if rows is None else conn.transaction():
        conn.execute(
            f"""
            WITH sent AS (
                SELECT unnest(identities) AS identity, unnest(contents) AS content, unnest({RECORDS}) AS record,
                       generate_series(position, position + cardinality(identities) - 1) AS position
                  FROM sync_journal
                 WHERE run_id = %(run)s AND fate = 'sent' AND position >= %(first)s AND position < %(end)s
            ), failed AS MATERIALIZED (
                SELECT position FROM sync_failed_records
                 WHERE run_id = %(run)s AND position >= %(first)s AND position < %(end)s
            ), judged AS (SELECT *, position IN (TABLE failed) AS has_failed FROM sent)
            INSERT INTO sync_keys AS k (owner, identity, key_set, target, first_run, content, record)
            SELECT DISTINCT ON (identity) %(owner)s, identity, %(key_set)s, %(target)s, %(run)s,
                   CASE WHEN NOT has_failed THEN content END, record
              FROM (SELECT *, bool_and(has_failed) OVER (PARTITION BY identity) AS never_arrived FROM judged) versions
             WHERE NOT never_arrived AND identity >= {LOWEST_KEYED} ORDER BY identity, position DESC
                ON CONFLICT (owner, identity, key_set) DO UPDATE SET content = excluded.content
             WHERE k.content IS DISTINCT FROM excluded.content
            """,
            memory.values(run=run_id, first=first, end=end),
        )


def note_misses(conn: Connection, memory: Memory, run_id: int, difference: Difference) -> None:
    """Mark each confirmed key that the run did not keep, to be deleted.

    Its hash is cleared, in case the run stops halfway.
    """
    with _joining_whole_sets(conn):
        conn.execute(
            f"""
            UPDATE sync_keys k SET missed_in = %(generation)s, content = NULL
             WHERE {IN_THE_KEY_SET} AND NOT is_unconfirmed AND {difference.is_unkept}
            """,
            memory.values(run=run_id),
        )


def note_deletes(conn: Connection, memory: Memory, run_id: int) -> None:
    """As `note_misses`, for the keys that the run's changes delete."""
    conn.execute(
        f"""
        UPDATE sync_keys k SET missed_in = %(generation)s, content = NULL
         WHERE {IN_THE_KEY_SET} AND identity IN ({identities_with("deleted")} EXCEPT {identities_with("sent")})
        """,
        memory.values(run=run_id),
    )


def census(conn: Connection, memory: Memory, run_id: int) -> Census:
    [counts] = conn.execute(
        f"""
        SELECT count(*) FILTER (WHERE first_run < %(run)s), count(*), count(*) FILTER (WHERE {_IS_MISSED})
          FROM sync_keys k WHERE {IN_THE_KEY_SET}
        """,
        memory.values(run=run_id),
    )
    return Census(*counts)


def pages(
    conn: Connection, memory: Memory, *, are_missed: bool = False, size: int = _KEYS_A_PAGE, among: str = "true"
) -> Iterator[list[Key]]:
    """Yield the keys that this run has marked as missed, or else all the others, a page at a time."""
    query = f"""SELECT identity, record FROM sync_keys k
                 WHERE {IN_THE_KEY_SET} AND identity > %(after)s AND ({_IS_MISSED}) = %(missed)s AND {among}
                 ORDER BY identity LIMIT %(size)s"""
    after = -(2**63)
    while True:
        with without(conn, "sort"):
            page = [Key(*key) for key in conn.execute(query, memory.values(after=after, missed=are_missed, size=size))]
        if not page:
            return
        yield page
        after = page[-1].identity


def present_but_unsent(conn: Connection, memory: Memory, run_id: int, difference: Difference) -> Iterator[list[str]]:
    """The records of the keys that failed, were unchanged, or are unconfirmed."""
    staying = f"SELECT record FROM sync_keys k WHERE {IN_THE_KEY_SET} AND NOT ({_IS_MISSED})"
    query = f"""
        {staying} AND {difference.is_unkept}
         UNION ALL {staying} AND identity IN ({identities_with("unchanged")})
               AND NOT EXISTS (SELECT FROM ({identities_with("sent")}) sent WHERE sent.identity = k.identity)
         UNION ALL SELECT record FROM sync_failed_records WHERE run_id = %(run)s AND identity >= {LOWEST_KEYED}"""
    for found in in_pages(conn, query, memory.values(run=run_id)):
        yield [record for (record,) in found]


def remove(conn: Connection, memory: Memory, identities: list[int]) -> None:
    doubt(conn, memory, identities)
    found = probed("sync_keys k", f"{IN_THE_KEY_SET} AND identity = id")
    conn.execute(
        f"DELETE FROM sync_keys WHERE ctid = ANY(ARRAY({found}))", memory.values(ids=array_literal(identities))
    )


def delete_has_worked(conn: Connection, address: int) -> bool:
    return conn.execute("SELECT 1 FROM sync_delete_addresses WHERE address = %s", [address]).fetchone() is not None


def note_delete_worked(conn: Connection, address: int) -> None:
    conn.execute("INSERT INTO sync_delete_addresses VALUES (%s) ON CONFLICT DO NOTHING", [address])
