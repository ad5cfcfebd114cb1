"""Slices and their leases. Time is the database's, and every write by a holder checks its token."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, NamedTuple

from psycopg import Connection
from psycopg.rows import class_row

from ..records.errors import LeaseLost
from ..records.outcome import Progress
from . import runs

WORK_CHANNEL = "rowcall_work"
Kind = Literal["plan", "read", "finish"]

_HELD = "id = %(id)s AND token = %(token)s AND state = 'leased'"
_DUE = "state IN ('ready', 'leased') AND not_before <= clock_timestamp()"
_RENEWAL = "not_before = clock_timestamp() + %(duration)s, announced_at = NULL"
_SENDING = "state = 'leased' AND is_sending AND not_before > clock_timestamp()"


@dataclass(frozen=True, slots=True, kw_only=True)
class Lease:
    id: int
    run_id: int
    pool: int  # The run whose `concurrency` admitted it.
    kind: Kind
    number: int
    token: int
    checkpoint: bytes
    batches: int
    rows_read: int
    share: int  # The part of the run's `concurrency` that this holder may use.
    silent_claims: int  # Claims, this one too, since a holder last made progress or handed the slice back.
    failures: int


class Due(NamedTuple):
    """A slice that can be claimed."""

    id: int
    kind: Kind
    token: int
    run_id: int
    has_expired: bool  # Whether it is due because a lease on it has run out.


_LEASE = ", ".join(Lease.__dataclass_fields__)
_SELECT_DUE = f"SELECT id, kind, token, run_id, state = 'leased' FROM sync_slices WHERE {_DUE}"


def _ids(lease: Lease) -> dict[str, int]:
    return {"id": lease.id, "token": lease.token}


def wake_workers(conn: Connection) -> None:
    conn.execute(f"NOTIFY {WORK_CHANNEL}")


def add(
    conn: Connection, run_id: int, kind: Kind, checkpoints: Sequence[bytes] = (b"",), *, is_held: bool = False
) -> None:
    """Add slices to a run, numbered in source order. Those that are held wait for `open_held`."""
    [(pool,), *_] = conn.execute(
        """
        INSERT INTO sync_slices (run_id, pool, kind, state, number, checkpoint)
        SELECT id, coalesce(whole_id, id), %(kind)s, %(state)s, nth + (
                   SELECT coalesce(max(number), -1) FROM sync_slices WHERE run_id = %(run)s AND kind = %(kind)s
               ), checkpoint
          FROM sync_runs, unnest(%(checkpoints)s::bytea[]) WITH ORDINALITY AS new (checkpoint, nth)
         WHERE id = %(run)s RETURNING pool
        """,
        {"run": run_id, "kind": kind, "state": "held" if is_held else "waiting", "checkpoints": list(checkpoints)},
    ).fetchall() or [(run_id,)]
    admit(conn, pool)
    if pool == run_id:
        wake_workers(conn)
    elif len(checkpoints) > 1:  # A table's one next slice is taken by the process that added it.
        call_for_help(conn, pool)


def call_for_help(conn: Connection, whole_id: int) -> None:
    """Have messages sent for the ready slices of a whole's tables. Without this they get none for a while."""
    conn.execute(
        f"""
        UPDATE sync_slices SET announced_at = NULL WHERE id = ANY(ARRAY(
            SELECT id FROM sync_slices WHERE pool = {whole_id:d} AND state = 'ready' FOR UPDATE SKIP LOCKED));
        NOTIFY {WORK_CHANNEL}
        """
    )


def add_plans(conn: Connection, whole_id: int, run_ids: list[int], *, held: list[int]) -> None:
    """Add the first slice of each of these tables' runs."""
    conn.execute(
        """
        INSERT INTO sync_slices (run_id, pool, kind, state)
        SELECT id, %s, 'plan', CASE WHEN id = ANY(%s::bigint[]) THEN 'held' ELSE 'waiting' END
          FROM unnest(%s::bigint[]) AS id
        """,
        [whole_id, held, run_ids],
    )
    admit(conn, whole_id)
    call_for_help(conn, whole_id)


def add_publishing(conn: Connection, whole_id: int, checkpoints: Mapping[int, bytes]) -> None:
    """Add the slice that publishes each of these tables' runs, in place of those that it has.

    Its tokens begin above those of any earlier slice, since a staging area remembers the last to publish it.
    """
    conn.execute("DELETE FROM sync_slices WHERE run_id = ANY(%s)", [list(checkpoints)])
    conn.execute(
        """
        INSERT INTO sync_slices (run_id, pool, kind, state, checkpoint, token)
        SELECT id, %s, 'finish', 'waiting', checkpoint, (SELECT nextval('sync_generations') << 20)
          FROM unnest(%s::bigint[], %s::bytea[]) AS new (id, checkpoint)
        """,
        [whole_id, list(checkpoints), list(checkpoints.values())],
    )
    admit(conn, whole_id)
    call_for_help(conn, whole_id)


def any_held(conn: Connection, pool: int) -> bool:
    return bool(conn.execute("SELECT 1 FROM sync_slices WHERE pool = %s AND state = 'held' LIMIT 1", [pool]).fetchone())


def open_held(conn: Connection, pool: int) -> None:
    conn.execute("UPDATE sync_slices SET state = 'waiting' WHERE pool = %s AND state = 'held'", [pool])
    admit(conn, pool)
    call_for_help(conn, pool)


def next_number(conn: Connection, run_id: int, kind: Kind) -> int:
    query = "SELECT coalesce(max(number) + 1, 0) FROM sync_slices WHERE run_id = %s AND kind = %s"
    [(number,)] = conn.execute(query, [run_id, kind])
    return int(number)


def admit(conn: Connection, pool: int) -> None:
    """Open waiting slices up to the `concurrency` of the pool's run, so that thousands do not fill the broker.

    The tables of a whole share its pool, and do not lock it. So each passes over the slices that another is opening.
    """
    conn.execute(
        """
        UPDATE sync_slices
           SET state = 'ready', not_before = now(), announced_at = CASE WHEN run_id <> pool THEN now() END
         WHERE id = ANY(ARRAY(
            SELECT id FROM sync_slices WHERE pool = %(pool)s AND state = 'waiting' ORDER BY run_id, number
             LIMIT greatest(0, (SELECT concurrency FROM sync_runs WHERE id = %(pool)s) - (
                 SELECT count(*) FROM sync_slices WHERE pool = %(pool)s AND state IN ('ready', 'leased')))
               FOR UPDATE SKIP LOCKED))
        """,
        {"pool": pool},
    )


def next_in_pool(conn: Connection, whole_id: int, *, after_run: int) -> Due | None:
    """A due slice of one of the whole's tables: of this run if it has one, and else any, so that takers seldom meet."""
    condition = "pool = %s AND run_id <> pool ORDER BY run_id <> %s, random() LIMIT 1"
    return _due(conn, condition, [whole_id, after_run])


def next_of_run(conn: Connection, run_id: int) -> Due | None:
    return _due(conn, "run_id = %s ORDER BY id LIMIT 1", [run_id])


def if_due(conn: Connection, slice_id: int, kind: Kind, token: int) -> Due | None:
    """The slice, if it is due and unclaimed since its message was sent. Else spare messages would each buy a turn."""
    return _due(conn, "id = %s AND kind = %s AND token = %s", [slice_id, kind, token])


def _due(conn: Connection, condition: str, values: list[object]) -> Due | None:
    return next(map(Due._make, conn.execute(f"{_SELECT_DUE} AND {condition}", values)), None)


def any_in_pool(conn: Connection, whole_id: int) -> bool:
    """Whether any of the whole's tables has a slice that is open, or waits to be."""
    query = """SELECT EXISTS (SELECT FROM sync_slices WHERE pool = %(id)s AND run_id <> pool
                                 AND state IN ('ready', 'leased'))
                      OR EXISTS (SELECT FROM sync_slices WHERE pool = %(id)s AND state = 'waiting')"""
    [(found,)] = conn.execute(query, {"id": whole_id})
    return bool(found)


def are_all_done(conn: Connection, run_id: int, *, but: Lease | None = None) -> bool:
    query = """SELECT NOT EXISTS (SELECT FROM sync_slices WHERE run_id = %(id)s AND state IN ('ready', 'leased')
                                     AND id <> %(but)s)
                  AND NOT EXISTS (SELECT FROM sync_slices WHERE pool = (SELECT coalesce(whole_id, id) FROM sync_runs
                                   WHERE id = %(id)s) AND run_id = %(id)s AND state = 'waiting')"""
    [(found,)] = conn.execute(query, {"id": run_id, "but": but.id if but else 0})
    return bool(found)


def load(conn: Connection, run_id: int) -> tuple[int, int]:
    """How many slices of the run are open, and how many requests their present holders may have in flight."""
    [(open_slices, shares)] = conn.execute(
        """
        SELECT count(*), coalesce(sum(share) FILTER (WHERE state = 'leased' AND not_before > clock_timestamp()), 0)
          FROM sync_slices WHERE run_id = %s AND state IN ('ready', 'leased')
        """,
        [run_id],
    )
    return open_slices, shares


def claim(conn: Connection, slice_id: int, *, share: int, duration: timedelta) -> Lease | None:
    claimed = conn.cursor(row_factory=class_row(Lease)).execute(
        f"""
        UPDATE sync_slices
           SET state = 'leased', token = token + 1, not_before = clock_timestamp() + %s, announced_at = NULL,
               share = %s, silent_claims = silent_claims + 1, waiting_for = NULL, is_sending = false
         WHERE id = %s AND {_DUE}
        RETURNING {_LEASE}
        """,
        [duration, share, slice_id],
    )
    return claimed.fetchone()


def pass_on(conn: Connection, lease: Lease, kind: Kind, checkpoint: bytes, *, share: int, duration: timedelta) -> Lease:
    """End a slice, and add in its place one that the same holder has claimed already."""
    claimed = conn.cursor(row_factory=class_row(Lease)).execute(
        f"""
        WITH done AS (UPDATE sync_slices SET state = 'done' WHERE {_HELD} RETURNING run_id, pool)
        INSERT INTO sync_slices (run_id, pool, kind, state, checkpoint, token, silent_claims, share, not_before, number)
        SELECT run_id, pool, %(kind)s, 'leased', %(checkpoint)s, 1, 1, %(share)s, clock_timestamp() + %(duration)s,
               (SELECT coalesce(max(number) + 1, 0) FROM sync_slices WHERE run_id = done.run_id AND kind = %(kind)s)
          FROM done RETURNING {_LEASE}
        """,
        _ids(lease) | {"kind": kind, "checkpoint": checkpoint, "share": share, "duration": duration},
    )
    if (following := claimed.fetchone()) is None:
        raise LeaseLost
    return following


def _update_held(conn: Connection, lease: Lease, changes: str, **values: object) -> None:
    if not conn.execute(f"UPDATE sync_slices SET {changes} WHERE {_HELD}", _ids(lease) | values).rowcount:
        raise LeaseLost


def renew(conn: Connection, lease: Lease, duration: timedelta) -> None:
    _update_held(conn, lease, _RENEWAL, duration=duration)


def lock_and_renew(conn: Connection, run_id: int, lease: Lease, duration: timedelta) -> runs.Run:
    """Lock a run, and then renew the lease under which it is worked on."""
    renewal = f"UPDATE sync_slices SET {_RENEWAL} WHERE {_HELD}"
    if (run := runs.lock_and_update(conn, run_id, renewal, _ids(lease) | {"duration": duration})) is None:
        raise LeaseLost
    return run


def note_sending(conn: Connection, lease: Lease) -> None:
    _update_held(conn, lease, "is_sending = true")


def note_progress(conn: Connection, lease: Lease) -> None:
    _update_held(conn, lease, "silent_claims = 0, failures = 0")


def any_sending(conn: Connection, run_id: int) -> bool:
    """Whether a live holder of one of the run's slices may have requests in flight to a destination, or a step."""
    return bool(conn.execute(f"SELECT 1 FROM sync_slices WHERE run_id = %s AND {_SENDING}", [run_id]).fetchone())


def advance(conn: Connection, lease: Lease, progress: Progress) -> None:
    _update_held(
        conn,
        lease,
        """checkpoint = %(checkpoint)s, batches = batches + 1, rows_read = rows_read + %(read)s,
           share = least(%(share)s, share), silent_claims = 0, failures = 0""",
        checkpoint=progress.checkpoint,
        read=progress.read,
        share=progress.share,
    )


def note_checkpoint(conn: Connection, lease: Lease, checkpoint: bytes) -> None:
    _update_held(conn, lease, "checkpoint = %(checkpoint)s", checkpoint=checkpoint)


def hand_back(
    conn: Connection, lease: Lease, *, wait: timedelta = timedelta(), failures: int = 0, why: str | None = None
) -> None:
    _update_held(
        conn,
        lease,
        """state = 'ready', not_before = clock_timestamp() + %(wait)s, silent_claims = 0, failures = %(failures)s,
           waiting_for = %(why)s""",
        wait=wait,
        failures=failures,
        why=why,
    )
    _free_share(conn, lease)


def complete(
    conn: Connection,
    lease: Lease,
    then: Kind | None = None,
    checkpoints: Sequence[bytes] = (b"",),
    *,
    is_held: bool = False,
) -> None:
    """End a slice. With `then`, it was its run's only open one, and slices of that kind follow it."""
    _update_held(conn, lease, "state = 'done'")
    if then:
        add(conn, lease.run_id, then, checkpoints, is_held=is_held)
        return
    admit(conn, lease.pool)
    if lease.pool == lease.run_id:  # The holder of a table's slice goes on to the next itself.
        _free_share(conn, lease)


def _free_share(conn: Connection, lease: Lease) -> None:
    """Announce again the slices that were turned away for want of a share."""
    conn.execute("UPDATE sync_slices SET announced_at = NULL WHERE run_id = %s AND state = 'ready'", [lease.run_id])
    wake_workers(conn)


def pause_all(conn: Connection, run_id: int, *, but_sending: bool) -> None:
    conn.execute(
        f"""
        UPDATE sync_slices SET state = 'paused'
         WHERE run_id = %s AND state IN ('ready', 'leased') AND NOT (%s AND {_SENDING})
        """,
        [run_id, but_sending],
    )


def resume_all(conn: Connection, run_id: int) -> None:
    conn.execute(
        """
        UPDATE sync_slices
           SET state = 'ready', not_before = now(), announced_at = NULL, silent_claims = 0, failures = 0,
               waiting_for = NULL
         WHERE run_id = %s AND state = 'paused'
        """,
        [run_id],
    )
    wake_workers(conn)


def remove_all(conn: Connection, run_id: int) -> None:
    conn.execute("DELETE FROM sync_slices WHERE run_id = %s", [run_id])


def checkpoints(conn: Connection, run_id: int, *, first: int = 0) -> list[bytes]:
    """Where each slice that reads stands, from the one numbered `first`."""
    query = "SELECT checkpoint FROM sync_slices WHERE run_id = %s AND kind = 'read' AND number >= %s ORDER BY number"
    return [checkpoint for (checkpoint,) in conn.execute(query, [run_id, first])]


def waiting_for(conn: Connection, run_id: int) -> tuple[str, timedelta] | None:
    """Why the run waits, and for how much longer."""
    return conn.execute(
        """
        SELECT waiting_for, not_before - now() FROM sync_slices
         WHERE pool = %s AND state = 'ready' AND waiting_for IS NOT NULL AND not_before > now()
         ORDER BY not_before DESC LIMIT 1
        """,
        [run_id],
    ).fetchone()


def unclaimed_for(conn: Connection, run_id: int) -> timedelta | None:
    """How long the run has had work that is due. None if it has none, or if a worker holds one of its slices."""
    found = conn.execute(
        """
        SELECT now() - min(not_before) FROM sync_slices WHERE run_id = %s AND state IN ('ready', 'leased')
        HAVING min(not_before) < now() AND NOT bool_or(state = 'leased' AND not_before > now())
        """,
        [run_id],
    ).fetchone()
    return found[0] if found else None


def count_leased(conn: Connection) -> int:
    [(leased,)] = conn.execute("SELECT count(*) FROM sync_slices WHERE state = 'leased' AND not_before > now()")
    return int(leased)


def announce_due(conn: Connection, *, again_after: timedelta, limit: int) -> list[tuple[int, Kind, int]]:
    """Slices that need a message: new, handed back, expired, or announced so long ago that it may be lost."""
    return conn.execute(
        f"""
        WITH due AS MATERIALIZED (
            SELECT id FROM sync_slices
             WHERE {_DUE} AND (announced_at IS NULL OR announced_at < now() - %s)
             ORDER BY not_before, id LIMIT %s FOR UPDATE SKIP LOCKED
        ), announced AS (
            UPDATE sync_slices s SET announced_at = now() FROM due WHERE s.id = due.id
            RETURNING s.id, s.kind, s.token, s.not_before
        )
        SELECT id, kind, token FROM announced ORDER BY not_before, id
        """,
        [again_after, limit],
    ).fetchall()


def unannounce(conn: Connection, slice_ids: list[int]) -> None:
    conn.execute(
        """
        UPDATE sync_slices SET announced_at = NULL
         WHERE id IN (SELECT id FROM sync_slices WHERE id = ANY(%s) FOR UPDATE SKIP LOCKED)
        """,
        [slice_ids],
    )


def next_due_in(conn: Connection) -> timedelta | None:
    [(wait,)] = conn.execute(
        "SELECT min(not_before) - now() FROM sync_slices WHERE state IN ('ready', 'leased') AND announced_at IS NULL"
    )
    return wait if isinstance(wait, timedelta) else None
