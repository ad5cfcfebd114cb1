"""The hashes that a verify's looks gather, and the keys that they make suspect. They go when the verify ends."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from psycopg import Connection

from ..records.errors import Side
from .database import in_pages
from .journal import array_literal
from .planner import probed

Excuse = Literal["owed", "behind"]

_WORK_MEMORY = "64MB"
_ROWS_A_PAGE = 5000


class SuspectRow(NamedTuple):
    """One side's row of a suspect key, as a second look saw it."""

    position: int
    is_source: bool
    identity: int
    content: int
    record: str
    cells: bytes
    excuse: Excuse | None


def add(
    conn: Connection, run_id: int, slice_number: int, side: Side, identities: list[int], contents: list[int]
) -> None:
    conn.execute(
        "INSERT INTO sync_row_hashes VALUES (%s, %s, %s, %s, %s, %s::bigint[], %s::bigint[])",
        [
            run_id,
            slice_number,
            side == "source",
            len(contents),
            sum(contents),
            *map(array_literal, (identities, contents)),
        ],
    )


def add_agreeing(conn: Connection, run_id: int, slice_number: int, rows: int) -> None:
    """Count rows that both sides are known to have, with no need of their hashes."""
    query = "INSERT INTO sync_row_hashes SELECT %s, %s, side, %s, 0, '{}', '{}' FROM unnest('{t,f}'::boolean[]) side"
    conn.execute(query, [run_id, slice_number, rows])


def add_suspect_rows(conn: Connection, run_id: int, slice_number: int, rows: Iterable[SuspectRow]) -> None:
    with conn.cursor().copy("COPY sync_suspect_rows FROM STDIN") as copy:
        for row in rows:
            copy.write_row((run_id, slice_number, *row))


def remove(conn: Connection, run_id: int, *, slice_number: int | None = None) -> None:
    """Remove what a look has gathered, or only what one of its slices has."""
    for table in ("sync_row_hashes", "sync_suspect_rows"):
        query = f"DELETE FROM {table} WHERE run_id = %s AND coalesce(slice = %s::integer, true)"
        conn.execute(query, [run_id, slice_number])


def count(conn: Connection, run_id: int, side: Side) -> int:
    """How many of a side's rows a first look has met, for a run or for all its tables."""
    query = """SELECT coalesce(sum(rows), 0) FROM sync_row_hashes WHERE is_source = %(side)s
                  AND run_id = ANY(ARRAY(SELECT id FROM sync_runs WHERE whole_id = %(run)s) || %(run)s::bigint)"""
    [(rows,)] = conn.execute(query, {"run": run_id, "side": side == "source"})
    return int(rows)


def suspect_the_unmatched(conn: Connection, run_id: int) -> int:
    """Make a suspect of each key whose rows the first look did not find alike on both sides, and count them."""
    remove_suspects(conn, run_id)
    sign = "CASE WHEN is_source THEN 1 ELSE -1 END"
    totals = f"SELECT sum({sign} * rows) <> 0 OR sum({sign} * total) <> 0 FROM sync_row_hashes WHERE run_id = %s"
    [(differ,)] = conn.execute(totals, [run_id])
    if not differ:
        return 0
    conn.execute(f"SET LOCAL work_mem = '{_WORK_MEMORY}'; SET LOCAL jit = off")
    return conn.execute(
        f"""
        INSERT INTO sync_suspects SELECT DISTINCT %(run)s::bigint, identity
          FROM (SELECT unnest(identities) AS identity, unnest(contents) AS content, {sign} AS sign
                  FROM sync_row_hashes WHERE run_id = %(run)s) hashed
         GROUP BY identity, content HAVING sum(sign) <> 0
        """,
        {"run": run_id},
    ).rowcount


def suspect_the_differences(conn: Connection, run_id: int, kinds: Sequence[str]) -> None:
    remove_suspects(conn, run_id)
    query = """INSERT INTO sync_suspects
               SELECT DISTINCT run_id, identity FROM sync_differences WHERE run_id = %s AND kind = ANY(%s)"""
    conn.execute(query, [run_id, list(kinds)])


def remove_suspects(conn: Connection, run_id: int) -> None:
    conn.execute("DELETE FROM sync_suspects WHERE run_id = %s", [run_id])


def first_suspects(conn: Connection, run_id: int, *, limit: int) -> set[int]:
    query = "SELECT ARRAY(SELECT identity FROM sync_suspects WHERE run_id = %s LIMIT %s)"
    [(found,)] = conn.execute(query, [run_id, limit])
    return set(found)


def suspects_among(conn: Connection, run_id: int, identities: list[int]) -> set[int]:
    query = probed("sync_suspects", "run_id = %(run)s AND identity = id", "identity")
    return {identity for (identity,) in conn.execute(query, {"run": run_id, "ids": array_literal(identities)})}


def note_in_source(conn: Connection, run_id: int, identities: list[int]) -> None:
    found = probed("sync_suspects", "run_id = %(run)s AND identity = id")
    query = f"UPDATE sync_suspects SET is_in_source = true WHERE ctid = ANY(ARRAY({found}))"
    conn.execute(query, {"run": run_id, "ids": array_literal(identities)}, prepare=False)


def suspect_rows(conn: Connection, run_id: int) -> Iterator[SuspectRow]:
    """Yield the second look's rows, key by key, and each side's in its own order."""
    query = f"""SELECT {", ".join(SuspectRow._fields)} FROM sync_suspect_rows
                 WHERE run_id = %(run)s ORDER BY identity, slice, position"""
    for page in in_pages(conn, query, {"run": run_id}):
        yield from map(SuspectRow._make, page)


def records(conn: Connection, run_id: int, *, are_in_source: bool) -> Iterator[list[str]]:
    """Yield the keys that a repair has met in the source, or else the extra keys that it has not."""
    query = """SELECT record FROM sync_differences JOIN sync_suspects USING (run_id, identity)
                WHERE run_id = %(run)s AND is_in_source = %(met)s AND (is_in_source OR kind = 'extra')
                  AND record <> 'null'"""
    for page in in_pages(conn, query, {"run": run_id, "met": are_in_source}):
        yield [record for (record,) in page]
