"""A run's journal: the pages and cursors that it has seen, and its rows' identities by what became of them."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from psycopg import Connection

from ..records.identity import LOWEST_KEYED, is_hashed
from ..records.outcome import Outcome
from .database import in_pages
from .planner import without
from .runs import Run, in_play

Fate = Literal["read", "sent", "unchanged", "filtered", "deleted"]

RUNS_TRACED = 100
# The keys of an entry's rows. Whole numbers are their own identities, so those are not stored twice.
RECORDS = "coalesce(records, identities::text[])"
_FEW_TO_OPEN = 2  # A page of sorted keys meets no more entries than these.
_SHARE_INDEXED_AT_ONCE = 0.05  # Indexing this share of the entries takes about as long as opening all of them.


class Sending(NamedTuple):
    identity: int
    run_id: int
    fate: Fate
    position: int  # The last in its batch.


def array_literal(numbers: list[int]) -> str:
    """A Postgres array as text. Many times faster than psycopg's own list adapter."""
    return "{" + msgspec.json.encode(numbers)[1:-1].decode() + "}"


def identities_with(*fates: Fate) -> str:
    """A query for the identities with these fates in the run `%(run)s`."""
    listed = ", ".join(f"'{fate}'" for fate in fates)
    return f"SELECT unnest(identities) AS identity FROM sync_journal WHERE run_id = %(run)s AND fate IN ({listed})"


def add(conn: Connection, run: Run, outcome: Outcome, *, with_identities: bool) -> None:
    progress, findings = outcome.progress, outcome.progress.findings
    identities = progress.identities if with_identities else []
    if progress.fingerprints or identities:
        contents = array_literal(findings.contents) if findings and findings.contents else None
        listed, records = array_literal(identities), findings.records if findings else []
        if "{" + ",".join(records) + "}" == listed:
            records = []
        conn.execute(
            """
            INSERT INTO sync_journal VALUES (%s, %s, %s::bigint[], %s::bigint[], 'sent', %s::bigint[],
                                           nullif(ARRAY(SELECT json_array_elements_text(%s::json)), '{}'),
                                           %s::int8range, %s)
            """,
            [
                run.id,
                outcome.position,
                array_literal(progress.fingerprints),
                listed,
                contents,
                msgspec.json.encode(records).decode(),
                _span(identities),
                run.reads_owed,
            ],
        )
    if findings:
        note(conn, run.id, "read", findings.read)
    if findings and findings.deleted:
        conn.execute(
            """INSERT INTO sync_journal VALUES (%s, 0, '{}', %s::bigint[], 'deleted', NULL,
                                              ARRAY(SELECT json_array_elements_text(%s::json)))""",
            [run.id, array_literal(findings.deleted), msgspec.json.encode(findings.deleted_records).decode()],
        )
    if findings and (run.snapshot.key or run.kind.sends_owed):
        note(conn, run.id, "unchanged", findings.unchanged)
        note(conn, run.id, "filtered", findings.filtered)


def _span(identities: list[int]) -> str | None:
    """The range of a batch's identities, where they are distinct whole numbers."""
    if not identities:
        return "empty"
    # Hashed keys lie all over, so their spans would prove nothing.
    if is_hashed(identities[0]) or len(set(identities)) < len(identities):
        return None
    ordered = sorted(identities)  # They mostly are, and then this is quicker than finding either end.
    return None if is_hashed(ordered[-1]) else f"[{ordered[0]},{ordered[-1]}]"


def note(conn: Connection, run_id: int, fate: Fate, identities: list[int]) -> None:
    if identities:
        query = "INSERT INTO sync_journal VALUES (%s, 0, '{}', %s::bigint[], %s, NULL, NULL, %s::int8range)"
        conn.execute(query, [run_id, array_literal(identities), fate, _span(identities) if fate == "read" else None])


def deleted_records(conn: Connection, run_id: int) -> Iterator[list[str]]:
    """The keys that the run's changes delete, a page at a time."""
    query = "SELECT unnest(records) FROM sync_journal WHERE run_id = %(run)s AND fate = 'deleted'"
    for found in in_pages(conn, query, {"run": run_id}):
        yield [record for (record,) in found]


def count_deletes(conn: Connection, run_id: int) -> int:
    query = "SELECT coalesce(sum(cardinality(identities)), 0) FROM sync_journal WHERE run_id = %s AND fate = 'deleted'"
    [(keys,)] = conn.execute(query, [run_id])
    return int(keys)


def fingerprints(conn: Connection, run_id: int, *, limit: int) -> list[int]:
    """The fingerprints of the pages and cursors that the run has committed, up to `limit` of them."""
    query = """SELECT ARRAY(SELECT unnest(fingerprints) FROM sync_journal
                             WHERE run_id = %s AND fate = 'sent' LIMIT %s)"""
    [(found,)] = conn.execute(query, [run_id, limit])
    return list(found)


def has_fingerprint(conn: Connection, run_id: int, fingerprint: int) -> bool:
    # OFFSET keeps the planner to the index of fingerprints. It cannot know that one run holds most of the table.
    query = """SELECT 1 FROM (SELECT run_id FROM sync_journal
                               WHERE fingerprints <> '{}' AND fingerprints @> ARRAY[%s::bigint] OFFSET 0) holders
                WHERE run_id = %s"""
    with without(conn, "seqscan"):
        return conn.execute(query, [fingerprint, run_id]).fetchone() is not None


def have_read(conn: Connection, run_id: int, fates: Sequence[Fate], identities: Sequence[int]) -> set[int]:
    """Those of these identities that the run has met."""
    entries, values = "run_id = %(run)s AND fate = ANY(%(fates)s)", {"run": run_id, "fates": list(fates)}
    return {identity for (identity,) in _look_up(conn, identities, entries, values, "identity")}


def sendings(conn: Connection, run_ids: list[int], identities: Sequence[int]) -> list[Sending]:
    """Where these runs sent or deleted these identities on their source's word, and not as owed rows."""
    entries = "run_id = ANY(%(runs)s::bigint[]) AND fate IN ('sent', 'deleted') AND NOT is_resent"
    columns = """identity, run_id, fate,
                 position + (SELECT max(nth) FROM unnest(array_positions(identities, identity)) AS nth) - 1"""
    return list(map(Sending._make, _look_up(conn, identities, entries, {"runs": run_ids}, columns)))


def _look_up(
    conn: Connection, identities: Sequence[int], entries: str, values: dict[str, Any], columns: str
) -> list[tuple[Any, ...]]:
    """The `columns` of each `identity` with each of the `entries` that holds it.

    Where the source sorts by its key, spans leave few entries to open. Otherwise each call would open them all, so it
    first moves some into an index. That costs far more than opening them once, and most runs never ask.
    """
    to_open = f"{entries} AND NOT is_indexed AND coalesce(span && int8range(%(low)s::bigint, %(high)s::bigint), true)"
    values = values | {
        "ids": array_literal(list(set(identities))),
        "low": min(identities),
        "high": min(max(identities) + 1, 2**63 - 1),
    }
    with without(conn, "seqscan"):
        # The caller has not locked the run, so it must never wait for a transaction that has.
        conn.execute(
            f"""
            UPDATE sync_journal SET is_indexed = true WHERE ctid = ANY(ARRAY(
                SELECT ctid FROM sync_journal WHERE {to_open}
                 LIMIT (SELECT ceil(greatest(0, count(*) - {_FEW_TO_OPEN}) * {_SHARE_INDEXED_AT_ONCE})
                          FROM sync_journal WHERE {to_open})
                   FOR UPDATE SKIP LOCKED))
            """,
            values,
        )
        # OFFSET keeps the planner to one probe of the index for each identity.
        return conn.execute(
            f"""
            SELECT {columns} FROM (
                SELECT * FROM (SELECT unnest(identities) AS identity, run_id, fate, position, identities
                                 FROM sync_journal WHERE {to_open}) opened
                 WHERE identity = ANY(%(ids)s::bigint[])
                 UNION ALL
                SELECT identity, run_id, fate, position, identities
                  FROM unnest(%(ids)s::bigint[]) AS identity, LATERAL (
                      SELECT * FROM sync_journal WHERE is_indexed AND identities @> ARRAY[identity] OFFSET 0) indexed
                 WHERE {entries}) holders
            """,
            values,
            prepare=False,  # Only an array that is known when the query is planned is searched by hash.
        ).fetchall()


def lie_apart(conn: Connection, run_id: int, *fates: Fate) -> bool:
    """Whether there are such entries, each with a span that no other touches, as when the source sorts by its key."""
    [(found,)] = conn.execute(
        """
        SELECT bool_and(span IS NOT NULL AND NOT span && before)
          FROM (SELECT span, lag(span, 1, 'empty') OVER (ORDER BY span) AS before
                  FROM sync_journal WHERE run_id = %s AND fate = ANY(%s)) batches
        """,
        [run_id, list(fates)],
    )
    return bool(found)


def repeated_keys(conn: Connection, run_id: int, fate: Fate) -> int:
    """How many rows had a key that an earlier row had."""
    if lie_apart(conn, run_id, fate):
        return 0
    [(repeats,)] = conn.execute(
        f"SELECT count(*) - count(DISTINCT identity) FROM ({identities_with(fate)}) seen WHERE identity >= %(lowest)s",
        {"run": run_id, "lowest": LOWEST_KEYED},
    )
    return int(repeats)


def last_fates(conn: Connection, sync: str, identity: int, limit: int) -> list[tuple[int, Fate]]:
    """The latest runs that met a key, and what they did with it."""
    return conn.execute(
        """
        SELECT DISTINCT ON (run_id) run_id, fate FROM sync_journal
         WHERE run_id IN (SELECT id FROM sync_runs WHERE sync = %s ORDER BY id DESC LIMIT %s)
           AND fate <> 'read' AND %s = ANY(identities)
         ORDER BY run_id DESC, fate IN ('sent', 'deleted') DESC LIMIT %s
        """,
        [sync, RUNS_TRACED, identity, limit],
    ).fetchall()


def keep_for_tracing(conn: Connection, run: Run) -> None:
    """After a success, drop the entries that `rowcall trace` no longer needs.

    A run that can be resumed keeps all of its own. While an upsert has dead letters, the keys that it sent do not age.
    """
    sync = run.snapshot
    reads_all = run.kind.reads_source and not (sync.incremental or run.reads_inbox)
    outdated = ["unchanged", *["filtered"] * reads_all, *["sent"] * (reads_all and not sync.changes_only)]
    others = [] if run.kind.reads_source else in_play(conn, run.sync)  # Else it is itself the newest that reads.
    stopped = [other.id for other in others if other.error_code and other.kind.reads_source]
    values = {"sync": run.sync, "run": run.id, "stopped": stopped, "upserts": sync.mode.upserts}
    conn.execute(
        """
        DELETE FROM sync_journal
         USING (SELECT id, row_number() OVER (ORDER BY id DESC) AS age
                  FROM (SELECT id FROM sync_runs WHERE sync = %(sync)s ORDER BY id DESC LIMIT 10 * %(traced)s) recent) r
         WHERE run_id = r.id AND r.id <> ALL(%(stopped)s::bigint[])
           AND (fate = 'read' OR NOT %(keyed)s OR (r.id <> %(run)s AND fate = ANY(%(outdated)s))
                OR age > %(traced)s AND NOT (
                       %(upserts)s AND fate = 'sent' AND EXISTS (SELECT FROM sync_dead_letters WHERE sync = %(sync)s)))
        """,
        values | {"traced": RUNS_TRACED, "keyed": bool(sync.key), "outdated": outdated},
    )


def forget_pages(conn: Connection, run_id: int) -> None:
    """Drop what the paging guards remember of a transformed run's read, and keep what became of its rows."""
    conn.execute("DELETE FROM sync_journal WHERE run_id = %s AND fate = 'read'", [run_id])
    conn.execute("UPDATE sync_journal SET fingerprints = '{}' WHERE run_id = %s AND fingerprints <> '{}'", [run_id])


def note_read(conn: Connection, run_id: int, fingerprints: list[int], identities: list[int]) -> None:
    """Keep for the paging guards what a read has met that sends nothing."""
    if fingerprints:
        query = "INSERT INTO sync_journal VALUES (%s, 0, %s::bigint[], '{}', 'sent', NULL, NULL, 'empty')"
        conn.execute(query, [run_id, array_literal(fingerprints)])
    note(conn, run_id, "read", identities)


def remove_all(conn: Connection, run_id: int) -> None:
    conn.execute("DELETE FROM sync_journal WHERE run_id = %s", [run_id])
