"""Which source owed rows and dead letters came from, and which destination they are for.

A **scope** is where rows are owed: a destination's id, then as JSON the parameters that the destination uses. A
**route** is a source and a destination, each under its credentials. `source_end` is the id of one.
"""

from typing import NamedTuple

import msgspec
from psycopg import Connection

from ..records.ends import End
from ..records.identity import LOWEST_KEYED
from . import dead_letters, owed
from .journal import identities_with
from .planner import without
from .runs import Run

_KEPT_IN = ("sync_owed_rows", "sync_dead_letters")


class Route(NamedTuple):
    source: End
    destination: End

    def distance_from(self, other: "Route") -> tuple[int, int]:
        """At how many ends the `account` differs, and at how many the credentials do."""
        ends = list(zip(self, other, strict=True))
        return sum(a.account != b.account for a, b in ends), sum(a.credentials != b.credentials for a, b in ends)


def scope_at(destination: int, run: Run) -> str:
    return f"{destination} {run.scope_parameters}"


def destinations(conn: Connection, sync: str) -> dict[int, End]:
    """The destinations that the sync has had, by id, newest first."""
    query = "SELECT id, identity FROM sync_ends WHERE sync = %s AND side = 'destination' ORDER BY id DESC"
    return {end_id: _decoded(identity) for end_id, identity in conn.execute(query, [sync])}


def add_destination(conn: Connection, sync: str, end: End) -> int:
    query = "INSERT INTO sync_ends (sync, side, identity) VALUES (%s, 'destination', %s) RETURNING id"
    [(end_id,)] = conn.execute(query, [sync, _encoded(end)])
    return int(end_id)


def update_destination(conn: Connection, end_id: int, end: End) -> None:
    query = "UPDATE sync_ends SET identity = %(end)s WHERE id = %(id)s AND identity <> %(end)s"
    conn.execute(query, {"id": end_id, "end": _encoded(end)})


def routes(conn: Connection, sync: str) -> dict[int, Route]:
    """The routes that the sync has had, by id, newest first."""
    query = "SELECT id, identity, sent_to FROM sync_ends WHERE sync = %s AND side = 'source' ORDER BY id DESC"
    return {route_id: Route(*map(_decoded, ends)) for route_id, *ends in conn.execute(query, [sync])}


def save_route(conn: Connection, sync: str, route: Route, route_id: int | None) -> int:
    """Add a route, or bring the one with this id up to date. Returns its id."""
    if route_id:
        query = "UPDATE sync_ends SET (identity, sent_to) = (%s, %s) WHERE id = %s"
        conn.execute(query, [*map(_encoded, route), route_id])
        return route_id
    query = "INSERT INTO sync_ends (sync, side, identity, sent_to) VALUES (%s, 'source', %s, %s) RETURNING id"
    [(added,)] = conn.execute(query, [sync, *map(_encoded, route)])
    return int(added)


def _encoded(end: End) -> str:
    return msgspec.json.encode(end).decode()


def _decoded(text: str) -> End:
    return msgspec.json.decode(text, type=End)


def note_run(conn: Connection, run: Run, *, source: int, destination: int, doubtful: list[int]) -> Run:
    run = msgspec.structs.replace(run, scope=scope_at(destination, run), source_end=source, doubtful_sources=doubtful)
    query = "UPDATE sync_runs SET scope = %s, source_end = %s, doubtful_sources = %s WHERE id = %s"
    conn.execute(query, [run.scope, source, doubtful, run.id])
    return run


def any_without_ends(conn: Connection, sync: str) -> bool:
    """Whether the sync owes something that release 0.1.0 stored, which names no source or destination."""
    query = " UNION ALL ".join(
        f"SELECT FROM {table} WHERE sync = %(sync)s AND source_end IS NULL" for table in _KEPT_IN
    )
    return bool(conn.execute(f"{query} LIMIT 1", {"sync": sync}, prepare=False).rowcount)


def runs_without_ends(conn: Connection, sync: str) -> dict[str, list[int]]:
    """The runs that such things may have come from, by their definition."""
    query = """SELECT definition, array_agg(id) FROM sync_runs
                WHERE sync = %s AND source_end IS NULL AND failed + dead_lettered > 0 GROUP BY definition"""
    return dict(conn.execute(query, [sync]).fetchall())


def give_ends(conn: Connection, sync: str, run_ids: list[int] | None, *, source: int, destination: int) -> None:
    """Give ends to what these runs left without any, or for None to all that is left."""
    of_the_runs = {
        "sync_owed_rows": "run_id = ANY(%(runs)s)",
        "sync_dead_letters": "(SELECT max(run_id) FROM sync_run_letters WHERE letter_id = id) = ANY(%(runs)s)",
        "sync_runs": "id = ANY(%(runs)s)",
    }
    for table in of_the_runs if run_ids else _KEPT_IN:
        conn.execute(
            f"""
            UPDATE {table} SET source_end = %(source)s, scope = %(destination)s || ' ' || scope
             WHERE sync = %(sync)s AND source_end IS NULL AND {of_the_runs[table] if run_ids else "true"}
            """,
            {"sync": sync, "runs": run_ids, "source": source, "destination": destination},
        )


def note_overtaken(conn: Connection, run: Run) -> None:
    """Note which rows that are owed to other destinations this run has sent to its own.

    A row with no key is known by all that it holds, so it is the same row only if its source may be the same.
    """
    values = owed.values_of(run) | {"routes": [run.source_end, *run.doubtful_sources]}
    elsewhere = f"o.sync = %(sync)s AND o.scope <> %(scope)s AND {owed.HAS_THE_PARAMETERS} AND o.key = %(key)s"
    if conn.execute(f"SELECT FROM sync_owed_rows o WHERE {elsewhere} LIMIT 1", values, prepare=False).rowcount:
        with without(conn, "nestloop"):
            conn.execute(
                f"""
                UPDATE sync_owed_rows o SET overtaken_in = overtaken_in || %(scope)s::text
                 WHERE {elsewhere} AND %(scope)s <> ALL(overtaken_in)
                   AND (o.identity >= {LOWEST_KEYED} OR o.source_end = ANY(%(routes)s::bigint[]))
                   AND o.identity IN ({identities_with("sent")})
                """,
                values,
            )


def has_had_a_read(conn: Connection, run: Run) -> bool:
    """Whether a run that read the source has published to this run's destination."""
    query = "SELECT FROM sync_runs WHERE sync = %s AND scope = %s AND kind = 'sync' AND phase = 'published' LIMIT 1"
    return bool(conn.execute(query, [run.sync, run.scope]).rowcount)


def take_over(conn: Connection, retry: Run) -> int:
    """Give a retry's ends to all that it was asked for. Returns how many rows a newer version made needless."""
    values = owed.values_of(retry) | {"of_run": retry.retry_of}
    asked_for = f"{owed.CHOSEN} AND {owed.HAS_THE_PARAMETERS}"
    letters = f"{dead_letters.CHOSEN} AND {owed.HAS_THE_PARAMETERS}"
    moved = "SET scope = %(scope)s, source_end = %(source)s"
    with without(conn, "nestloop"):
        # A scope has room for one row with each identity, and for one letter with each digest.
        [(needless,)] = conn.execute(
            f"""
            WITH ranked AS (
                     SELECT ctid AS address, %(scope)s = ANY(overtaken_in) OR row_number() OVER (
                                PARTITION BY identity ORDER BY generation DESC) > 1 AS is_old
                       FROM sync_owed_rows o WHERE ({asked_for}) OR ({owed.OF_THE_RUN})),
                 gone AS (DELETE FROM sync_owed_rows USING ranked WHERE ctid = address AND is_old RETURNING copies)
            SELECT coalesce(sum(copies), 0) FROM gone
            """,
            values,
        )
    conn.execute(f"UPDATE sync_owed_rows o {moved}, overtaken_in = DEFAULT WHERE {asked_for}", values)
    conn.execute(
        f"""
        DELETE FROM sync_dead_letters WHERE id IN (
            SELECT id FROM (SELECT id, row_number() OVER (
                               PARTITION BY digest ORDER BY correction IS NULL, ({letters}) DESC, id DESC) AS nth
                              FROM sync_dead_letters o WHERE ({letters}) OR ({owed.OF_THE_RUN})) ranked
             WHERE nth > 1)
        """,
        values,
    )
    conn.execute(f"UPDATE sync_dead_letters o {moved} WHERE {letters}", values)
    conn.execute(  # So that their lists of failures still lead to the rows.
        f"""
        UPDATE sync_runs o SET scope = %(scope)s
         WHERE sync = %(sync)s AND coalesce(id = %(of_run)s, failed > 0) AND {owed.HAS_THE_PARAMETERS}
           AND source_end IS NOT NULL AND scope <> %(scope)s
        """,
        values,
    )
    return int(needless)


def count_for_other_ends(conn: Connection, run: Run) -> int:
    """The rows and letters under the run's parameters that are from another source, or for another destination."""
    other = f"{owed.HAS_THE_PARAMETERS} AND NOT ({owed.HAS_THE_ENDS})"
    [(count,)] = conn.execute(
        f"""
        SELECT (SELECT coalesce(sum(copies), 0) FROM sync_owed_rows o WHERE {owed.CHOSEN} AND {other})
             + (SELECT count(*) FROM sync_dead_letters o WHERE {dead_letters.CHOSEN} AND {other})
        """,
        owed.values_of(run) | {"of_run": run.retry_of},
        prepare=False,
    )
    return int(count)
