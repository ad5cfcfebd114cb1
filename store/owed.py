"""Owed rows: the latest version of each row of a sync that has yet to arrive."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from psycopg import Connection

from ..records.identity import LOWEST_KEYED, identity
from ..records.outcome import Outcome
from ..records.rows import Row, kept_json, parse_json
from .journal import Fate, array_literal, identities_with
from .planner import probed, without
from .runs import Run

_ROWS_PER_FETCH = 500
OF_THE_RUN = "o.sync = %(sync)s AND o.scope = %(scope)s"
IS_OUTDATED = "(o.source_row IS NOT NULL AND coalesce(o.shaping <> %(shaping)s, false))"
HAS_THE_PARAMETERS = "substr(o.scope, strpos(o.scope, '{')) = %(parameters)s"
HAS_THE_ENDS = "o.scope = %(scope)s AND o.source_end IS NOT DISTINCT FROM %(source)s"
_IS_CURRENT = f"o.source_row IS NOT NULL AND NOT {IS_OUTDATED}"
_CAN_BE_SENT = f"{_IS_CURRENT} AND o.source_end IS NOT DISTINCT FROM %(source)s"
_COLUMNS = """sync, scope, key, run_id, generation, shaping, source_types, source_end,
    identity, copies, position, record, code, reason, source_row"""
_FROM_THE_RUN = "%(sync)s, %(scope)s, %(key)s, %(run)s, %(generation)s, %(kept_shaping)s, %(types)s, %(source)s"
_SEEN = """SELECT unnest(identities) AS identity, position + generate_subscripts(identities, 1) - 1 AS position
    FROM sync_journal WHERE run_id = %(run)s AND fate = 'sent'"""
_AMONG_THE_IDS = probed("sync_owed_rows o", f"{OF_THE_RUN} AND identity = id", "ctid AS address, identity")
# The scopes in which the sync owes rows, by a probe of the index for each.
_SCOPES = """WITH RECURSIVE scopes (scope) AS (
    (SELECT scope FROM sync_owed_rows WHERE sync = %(sync)s ORDER BY scope LIMIT 1)
     UNION ALL
    SELECT (SELECT scope FROM sync_owed_rows WHERE sync = %(sync)s AND scope > s.scope ORDER BY scope LIMIT 1)
      FROM scopes s WHERE scope IS NOT NULL) TABLE scopes"""
# Rows with no key can be identical, so within one read their copies add up.
_OR_REPLACE = f"""
    ON CONFLICT (sync, scope, identity) DO UPDATE
   SET (key, run_id, generation, position, record, code, reason, source_row) = (excluded.key, excluded.run_id,
        excluded.generation, excluded.position, excluded.record, excluded.code, excluded.reason, excluded.source_row),
       (shaping, source_types, source_end, former_identity, sought_under, overtaken_in) = (excluded.shaping,
        excluded.source_types, excluded.source_end, excluded.former_identity, excluded.sought_under,
        excluded.overtaken_in),
       copies = excluded.copies
              + CASE WHEN o.identity < {LOWEST_KEYED} AND o.generation = excluded.generation THEN o.copies ELSE 0 END"""
# Every owed row of the sync, or those that failed in one run of it. Unlike EXISTS, LIMIT is never turned into a hash
# of all the run's failures, which each page would build again.
CHOSEN = """o.sync = %(sync)s AND (%(of_run)s::bigint IS NULL OR o.run_id = %(of_run)s OR (
    o.scope = (SELECT scope FROM sync_runs WHERE id = %(of_run)s)
    AND (SELECT true FROM sync_failed_records f WHERE f.run_id = %(of_run)s AND f.identity = o.identity
          ORDER BY f.identity, f.position LIMIT 1)))"""
_UNSENT = f"""o.generation <> %(generation)s
    AND NOT EXISTS (SELECT FROM ({identities_with("sent")}) sent WHERE sent.identity = o.identity)"""


class OwedRow(NamedTuple):
    identity: int
    copies: int
    row: str
    types: str | None  # JSON: those that its source declared.


def values_of(run: Run) -> dict[str, Any]:
    """The named values for a query on the run's owed rows."""
    sync, types = run.snapshot, {name: kind for name, kind in run.source_types.items() if kind}
    shaping = msgspec.structs.replace(sync.shaping, variables=run.shaping_variables).text
    return {
        "sync": run.sync,
        "scope": run.scope,
        "parameters": run.scope_parameters,
        "source": run.source_end,
        "run": run.id,
        "generation": run.generation,
        "key": json.dumps(sync.shaping.key_expressions),
        "shaping": shaping,
        "kept_shaping": None if sync.can_reshape_failed_rows else shaping,
        "types": json.dumps(types) if types else None,
    }


def count_with_letters(conn: Connection, syncs: list[str]) -> Counter[str]:
    """Each sync's owed rows and dead letters together. Those of a sync of many tables are its tables'."""
    query = """
        WITH asked (sync, name) AS (
            SELECT name, name FROM unnest(%(syncs)s::text[]) AS name
             UNION SELECT name, whole FROM sync_definitions WHERE whole = ANY(%(syncs)s::text[]))
        SELECT name, (SELECT coalesce(sum(copies), 0) FROM sync_owed_rows WHERE sync = asked.sync)
                     + (SELECT count(*) FROM sync_dead_letters WHERE sync = asked.sync) FROM asked"""
    counts = Counter[str]()
    # One plan for all syncs might read every owed row to count those of a sync that has none.
    for sync, rows in conn.execute(query, {"syncs": syncs}, prepare=False):
        counts[sync] += int(rows)
    return counts


def count_outdated(conn: Connection, run: Run) -> int:
    """The rows of an older shaping, among those that a retry was asked for or that another run's sync owes."""
    query = f"SELECT coalesce(sum(copies), 0) FROM sync_owed_rows o WHERE {CHOSEN} AND {HAS_THE_ENDS} AND {IS_OUTDATED}"
    [(rows,)] = conn.execute(query, values_of(run) | {"of_run": run.retry_of})
    return int(rows)


def has(conn: Connection, sync: str, identity: int) -> bool:
    query = "SELECT 1 FROM sync_owed_rows WHERE sync = %s AND identity = %s LIMIT 1"
    return conn.execute(query, [sync, identity]).fetchone() is not None


def among(conn: Connection, run: Run, identities: list[int]) -> set[int]:
    """Those of these identities that the sync owes under the run's parameters."""
    found = probed("sync_owed_rows", "sync = %(sync)s AND scope = o.scope AND identity = id", "identity")
    query = f"SELECT identity FROM ({_SCOPES}) o, LATERAL ({found}) owed WHERE {HAS_THE_PARAMETERS}"
    values = values_of(run) | {"ids": array_literal(identities)}
    with without(conn, "sort"):
        return {identity for (identity,) in conn.execute(query, values)}


def exist(conn: Connection, run: Run, *, to_any_destination: bool = False) -> bool:
    wanted = f"o.sync = %(sync)s AND {HAS_THE_PARAMETERS}" if to_any_destination else OF_THE_RUN
    return bool(conn.execute(f"SELECT 1 FROM sync_owed_rows o WHERE {wanted} LIMIT 1", values_of(run)).fetchone())


def settle_published(conn: Connection, run: Run) -> None:
    """Stop owing the rows that a published run read, and owe those whose last version failed."""
    with without(conn, "nestloop"):
        if run.snapshot.clears:
            conn.execute(f"DELETE FROM sync_owed_rows o WHERE {OF_THE_RUN}", values_of(run))
        elif exist(conn, run):
            conn.execute(
                f"DELETE FROM sync_owed_rows o USING ({_SEEN}) seen WHERE {OF_THE_RUN} AND o.identity = seen.identity",
                values_of(run),
            )
        if run.failed:
            _owe_failed_records(conn, run)


def _owe_failed_records(conn: Connection, run: Run) -> None:
    conn.execute(
        f"""
        INSERT INTO sync_owed_rows AS o ({_COLUMNS})
        SELECT DISTINCT ON (identity) {_FROM_THE_RUN}, identity,
               CASE WHEN identity < {LOWEST_KEYED} THEN count(*) OVER (PARTITION BY identity) ELSE 1 END,
               position, record, code, reason, source_row
          FROM sync_failed_records f
         WHERE run_id = %(run)s AND NOT EXISTS (
                   SELECT FROM ({_SEEN}) seen
                    WHERE seen.identity = f.identity AND f.identity >= {LOWEST_KEYED} AND seen.position > f.position)
         ORDER BY identity, position DESC
        {_OR_REPLACE}
        """,
        values_of(run),
    )
    conn.execute("UPDATE sync_failed_records SET source_row = NULL WHERE run_id = %s", [run.id])


def settle_batch(conn: Connection, run: Run, outcome: Outcome) -> None:
    """As `settle_published`, for one batch that has gone to a direct destination."""
    ids = outcome.progress.identities
    conn.execute(
        f"""
        DELETE FROM sync_owed_rows
         WHERE ctid = ANY(ARRAY(SELECT address FROM ({_AMONG_THE_IDS}) owed))
           AND (identity >= {LOWEST_KEYED} OR generation <> %(generation)s)
        """,
        values_of(run) | {"ids": array_literal(ids)},
    )
    if not outcome.failed:
        return
    last_position = dict(zip(ids, range(outcome.position, outcome.position + len(ids)), strict=True))
    final = [f for f in outcome.failed if f.identity < LOWEST_KEYED or last_position.get(f.identity) == f.position]
    copies = Counter(record.identity for record in final)
    rows = {f.identity: (f.identity, copies[f.identity], f.position, f.record, f.code, f.reason, f.row) for f in final}
    conn.execute(
        f"""
        INSERT INTO sync_owed_rows AS o ({_COLUMNS})
        SELECT {_FROM_THE_RUN}, (r -> 0)::bigint, (r -> 1)::integer, (r -> 2)::bigint, r ->> 3, r -> 4, r ->> 5, r ->> 6
          FROM jsonb_array_elements(%(rows)s::jsonb) r
        {_OR_REPLACE}
        """,
        values_of(run) | {"rows": msgspec.json.encode(list(rows.values())).decode()},
    )


def drop_keys(conn: Connection, run: Run, fate: Fate) -> None:
    """Stop owing the keys that the run has filtered out or deleted, so that no older version of them is sent."""
    with without(conn, "nestloop"):
        conn.execute(
            f"""
            DELETE FROM sync_owed_rows o USING ({identities_with(fate)}) unwanted
             WHERE {OF_THE_RUN} AND o.identity = unwanted.identity AND o.generation <> %(generation)s
            """,
            values_of(run),
        )


def drop_unread(conn: Connection, run: Run) -> None:
    """Stop owing the rows that a mirror's whole read did not meet, so that a retry cannot bring them back."""
    with without(conn, "nestloop"):
        conn.execute(f"DELETE FROM sync_owed_rows o WHERE {OF_THE_RUN} AND {_UNSENT}", values_of(run))


def records(conn: Connection, run: Run) -> Iterator[list[tuple[int, str]]]:
    """Yield the identity and key of each owed row that could be sent, a page at a time."""
    query = f"""SELECT identity, record FROM sync_owed_rows o
                 WHERE {OF_THE_RUN} AND {_CAN_BE_SENT} AND identity > %(after)s
                 ORDER BY identity LIMIT {_ROWS_PER_FETCH}"""
    after = LOWEST_KEYED - 1
    while page := conn.execute(query, values_of(run) | {"after": after}).fetchall():
        yield page
        after = page[-1][0]


def remove(conn: Connection, run: Run, identities: list[int]) -> None:
    query = f"DELETE FROM sync_owed_rows WHERE ctid = ANY(ARRAY(SELECT address FROM ({_AMONG_THE_IDS}) owed))"
    conn.execute(query, values_of(run) | {"ids": array_literal(identities)})


def choose_unread(conn: Connection, run: Run) -> bool:
    """Choose for resending the rows that this incremental run has not sent anew. Returns whether there are any."""
    with without(conn, "nestloop"):
        chosen = conn.execute(
            f"""
            UPDATE sync_owed_rows o SET due_in = %(generation)s
             WHERE {OF_THE_RUN} AND {_CAN_BE_SENT} AND {_UNSENT}
            """,
            values_of(run),
        )
    return chosen.rowcount > 0


def bring_up_to_date(conn: Connection, run: Run, identities: list[int], rows: Sequence[Row]) -> None:
    """Where one of these rows is owed, keep this version of it."""
    values = values_of(run)
    found = conn.execute(_AMONG_THE_IDS, values | {"ids": array_literal(identities)}).fetchall()
    latest, keep = dict(zip(identities, rows, strict=True)), run.snapshot.keep_failed_rows
    conn.cursor().executemany(
        f"""
        UPDATE sync_owed_rows o
           SET source_row = %(row)s, shaping = %(kept_shaping)s, source_types = coalesce(%(types)s, source_types),
               source_end = %(source)s, former_identity = NULL, overtaken_in = DEFAULT
         WHERE {OF_THE_RUN} AND identity = %(identity)s
        """,
        [values | {"identity": owed, "row": kept_json(latest[owed]) if keep else None} for _, owed in found],
    )


def to_resend(conn: Connection, run: Run, *, after: int, limit: int, max_bytes: int) -> list[OwedRow]:
    with without(conn, "sort"):
        found = conn.execute(
            f"""
            SELECT identity, copies, source_row, source_types
              FROM (SELECT *, sum(size) OVER (ORDER BY identity) - size AS before
                      FROM (SELECT identity, copies, source_row, source_types, octet_length(source_row) AS size
                              FROM sync_owed_rows o
                             WHERE {OF_THE_RUN} AND identity >= %(first)s AND {_CAN_BE_SENT}
                               AND {CHOSEN if run.kind.sends_owed else "due_in = %(generation)s"}
                             ORDER BY identity LIMIT %(limit)s) page) sized
             WHERE before < %(max_bytes)s ORDER BY identity
            """,
            values_of(run) | {"of_run": run.retry_of, "first": after + 1, "limit": limit, "max_bytes": max_bytes},
        )
    return [OwedRow(*values) for values in found]


def one_for_each_reason(conn: Connection, run: Run) -> list[OwedRow]:
    """Of the rows that a retry could send, one for each code and reason."""
    found = conn.execute(
        f"""
        SELECT identity, copies, source_row, source_types FROM sync_owed_rows o
         WHERE {OF_THE_RUN} AND identity = ANY(ARRAY(
                   SELECT DISTINCT ON (code, reason) identity FROM sync_owed_rows o
                    WHERE {OF_THE_RUN} AND {_CAN_BE_SENT} AND {CHOSEN} ORDER BY code, reason, copies, identity))
         ORDER BY identity
        """,
        values_of(run) | {"of_run": run.retry_of},
    )
    return [OwedRow(*values) for values in found]


def rekey(conn: Connection, run: Run, identify: Callable[[Row], tuple[int, str]]) -> None:
    """Give owed rows the identity and record that `identify` says. Of two that come to share a key, the later is kept.

    All move at once, since one row's new identity may be another's old one.
    """
    values = values_of(run)
    stale = f"FROM sync_owed_rows o WHERE {OF_THE_RUN} AND key <> %(key)s"
    if not conn.execute(f"SELECT 1 {stale} LIMIT 1", values).fetchone():
        return
    conn.execute("CREATE TEMPORARY TABLE moves (old bigint, new bigint, new_record text) ON COMMIT DROP")
    with conn.cursor("stale_rows") as rows:
        rows.execute(f"SELECT identity, key, record, CASE WHEN {_IS_CURRENT} THEN source_row END {stale}", values)
        while batch := rows.fetchmany(_ROWS_PER_FETCH):
            with conn.cursor().copy("COPY moves FROM STDIN") as copy:
                for old, key, record, row in batch:
                    # A row that is outdated or was not kept has no new key, so it gets an identity of its own.
                    new = identify(parse_json(row)) if row else (identity({key: old}, ()), record)
                    copy.write_row((old, *new))
    with without(conn, "nestloop"):
        conn.execute(
            f"""
            WITH taken AS (DELETE FROM sync_owed_rows o USING moves WHERE {OF_THE_RUN} AND identity = old RETURNING *)
            INSERT INTO sync_owed_rows AS o ({_COLUMNS}, former_identity, sought_under, overtaken_in)
            SELECT DISTINCT ON (new) sync, scope, %(key)s, run_id, generation, shaping, source_types, source_end, new,
                   CASE WHEN new < {LOWEST_KEYED} THEN sum(copies) OVER (PARTITION BY new) ELSE 1 END,
                   position, new_record, code, reason, source_row,
                   CASE WHEN {IS_OUTDATED} THEN coalesce(former_identity, old) END, sought_under, overtaken_in
              FROM taken o ORDER BY new, generation DESC, position DESC
            {_OR_REPLACE}
            """,
            values,
        )
        conn.execute(
            """
            UPDATE sync_failed_records f SET identity = new FROM moves, sync_runs r
             WHERE r.sync = %(sync)s AND r.scope = %(scope)s AND f.run_id = r.id AND f.identity = old
            """,
            values,
        )
