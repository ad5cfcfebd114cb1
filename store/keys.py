"""Key sets: the keys that a sync has delivered, with a hash of each one's last version."""

from collections.abc import Iterator
from typing import NamedTuple

from psycopg import Connection

from ..records.identity import LOWEST_KEYED, digest
from .journal import array_literal, identities_with
from .memory import Memory
from .planner import without

_IN_THE_KEY_SET = "k.owner = %(owner)s AND k.key_set = %(key_set)s"
_SPARSEST_RANGE = 5  # Up to this many numbers for each key, one scan of their range is quicker than a probe for each.
_KEYS_A_PAGE = 5000
_WORK_MEMORY = "64MB"


class Key(NamedTuple):
    identity: int
    record: str
    misses: int


class Census(NamedTuple):
    before: int  # Keys that were delivered before this run.
    now: int
    doomed: int


def differing(conn: Connection, memory: Memory, identities: list[int], contents: list[int]) -> set[int]:
    """The identities that come with something other than what was last delivered for them."""
    low, high = min(identities), max(identities)
    batch = "SELECT unnest(%(ids)s::bigint[]) AS id, unnest(%(contents)s::bigint[]) AS new_content"
    if high - low < _SPARSEST_RANGE * len(identities):
        query = f"""{batch} EXCEPT SELECT identity, content FROM sync_keys k
                                    WHERE {_IN_THE_KEY_SET} AND identity BETWEEN %(low)s AND %(high)s"""
    else:  # LIMIT keeps this to one probe of the index for each row, however stale the table's statistics are.
        query = f"""SELECT * FROM ({batch}) batch WHERE new_content IS DISTINCT FROM (
                        SELECT content FROM sync_keys k WHERE {_IN_THE_KEY_SET} AND identity = id LIMIT 1)"""
    values = memory.values(ids=array_literal(identities), contents=array_literal(contents), low=low, high=high)
    return {identity for identity, _ in conn.execute(query, values, prepare=False)}


def doubt(conn: Connection, memory: Memory, identities: list[int]) -> None:
    """Clear these keys' hashes, in every key set of their target, so that their next version is sent."""
    conn.execute(
        """
        UPDATE sync_keys SET content = NULL WHERE ctid = ANY(ARRAY(
            SELECT found.ctid FROM unnest(%(ids)s::bigint[]) AS id, LATERAL (
                SELECT ctid FROM sync_keys
                 WHERE owner = %(owner)s AND identity = id AND target = %(target)s AND content IS NOT NULL OFFSET 0
            ) found))
        """,
        memory.values(ids=array_literal(identities)),
    )


def doubt_all(conn: Connection, sync: str, *, target: int | None = None) -> None:
    query = """UPDATE sync_keys SET content = NULL
                WHERE owner = %s AND coalesce(target = %s::bigint, true) AND content IS NOT NULL"""
    conn.execute(query, [digest(sync), target])


def count(conn: Connection, sync: str) -> int:
    [(keys,)] = conn.execute("SELECT count(*) FROM sync_keys WHERE owner = %s", [digest(sync)])
    return int(keys)


def has(conn: Connection, sync: str, identity: int) -> bool:
    query = "SELECT 1 FROM sync_keys WHERE owner = %s AND identity = %s LIMIT 1"
    return conn.execute(query, [digest(sync), identity]).fetchone() is not None


def note_delivered(conn: Connection, memory: Memory, run_id: int, *, rows: range | None = None) -> None:
    """Add the keys that arrived, from the run's journal: those of one batch, given its positions, or all."""
    first, end = (rows.start, rows.stop) if rows else (0, 2**63 - 1)
    with without(conn, "nestloop") if rows is None else conn.transaction():
        conn.execute(
            f"""
            WITH sent AS (
                SELECT unnest(identities) AS identity, unnest(contents) AS content, unnest(records) AS record,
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


def note_misses(conn: Connection, memory: Memory, run_id: int) -> None:
    """Count a miss for each key that a whole read did not meet. Its hash is cleared, since it may be deleted."""
    present = f"EXISTS (SELECT FROM ({identities_with('sent', 'unchanged')}) met WHERE met.identity = k.identity)"
    values = memory.values(run=run_id)
    with without(conn, "nestloop"):
        conn.execute(f"SET LOCAL work_mem = '{_WORK_MEMORY}'")
        if conn.execute(f"SELECT 1 FROM sync_keys k WHERE {_IN_THE_KEY_SET} AND misses > 0 LIMIT 1", values).fetchone():
            conn.execute(
                f"UPDATE sync_keys k SET misses = 0 WHERE {_IN_THE_KEY_SET} AND misses > 0 AND {present}", values
            )
        conn.execute(
            f"""
            UPDATE sync_keys k SET misses = least(misses + 1, 2), missed_in = %(run)s, content = NULL
             WHERE {_IN_THE_KEY_SET} AND missed_in IS DISTINCT FROM %(run)s AND NOT {present}
            """,
            values,
        )


def census(conn: Connection, memory: Memory, run_id: int, *, misses: int) -> Census:
    [counts] = conn.execute(
        f"""
        SELECT count(*) FILTER (WHERE first_run < %(run)s), count(*), count(*) FILTER (WHERE misses >= %(misses)s)
          FROM sync_keys k WHERE {_IN_THE_KEY_SET}
        """,
        memory.values(run=run_id, misses=misses),
    )
    return Census(*counts)


def pages(conn: Connection, memory: Memory, *, misses: int = 0, size: int = _KEYS_A_PAGE) -> Iterator[list[Key]]:
    """Yield the keys that have been missed at least `misses` times, a page at a time."""
    query = f"""SELECT identity, record, misses FROM sync_keys k
                 WHERE {_IN_THE_KEY_SET} AND identity > %(after)s AND misses >= %(misses)s
                 ORDER BY identity LIMIT %(size)s"""
    after = -(2**63)
    while True:
        with without(conn, "sort"):
            page = [Key(*key) for key in conn.execute(query, memory.values(after=after, misses=misses, size=size))]
        if not page:
            return
        yield page
        after = page[-1].identity


def present_but_unsent(conn: Connection, memory: Memory, run_id: int, *, misses: int) -> Iterator[list[str]]:
    """The records of the keys that failed, were unchanged, or have not yet been missed often enough."""
    # Held past its transaction, which must not stay open while the destination takes each page.
    with conn.cursor("unsent_keys", withhold=True) as records:
        with without(conn, "nestloop"):
            records.execute(
                f"""
                SELECT record FROM sync_keys k
                 WHERE {_IN_THE_KEY_SET} AND misses < %(misses)s
                   AND NOT EXISTS (SELECT FROM ({identities_with("sent")}) sent WHERE sent.identity = k.identity)
                 UNION ALL SELECT record FROM sync_failed_records WHERE run_id = %(run)s AND identity >= {LOWEST_KEYED}
                """,
                memory.values(run=run_id, misses=misses),
            )
        while found := records.fetchmany(_KEYS_A_PAGE):
            yield [record for (record,) in found]


def remove(conn: Connection, memory: Memory, identities: list[int]) -> None:
    doubt(conn, memory, identities)
    query = f"DELETE FROM sync_keys k WHERE {_IN_THE_KEY_SET} AND identity = ANY(%(ids)s::bigint[])"
    conn.execute(query, memory.values(ids=array_literal(identities)))
