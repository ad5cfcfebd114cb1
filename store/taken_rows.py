"""Taken rows: those that a direct destination has, although no checkpoint covers them. A resumed run skips them."""

from collections.abc import Mapping

from psycopg import Connection

from .journal import array_literal
from .runs import Run

_IS_UNCOUNTED = "counted_in IS DISTINCT FROM %(generation)s"
_BY_ANOTHER_RUN = 0  # In place of a generation.


def outlast_the_read(run: Run) -> bool:
    """Whether the run appends rows that must not be doubled, and knows them wherever a later read meets them."""
    return run.snapshot.mode.appends and (run.snapshot.remembers or run.kind.sends_owed)


def inherit(conn: Connection, run: Run, state: int) -> None:
    """Give the run the rows that the sync's stopped runs sent under this memory."""
    conn.execute(
        f"""
        WITH moved AS (DELETE FROM sync_taken_rows t USING sync_runs r
                        WHERE r.id = t.run_id AND r.sync = %(sync)s AND r.state = %(state)s AND r.id < %(run)s
                    RETURNING slot, content)
        INSERT INTO sync_taken_rows SELECT %(run)s, slot, content, {_BY_ANOTHER_RUN} FROM moved ON CONFLICT DO NOTHING
        """,
        {"run": run.id, "sync": run.sync, "state": state},
    )


def exist_under(conn: Connection, sync: str, state: int) -> bool:
    """Whether any run that used this memory has left some."""
    query = "SELECT 1 FROM sync_taken_rows JOIN sync_runs r ON r.id = run_id WHERE sync = %s AND state = %s LIMIT 1"
    return bool(conn.execute(query, [sync, state]).fetchone())


def add(conn: Connection, run: Run, contents: Mapping[int, int], *, are_counted: bool) -> None:
    """Record the hash of the row that the destination took for each slot."""
    conn.execute(
        """
        INSERT INTO sync_taken_rows SELECT %s, unnest(%s::bigint[]), unnest(%s::bigint[]), %s
            ON CONFLICT (run_id, slot) DO UPDATE SET content = excluded.content, counted_in = excluded.counted_in
        """,
        [
            run.id,
            array_literal(list(contents)),
            array_literal(list(contents.values())),
            run.generation if are_counted else None,
        ],
    )


def pop(conn: Connection, run: Run, slots: list[int]) -> dict[int, int]:
    """Remove these slots, and return the hashes of those whose rows the present read has not counted."""
    found = conn.execute(
        f"""
        DELETE FROM sync_taken_rows WHERE ctid = ANY(ARRAY(
            SELECT found.ctid FROM unnest(%(slots)s::bigint[]) AS wanted, LATERAL (
                SELECT ctid FROM sync_taken_rows WHERE run_id = %(run)s AND slot = wanted OFFSET 0) found))
        RETURNING slot, content, {_IS_UNCOUNTED}
        """,
        {"run": run.id, "generation": run.generation, "slots": array_literal(slots)},
    )
    return {slot: content for slot, content, is_uncounted in found if is_uncounted}


def exist(conn: Connection, run_id: int) -> bool:
    return bool(conn.execute("SELECT 1 FROM sync_taken_rows WHERE run_id = %s LIMIT 1", [run_id]).fetchone())


def uncounted(conn: Connection, run: Run) -> int:
    """How many of its own the run's present read has yet to meet. None once it has been read to its end."""
    query = f"""SELECT count(*) FROM sync_taken_rows
                 WHERE run_id = %(run)s AND {_IS_UNCOUNTED} AND counted_in IS DISTINCT FROM {_BY_ANOTHER_RUN}"""
    [(rows,)] = conn.execute(query, {"run": run.id, "generation": run.generation})
    return int(rows) if run.phase == "reading" else 0


def remove_all(conn: Connection, run_id: int) -> None:
    conn.execute("DELETE FROM sync_taken_rows WHERE run_id = %s", [run_id])
