"""Pages of a run's dead letters, each found by key."""

from psycopg import Connection
from psycopg.rows import class_row

from .dead_letters import DeadLetter
from .planner import without


def letter_places(conn: Connection, run_id: int, *, after: int, limit: int) -> dict[int, int]:
    """Each letter's place by its id, in the order the run met them."""
    query = "SELECT letter_id, place FROM sync_run_letters WHERE run_id = %s AND place > %s ORDER BY place LIMIT %s"
    with without(conn, "sort"):
        return dict(conn.execute(query, [run_id, after, limit]).fetchall())


def letters(conn: Connection, ids: list[int], *, max_bytes: int) -> list[DeadLetter]:
    """The first of them that fit, and at least one."""
    query = f"""
        SELECT {", ".join(DeadLetter.__dataclass_fields__)}
          FROM (SELECT l.*, place, sum(length(body)) OVER (ORDER BY place) - length(body) AS before
                  FROM unnest(%s::bigint[]) WITH ORDINALITY AS asked (wanted, place),
                       LATERAL (SELECT * FROM sync_dead_letters WHERE id = wanted LIMIT 1) l) sized
         WHERE before < %s ORDER BY place"""
    return conn.cursor(row_factory=class_row(DeadLetter)).execute(query, [ids, max_bytes], binary=True).fetchall()
