"""What a verify keeps: where it stands, the differences that it has found, and the verdict that outlives it."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec
from psycopg import Connection

from ..records.checksums import KeyRange
from ..records.receipt import DifferenceKind
from .database import in_pages
from .runs import Run

Stage = Literal["sums", "source", "destination", "repair"]
Look = Literal["first", "second"]

_OF_THE_RUN = "(SELECT id FROM sync_runs WHERE whole_id = %(run)s UNION ALL SELECT %(run)s)"


class Comparison(msgspec.Struct, kw_only=True):
    """Where a verify stands. Its slices are all of one stage."""

    stage: Stage = "source"
    look: Look = "first"
    fields: dict[str, str] = {}  # Those that the shaped rows have had, each with its declared type or nothing.
    # Set where both ends hash their own rows: the ranges that differ, and the source's column for each field.
    ranges: list[KeyRange] | None = None
    origins: dict[str, str] = {}
    has_repaired: bool = False
    was_empty: bool = False  # Whether the first look found no row in the destination.


class Found(NamedTuple):
    identity: int
    record: str
    kind: DifferenceKind
    columns: str


class Standing(NamedTuple):
    """The latest verdict on a sync. For one of many tables, it adds up the latest on each."""

    job_run_id: str  # Of the latest verify that found a difference which still stands, or else of the latest.
    verified_at: datetime
    tally: Counter[str]
    differences: int


def begin(conn: Connection, run_id: int, comparison: Comparison) -> None:
    remove_differences(conn, run_id)
    conn.execute("DELETE FROM sync_comparisons WHERE run_id = %s", [run_id])
    conn.execute("INSERT INTO sync_comparisons VALUES (%s, %s)", [run_id, msgspec.msgpack.encode(comparison)])


def get(conn: Connection, run_id: int) -> Comparison:
    [(state,)] = conn.execute("SELECT state FROM sync_comparisons WHERE run_id = %s", [run_id], binary=True)
    return msgspec.msgpack.decode(state, type=Comparison)


def save(conn: Connection, run_id: int, comparison: Comparison) -> None:
    query = "UPDATE sync_comparisons SET state = %s WHERE run_id = %s"
    conn.execute(query, [msgspec.msgpack.encode(comparison), run_id])


def tally(conn: Connection, run_id: int) -> Counter[str]:
    [(counts,)] = conn.execute("SELECT tally FROM sync_comparisons WHERE run_id = %s", [run_id])
    return Counter(counts)


def set_tally(conn: Connection, run: Run, counts: Mapping[str, int]) -> None:
    differences = sum(counts.get(kind, 0) for kind in kinds_that_count(run))
    query = "UPDATE sync_comparisons SET (tally, differences) = (%s, %s) WHERE run_id = %s"
    conn.execute(query, [json.dumps(counts), differences, run.id])


def kinds_that_count(run: Run) -> list[DifferenceKind]:
    """An extra row is a fault only where the sync's mode would have deleted it."""
    return ["missing", "changed", "extra"] if run.snapshot.always_removes_rows else ["missing", "changed"]


def tallies(conn: Connection, run_id: int) -> dict[int, tuple[Counter[str], int]]:
    """The tally and the number of differences of a run, or of each of its tables' runs, by its id."""
    query = f"SELECT run_id, tally, differences FROM sync_comparisons WHERE run_id IN {_OF_THE_RUN}"
    return {id_: (Counter(counts), number) for id_, counts, number in conn.execute(query, {"run": run_id})}


def add_differences(conn: Connection, run_id: int, found: Iterable[Found]) -> None:
    with conn.cursor().copy("COPY sync_differences (run_id, identity, record, kind, columns) FROM STDIN") as copy:
        for difference in found:
            copy.write_row((run_id, *difference))


def remove_differences(conn: Connection, run_id: int, *, keeps_extra: bool = False) -> None:
    conn.execute(
        "DELETE FROM sync_differences WHERE run_id = %s AND NOT (%s AND kind = 'extra')", [run_id, keeps_extra]
    )


def differences(conn: Connection, run_id: int) -> Iterator[tuple[str, Found]]:
    """Yield what a run, or the runs of its tables, found. Each comes with the name of its sync."""
    query = f"""SELECT sync, identity, record, d.kind, columns FROM sync_differences d JOIN sync_runs r ON r.id = run_id
                 WHERE run_id IN {_OF_THE_RUN} ORDER BY run_id, d.kind = 'extra', length(record), record, d.id"""
    for page in in_pages(conn, query, {"run": run_id}):
        yield from ((sync, Found(*found)) for sync, *found in page)


def page_of_differences(conn: Connection, run_id: int, *, after: int, limit: int) -> list[tuple[int, str, Found]]:
    """As `differences`, but in the order of their ids, which come first."""
    found = conn.execute(
        f"""
        SELECT d.id, sync, identity, record, d.kind, columns FROM sync_runs r, LATERAL (
            SELECT * FROM sync_differences WHERE run_id = r.id AND id > %(after)s ORDER BY id LIMIT %(limit)s) d
         WHERE r.id IN {_OF_THE_RUN} ORDER BY d.id LIMIT %(limit)s
        """,
        {"run": run_id, "after": after, "limit": limit},
    )
    return [(id_, sync, Found(*rest)) for id_, sync, *rest in found]


def note_verdict(conn: Connection, run: Run) -> bool:
    """Make what an ending verify found the sync's standing, and return whether it found differences."""
    if not run.snapshot.has_tables:
        conn.execute("DELETE FROM sync_verdicts WHERE sync = %s", [run.sync])
        conn.execute(
            """
            INSERT INTO sync_verdicts (sync, whole, job_run_id, tally, differences)
            SELECT %s, %s, %s, tally, differences FROM sync_comparisons WHERE run_id = %s
            """,
            [run.sync, run.snapshot.own_name, run.job_run_id, run.id],
        )
    if not (run.whole_id or run.snapshot.only_tables):  # Any other is of a table that the sync no longer has.
        conn.execute("DELETE FROM sync_verdicts WHERE whole = %s AND job_run_id <> %s", [run.sync, run.job_run_id])
    return any(number for _, number in tallies(conn, run.id).values())


def standings(conn: Connection, *, only: str | None = None) -> dict[str, Standing]:
    query = """SELECT whole, job_run_id, verified_at, tally, differences FROM sync_verdicts
                WHERE coalesce(whole = %s, true) ORDER BY differences > 0, verified_at"""
    found: dict[str, Standing] = {}
    for whole, job_run_id, verified_at, counts, number in conn.execute(query, [only]):
        before = found.get(whole, Standing("", verified_at, Counter(), 0))
        latest = max(verified_at, before.verified_at)
        found[whole] = Standing(job_run_id, latest, before.tally + Counter(counts), before.differences + number)
    return found
