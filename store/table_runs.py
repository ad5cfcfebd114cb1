"""The syncs and runs of the tables in a sync of many. Whoever changes them all locks the whole's run first."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import msgspec
from psycopg import Connection

from ..config.masking import masked
from ..config.sync import TABLE_MARK, Masked, Sync
from ..records.receipt import LIVE, Counts, Status
from ..records.rows import Scalar
from ..records.schema_changes import SchemaChange
from ..records.tables import Table
from .runs import Phase, Run

_COUNTS = tuple(Counts.__annotations__)
_SUMMED = (*_COUNTS, "staged")
_IS_LIVE = "status IN ('queued', 'running')"


class NewRun(NamedTuple):
    sync: Sync
    scope: dict[str, Scalar]
    group: int
    retry_of: int | None = None


class TableRun(NamedTuple):
    """The few columns of a table's run that the whole goes by."""

    id: int
    sync: str
    status: Status
    phase: Phase
    table_group: int
    restarts: int
    error_code: str | None
    error_message: str | None
    notices: dict[str, str]
    schema_changes: list[SchemaChange]
    counts: list[int]

    @property
    def label(self) -> str:
        return self.sync.partition(TABLE_MARK)[2]

    @property
    def is_live(self) -> bool:
        return self.status in LIVE

    @property
    def named_counts(self) -> Counts:
        return cast(Counts, dict(zip(_COUNTS, self.counts, strict=True)))


class Standing(NamedTuple):
    """One table of a sync, or of one run of it, as the lists of failures need to know it."""

    sync: str
    run_id: int | None
    has_succeeded: bool
    has_failures: bool  # Whether it may have failed records, owed rows or dead letters.

    @property
    def label(self) -> str:
        return self.sync.partition(TABLE_MARK)[2]


class Tally(NamedTuple):
    """How far a whole's tables have got. One that has ended counts as read too."""

    total: int
    read: int
    ended: int


def tally(conn: Connection, whole_id: int) -> Tally:
    query = f"""SELECT count(*), count(*) FILTER (WHERE phase <> 'reading' OR NOT {_IS_LIVE}),
                       count(*) FILTER (WHERE NOT {_IS_LIVE}) FROM sync_runs WHERE whole_id = %s"""
    [counts] = conn.execute(query, [whole_id])
    return Tally(*counts)


def standings(conn: Connection, whole: str, whole_id: int | None) -> list[Standing]:
    """The tables of this run or, with none, all that the sync has ever had."""
    # Unlike EXISTS, LIMIT is never turned into a hash of all failures.
    of_run = """
        SELECT sync, id, status IN ('completed', 'completed_with_failures'), coalesce(
                   (SELECT true FROM sync_failed_records WHERE run_id = r.id ORDER BY position LIMIT 1),
                   (SELECT true FROM sync_owed_rows WHERE sync = r.sync ORDER BY scope, identity LIMIT 1),
                   (SELECT true FROM sync_run_letters WHERE run_id = r.id ORDER BY place LIMIT 1), false)
          FROM sync_runs r WHERE whole_id = %s"""
    of_sync = """
        SELECT name, NULL, true, coalesce(
                   (SELECT true FROM sync_owed_rows WHERE sync = d.name ORDER BY scope, identity LIMIT 1),
                   (SELECT true FROM sync_dead_letters WHERE sync = d.name ORDER BY id LIMIT 1),
                   (SELECT true FROM sync_runs WHERE sync = d.name AND failed > 0 AND error_code IS NOT NULL LIMIT 1),
                   false)
          FROM sync_definitions d WHERE whole = %s"""
    return sorted(map(Standing._make, conn.execute(of_run if whole_id else of_sync, [whole_id or whole])))


def of_whole(conn: Connection, whole_id: int, *, lock: bool = False) -> list[TableRun]:
    columns = ", ".join([*TableRun._fields[:-1], f"ARRAY[{', '.join(_COUNTS)}]"])
    query = f"SELECT {columns} FROM sync_runs WHERE whole_id = %s ORDER BY id {'FOR NO KEY UPDATE' * lock}"
    return list(map(TableRun._make, conn.execute(query, [whole_id])))


def summed_by_whole(totals: str) -> str:
    """A query of `sync` and `total`, from one of the same in which each table still counts for itself."""
    return f"""SELECT coalesce(whole, name) AS sync, sum(total)::bigint AS total
                 FROM ({totals}) totals JOIN sync_definitions ON name = sync GROUP BY 1"""


def syncs_of(conn: Connection, whole: str) -> list[str]:
    """The names of the syncs of all the tables that this sync has ever had."""
    query = "SELECT name FROM sync_definitions WHERE whole = %s ORDER BY name"
    return [name for (name,) in conn.execute(query, [whole])]


def known_tables(conn: Connection, whole: str) -> dict[str, Table]:
    """By its sync's name, each table that this sync has ever had, as the source last described it."""
    found = conn.execute("SELECT name, definition FROM sync_definitions WHERE whole = %s ORDER BY name", [whole])
    return {name: msgspec.json.decode(definition, type=_OfTable).table for name, definition in found}


class _OfTable(msgspec.Struct):
    table: Table


def put(conn: Connection, whole: Run, new: Sequence[NewRun]) -> None:
    """Make these runs and their syncs. A table that already has a run in the whole is given the new definition."""
    names, definitions = [run.sync.name for run in new], [_stored(run.sync) for run in new]
    if not whole.kind.sends_owed:
        conn.execute(
            """
            INSERT INTO sync_definitions AS d (name, definition, secrets, workspace, whole)
            SELECT name, definition, NULL, %s, %s FROM unnest(%s::text[], %s::text[]) AS new (name, definition)
                ON CONFLICT (name) DO UPDATE SET (definition, workspace) = (excluded.definition, excluded.workspace)
             WHERE d.definition <> excluded.definition
            """,
            [whole.snapshot.workspace, whole.sync, names, definitions],
        )
    conn.execute(
        """
        WITH new AS (
            SELECT * FROM unnest(%(names)s::text[], %(definitions)s::text[], %(scopes)s::text[], %(groups)s::int[],
                                 %(retries)s::bigint[]) WITH ORDINALITY AS n (sync, definition, scope, number, of, nth)
        ), renewed AS (
            UPDATE sync_runs r SET (definition, table_group) = (new.definition, number)
              FROM new WHERE whole_id = %(whole)s AND r.sync = new.sync RETURNING r.sync
        )
        INSERT INTO sync_runs (job_run_id, sync, definition, secrets, concurrency, parameters, scope, allow_mass_delete,
                               kind, retry_of, to_new_destination, whole_id, table_group)
        SELECT job_run_id, new.sync, new.definition, NULL, %(concurrency)s, parameters, new.scope, allow_mass_delete,
               kind, of, to_new_destination, id, number
          FROM new, sync_runs WHERE id = %(whole)s AND new.sync NOT IN (TABLE renewed) ORDER BY nth
        """,
        {
            "whole": whole.id,
            "concurrency": whole.snapshot.concurrency,
            "names": names,
            "definitions": definitions,
            "scopes": [json.dumps(run.scope, sort_keys=True) for run in new],
            "groups": [run.group for run in new],
            "retries": [run.retry_of for run in new],
        },
    )


def _stored(sync: Sync) -> str:
    """The definition with no secret in it, sealed or not. A worker takes those from the whole's run."""
    public, originals = masked(sync)
    paths = [*(secret.path for secret in sync.masked), *originals]
    return msgspec.json.encode(msgspec.structs.replace(public, masked=tuple(Masked(it, b"") for it in paths))).decode()


def regroup(conn: Connection, groups: Mapping[int, int]) -> None:
    query = """UPDATE sync_runs r SET table_group = number
                 FROM unnest(%s::bigint[], %s::int[]) AS g (id, number) WHERE r.id = g.id"""
    conn.execute(query, [list(groups), list(groups.values())])


def remove(conn: Connection, run_ids: list[int]) -> None:
    conn.execute("DELETE FROM sync_runs WHERE id = ANY(%s)", [run_ids])


def set_width(conn: Connection, whole_id: int, slices: int) -> None:
    """Let so many slices of the tables be open at once, beside the whole's own."""
    conn.execute("UPDATE sync_runs SET concurrency = %s WHERE id = %s", [slices + 1, whole_id])


def any_other_is_live(conn: Connection, whole_id: int, run_id: int) -> bool:
    query = "SELECT 1 FROM sync_runs WHERE whole_id = %s AND id <> %s AND status IN ('queued', 'running') LIMIT 1"
    return conn.execute(query, [whole_id, run_id]).fetchone() is not None


def note_snapshot(conn: Connection, whole_id: int, snapshot: str) -> None:
    conn.execute(
        "UPDATE sync_runs SET source_snapshot = %(it)s WHERE id = %(id)s OR (whole_id = %(id)s AND phase = 'reading')",
        {"it": snapshot, "id": whole_id},
    )


def keep_snapshot(conn: Connection, run: Run) -> None:
    """Give a table's run back the snapshot that it had before it began again."""
    conn.execute("UPDATE sync_runs SET source_snapshot = %s WHERE id = %s", [run.source_snapshot, run.id])


def start(conn: Connection, run_ids: list[int]) -> None:
    conn.execute("UPDATE sync_runs SET status = 'running' WHERE id = ANY(%s) AND status = 'queued'", [run_ids])


def set_phase(conn: Connection, run_ids: list[int], phase: Phase) -> None:
    conn.execute(f"UPDATE sync_runs SET phase = %s WHERE id = ANY(%s) AND {_IS_LIVE}", [phase, run_ids])


def start_over(conn: Connection, run_ids: list[int]) -> None:
    """Have the next round read these tables again."""
    conn.execute("UPDATE sync_runs SET phase = 'reading', restarts = restarts + 1 WHERE id = ANY(%s)", [run_ids])


def add_up(conn: Connection, whole_id: int) -> None:
    """Make the whole's counts and effort the sums of its tables'."""
    sums = ", ".join(f"coalesce(sum({name}), 0)" for name in _SUMMED)
    conn.execute(
        f"""
        UPDATE sync_runs
           SET ({", ".join(_SUMMED)}) = (SELECT {sums} FROM sync_runs WHERE whole_id = %(id)s),
               effort_of_tables = (SELECT coalesce(json_object_agg(key, total), '{{}}') FROM (
                   SELECT key, sum(value::float8) AS total FROM sync_runs, json_each_text(timesheet -> 'effort')
                    WHERE whole_id = %(id)s GROUP BY key) totals)
         WHERE id = %(id)s
        """,
        {"id": whole_id},
    )
