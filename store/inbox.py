"""The inbox: messages that have been acknowledged to their sender, until they are accounted for."""

from collections.abc import Sequence

from psycopg import Connection

from ..records.sources import Message
from .journal import array_literal
from .planner import without
from .runs import IS_IDLE, Run

_ADDING_LOCK_CLASS = 0x52434942  # Shared by those who add to one sync's inbox.
_HIGHEST_ID = 2**63 - 1


def add(conn: Connection, sync: str, messages: Sequence[Message]) -> None:
    """Store messages. One that comes again while its first copy is still here is stored once."""
    conn.execute(
        """
        WITH gate AS MATERIALIZED (SELECT pg_advisory_xact_lock_shared(%s, hashtext(%s)))
        INSERT INTO sync_inbox (sync, message_id, body)
        SELECT %s, new.* FROM gate, unnest(%b::text[], %b::bytea[]) AS new ON CONFLICT DO NOTHING
        """,
        [_ADDING_LOCK_CLASS, sync, sync, [message.id for message in messages], [message.body for message in messages]],
    )


def size(conn: Connection, sync: str) -> tuple[int, int]:
    """How many messages wait, and their bytes."""
    [(count, total)] = conn.execute(
        "SELECT count(*), coalesce(sum(length(body)), 0) FROM sync_inbox WHERE sync = %s", [sync]
    )
    return count, total


def last_id(conn: Connection, sync: str) -> int:
    [(last,)] = conn.execute("SELECT coalesce(max(id), 0) FROM sync_inbox WHERE sync = %s", [sync])
    return int(last)


def settled_last_id(conn: Connection, sync: str) -> int:
    """The highest id, once additions under way have ended, so that none can later appear below it."""
    with conn.transaction():
        conn.execute("SELECT pg_advisory_xact_lock(%s, hashtext(%s))", [_ADDING_LOCK_CLASS, sync])
        return last_id(conn, sync)


def unattended_syncs(conn: Connection, *, only: str | None = None) -> list[str]:
    """The `ingest` syncs that have rows here and no live run."""
    # With EXISTS, the planner would scan the table, which is mostly deleted rows, in place of its index.
    query = f"""
        SELECT name FROM sync_definitions d
         WHERE ingests AND coalesce(name = %s, true) AND {IS_IDLE}
           AND (SELECT max(id) FROM sync_inbox WHERE sync = d.name) IS NOT NULL"""
    return [name for (name,) in conn.execute(query, [only])]


def page(
    conn: Connection, sync: str, *, after: int, limit: int, max_bytes: int, last: int = _HIGHEST_ID
) -> list[tuple[int, bytes]]:
    """The ids and bodies that follow `after`. A page of large messages is cut short."""
    query = """
        SELECT id, body
          FROM (SELECT *, sum(length(body)) OVER (ORDER BY id) - length(body) AS before
                  FROM (SELECT id, body FROM sync_inbox
                         WHERE sync = %s AND id > %s AND id <= %s ORDER BY id LIMIT %s) page) sized
         WHERE before < %s ORDER BY id"""
    with without(conn, "sort"):
        return conn.execute(query, [sync, after, last, limit, max_bytes], binary=True).fetchall()


def _change(conn: Connection, action: str, run: Run, ids: list[int]) -> None:
    """Update or delete these messages, without reading the whole inbox.

    It is often analysed while empty, and the planner would then read all of it for each batch. The range of ids
    bounds what is read. Unprepared, the list is a constant, which Postgres hashes.
    """
    conn.execute(
        f"{action} WHERE sync = %(sync)s AND id BETWEEN %(first)s AND %(last)s AND id = ANY(%(ids)s::bigint[])",
        {
            "sync": run.sync,
            "generation": run.generation,
            "first": min(ids),
            "last": max(ids),
            "ids": array_literal(ids),
        },
        prepare=False,
    )


def mark_consumed(conn: Connection, run: Run, ids: list[int]) -> None:
    """Note that this run has staged these messages. `remove_consumed` deletes them once it has published."""
    _change(conn, "UPDATE sync_inbox SET consumed_in = %(generation)s", run, ids)


def remove_consumed(conn: Connection, run: Run) -> None:
    conn.execute("DELETE FROM sync_inbox WHERE sync = %s AND consumed_in = %s", [run.sync, run.generation])


def remove(conn: Connection, run: Run, ids: list[int]) -> None:
    _change(conn, "DELETE FROM sync_inbox", run, ids)
