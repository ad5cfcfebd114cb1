"""What `after` keeps in the store: runs that are held for other syncs, and the cues from which runs start unasked."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from psycopg import Connection

from ..records.rows import Scalar
from .runs import IS_IDLE, Run

# Of the run `r`: the definitions `d` that it is held for, and that have not succeeded since it was made.
_UNMET = "FROM sync_definitions d WHERE name = ANY(r.held_for) AND coalesce(succeeded_at < r.created_at, true)"
_HAS_STOPPED = """NOT EXISTS (
    SELECT FROM sync_runs WHERE sync = d.name AND status IN ('queued', 'running') AND id <> r.id)"""
# Of the definition `d`: the syncs in its `after` that have not succeeded since it last ran, or have failed since.
AWAITED = """ARRAY(
    SELECT upstream.name FROM unnest(d.after) AS upstream (name)
      LEFT JOIN sync_definitions u ON u.name = upstream.name AND u.workspace = d.workspace
     WHERE NOT (coalesce(u.succeeded_at > coalesce(d.began_at, '-infinity'), false)
                OR EXISTS (SELECT FROM sync_cues c WHERE c.sync = d.name AND c.upstream = u.name))
        OR (SELECT error_code IS NOT NULL FROM sync_runs
             WHERE sync = u.name AND kind = 'sync' AND ended_at IS NOT NULL ORDER BY id DESC LIMIT 1))"""


class Cue(NamedTuple):
    id: int
    upstream: str
    parameters: dict[str, Scalar]


def after_of_all(conn: Connection) -> dict[str, list[str]]:
    return dict(conn.execute("SELECT name, after FROM sync_definitions WHERE after <> '{}'").fetchall())


def followers(conn: Connection, run: Run) -> list[str]:
    """The syncs in service whose `after` names this run's."""
    query = "SELECT name FROM sync_definitions WHERE after <> '{}' AND %s = ANY(after) AND workspace = %s ORDER BY name"
    return [name for (name,) in conn.execute(query, [run.sync, run.snapshot.workspace])]


def note_begun(conn: Connection, sync: str) -> None:
    conn.execute("UPDATE sync_definitions SET began_at = clock_timestamp() WHERE name = %s", [sync])


def hold(conn: Connection, run_id: int) -> None:
    """Begin the run's wait for the syncs that it is held for. Its time is reset, so that no earlier success counts."""
    conn.execute("UPDATE sync_runs SET created_at = clock_timestamp() WHERE id = %s", [run_id])


def release(conn: Connection, run_id: int) -> None:
    """End the hold. The run's time starts now, since an incremental read takes it for when it began to look."""
    query = """UPDATE sync_runs SET held_for = '{}', created_at = clock_timestamp(), stopped_for = DEFAULT,
                                    timesheet = DEFAULT WHERE id = %s"""
    conn.execute(query, [run_id])


def unmet(conn: Connection, run: Run) -> dict[str, bool]:
    """The syncs that a held run still waits for, each with whether it has stopped short of success."""
    query = f"SELECT u.* FROM sync_runs r, LATERAL (SELECT name, {_HAS_STOPPED} {_UNMET}) u WHERE r.id = %s"
    found: dict[str, bool] = dict(conn.execute(query, [run.id]).fetchall())
    return {name: found[name] for name in run.held_for if name in found}


def settled_holds(conn: Connection) -> list[tuple[int, str]]:
    """The held runs that have nothing more to wait for, or that wait in vain, with their syncs."""
    return conn.execute(
        f"""
        SELECT id, sync FROM sync_runs r
         WHERE status = 'queued' AND held_for <> '{{}}' AND (SELECT coalesce(bool_or({_HAS_STOPPED}), true) {_UNMET})
         ORDER BY id
        """
    ).fetchall()


def failed_for_want_of(conn: Connection, run: Run) -> list[int]:
    """The runs that were held for this one and failed without starting, where they can still be resumed."""
    found = conn.execute(
        """
        SELECT id FROM sync_runs r JOIN sync_definitions d ON d.name = r.sync
         WHERE id > %s AND error_code = 'upstream_failed' AND %s = ANY(held_for) AND pruned_at IS NULL
           AND NOT EXISTS (SELECT FROM sync_runs later WHERE later.sync = r.sync AND later.id > r.id)
         ORDER BY id
        """,
        [run.id, run.sync],
    )
    return [run_id for (run_id,) in found]


def pass_on(conn: Connection, run_id: int, parameters: Mapping[str, Scalar]) -> None:
    """Have the run's success cue the syncs that follow it, with these parameters."""
    conn.execute("UPDATE sync_runs SET passes_on = %s WHERE id = %s", [json.dumps(parameters, sort_keys=True), run_id])


def add_cues(conn: Connection, run: Run, syncs: list[str]) -> None:
    conn.execute(
        "INSERT INTO sync_cues (sync, upstream, parameters) SELECT unnest(%s::text[]), %s, %s ON CONFLICT DO NOTHING",
        [syncs, run.sync, run.passes_on],
    )


def cued_syncs(conn: Connection, *, only: str | None = None) -> list[str]:
    """The idle syncs that have a cue, and nothing in their `after` to wait for."""
    found = conn.execute(
        f"""
        SELECT name FROM sync_definitions d
          JOIN (SELECT sync, bool_or(is_due) AS is_due FROM sync_cues GROUP BY sync) cued ON cued.sync = name
         WHERE after <> '{{}}' AND coalesce(name = %s, true) AND {IS_IDLE} AND (is_due OR {AWAITED} = '{{}}')
        """,
        [only],
    )
    return [name for (name,) in found]


def cues(conn: Connection, sync: str, *, only_due: bool = False) -> list[Cue]:
    """Oldest first."""
    query = "SELECT id, upstream, parameters FROM sync_cues WHERE sync = %s AND is_due >= %s ORDER BY id"
    return [Cue(id_, upstream, json.loads(given)) for id_, upstream, given in conn.execute(query, [sync, only_due])]


def make_due(conn: Connection, sync: str) -> None:
    """If the sync has nothing to wait for, keep all its cues good for a run, whatever happens upstream from now on."""
    conn.execute(
        f"""
        UPDATE sync_cues SET is_due = true
         WHERE sync = %(sync)s AND (SELECT {AWAITED} = '{{}}' FROM sync_definitions d WHERE name = %(sync)s)
        """,
        {"sync": sync},
    )


def remove_cues(conn: Connection, ids: list[int]) -> None:
    if ids:
        conn.execute("DELETE FROM sync_cues WHERE id = ANY(%s)", [ids])


def follow(conn: Connection, sync: str, after: Sequence[str]) -> None:
    """Store the sync's `after`, and drop the cues of those that it no longer has."""
    query = "UPDATE sync_definitions SET after = %(after)s WHERE name = %(sync)s AND after <> %(after)s::text[]"
    values = {"sync": sync, "after": list(after)}
    if conn.execute(query, values).rowcount:
        conn.execute("DELETE FROM sync_cues WHERE sync = %(sync)s AND upstream <> ALL(%(after)s)", values)
