"""Publishing: one transaction that moves the staged rows into the target."""

from collections.abc import Iterator

from psycopg import Connection

from ....config.sync import Sync
from ....records.destinations import Judge
from ....records.errors import StartOver, TransientError, destination_refused
from ....records.halving import halve
from ....records.outcome import Fault, Reason, Refusal
from ....records.schema_changes import SchemaChange
from ...shared.scope import check_scope_fields
from ...shared.tables import PUBLISHING
from ..client import count, fault_of, quoted, run
from . import source_rows
from .catalog import Table
from .deleting import clear, delete_absent, delete_lost_children
from .inserting import Insertion, among
from .layout import FIELDS, POSITION, SOURCE_ROW, Layout
from .scope import Scope
from .staging import Staging, ddl
from .target import Target

_CHUNK_ROWS = 2000
_WORK_MEMORY = "64MB"


class Publisher:
    def __init__(self, conn: Connection, sync: Sync, staging: Staging, target: Target, judge: Judge) -> None:
        self._conn = conn
        self._sync = sync
        self._staging = staging
        self._target = target
        self._judge = judge
        self._layout = staging.layout()
        self._key = target.key_columns(self._layout)
        self._refused = 0
        self._rebuilt: list[SchemaChange] = []

    def publish(self, token: int, staged_rows: int) -> None:
        conn, target = self._conn, self._target
        self._judge.begin()
        with conn.transaction():
            if count(conn, self._staging.rows) != staged_rows:
                raise StartOver("staging_lost", "The staging table does not hold the rows that were written to it.")
        if staged_rows:
            check_scope_fields(self._sync, self._layout.staged)
        with ddl(conn, target.sql):
            self._staging.hold(PUBLISHING, token)
            table = target.find()
            # A run that its stamp or the brakes will stop must not change the table's shape either.
            target.stamps.check(self._judge)
            rows_before = Scope(conn, self._sync, target, table).count() if table and self._sync.clears else None
            self._judge.approve(rows_before=rows_before, rows_after=staged_rows)
            if table is None:
                self._publish_as_new_table(staged_rows)
                return
            if not target.is_rebuilt(table):
                self._judge.changing(target.fit(table, self._layout))
        with conn.transaction():
            self._staging.hold(PUBLISHING, token)
            self._publish_into_table(staged_rows)

    def _publish_as_new_table(self, staged_rows: int) -> None:
        """Renames the staging table to be the target. If some rows may not go in, all are inserted instead."""
        if self._sync.within or self._sync.removes_children or fault_of(self._conn, self._rename_staging):
            self._target.create(self._layout)
            self._publish_into_table(staged_rows, is_new=True)
        else:
            self._commit(staged_rows, None, staged_rows)

    def _rename_staging(self) -> None:
        rows = self._staging.rows
        dropped = ", ".join(f"DROP IF EXISTS {name}" for name in (POSITION, SOURCE_ROW, FIELDS))
        run(self._conn, f"ALTER TABLE {rows} {dropped}, RESET (autovacuum_enabled)")
        run(self._conn, f"ALTER TABLE {rows} SET SCHEMA {quoted(self._target.schema)}")
        moved = quoted(self._target.schema, self._staging.rows_name)
        run(self._conn, f"ALTER TABLE {moved} RENAME TO {quoted(self._target.name)}")
        self._target.finish_new(self._layout)

    def _publish_into_table(self, staged_rows: int, *, is_new: bool = False) -> None:
        conn, target, rows = self._conn, self._target, self._staging.rows
        # Deferred constraints would otherwise speak only at the commit, too late to find their rows.
        run(conn, f"SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL work_mem = '{_WORK_MEMORY}'; SET LOCAL jit = off")
        families = self._judge.families() if self._sync.removes_children else None
        removes = self._sync.removes_rows or families is not None
        lock = "EXCLUSIVE" if removes else "ROW EXCLUSIVE"
        # A wait for a table or a row ends, so that the worker is freed and a cancel is noticed. The engine retries.
        run(conn, f"SET LOCAL lock_timeout = '10s'; LOCK TABLE {target.sql} IN {lock} MODE")
        table = target.read()
        if not is_new:
            target.stamps.check(self._judge)
        if not target.is_rebuilt(table) and target.misfits(table, self._layout):
            raise TransientError("destination_unavailable", f"The columns of {target.where} keep changing.")
        scope = Scope(conn, self._sync, target, table)
        rows_before, merge = scope.count() if removes else None, self._sync.mode.upserts
        if self._sync.clears:
            merge = clear(conn, target, table, scope, rows, self._key) or merge
        if target.is_rebuilt(table):
            self._rebuilt = target.rebuild(table, self._layout)
            table = target.read()
        # A new row may need a unique value that an old one holds; but an update may be what frees an old row.
        deleted = 0 if table.refers_to_itself else self._delete_absent(table, scope)
        insertion = Insertion(conn, rows, self._layout, target.sql, table, self._key if merge else [], self._sync.name)
        needs_care = insertion.sparse_fields or scope.strays(rows, self._layout, insertion.key, "true", limit=1)
        held_back = self._insert_in_parts(insertion, scope) if needs_care or insertion.attempt_all(staged_rows) else {}
        if table.refers_to_itself and (deleted := self._delete_absent(table, scope)):
            held_back = _retry(insertion, held_back, "duplicate_key", "missing_reference")
        self._report(held_back)
        if families:
            deleted = delete_lost_children(conn, target, table, scope, self._key_layout(), families)
        rows_after = scope.count() if removes else staged_rows
        if self._sync.clears and table.has_policies and not merge and rows_after < staged_rows - self._refused:
            raise destination_refused(
                f"The row security of {target.where} hides the new rows from the destination's user, so no later run "
                "could replace them, and nothing was changed. Add policies for SELECT and DELETE, then resume the run."
            )
        self._commit(staged_rows, rows_before, rows_after, deleted)

    def _delete_absent(self, table: Table, scope: Scope) -> int:
        kept = self._judge.keys_to_keep() if self._sync.mode.mirrors else None
        if kept is None:
            return 0
        return delete_absent(self._conn, self._target, table, scope, self._staging.rows, self._key_layout(), kept)

    def _key_layout(self) -> Layout:
        return Layout(columns={field: self._layout.columns[field] for field in self._sync.key})

    def _commit(self, staged_rows: int, rows_before: int | None, rows_after: int, deleted: int = 0) -> None:
        self._judge.approve(rows_before=rows_before, rows_after=rows_after, deleted=deleted)
        self._target.stamp(
            self._judge, self._key if self._sync.mode.upserts else [], rows=staged_rows - self._refused, deleted=deleted
        )
        if self._rebuilt:
            self._judge.changing(self._rebuilt)
        self._staging.save(PUBLISHING, b"published")

    def _insert_in_parts(self, insertion: Insertion, scope: Scope) -> dict[int, Fault]:
        """Inserts the rows that can go in, and reports the others. Returns the faults that a delete may yet mend."""
        run(self._conn, f"CREATE INDEX ON {insertion.rows} ({POSITION}); ANALYZE {insertion.rows} ({POSITION})")
        held_back: dict[int, Fault] = {}
        for positions in self._chunks():
            faults = scope.strays(insertion.rows, self._layout, insertion.key, among(positions), limit=len(positions))
            faults |= halve([position for position in positions if position not in faults], insertion.attempt)
            if insertion.table.refers_to_itself:
                held_back |= faults
            else:
                self._report(faults)
        return _retry(insertion, held_back, "missing_reference")

    def _chunks(self) -> Iterator[list[int]]:
        after, query = -1, f"SELECT {POSITION} FROM {self._staging.rows} WHERE {POSITION} >"
        while positions := [at for (at,) in run(self._conn, f"{query} {after} ORDER BY 1 LIMIT {_CHUNK_ROWS}")]:
            yield positions
            after = positions[-1]

    def _report(self, faults: dict[int, Fault]) -> None:
        if not faults:
            return
        rows = f"{self._staging.rows} s WHERE {among(faults)} ORDER BY 1"
        refusals = [
            Refusal(position=at, row=source_rows.source_row(kept, staged, self._layout), **faults[at]._asdict())
            for at, kept, staged in run(self._conn, f"SELECT {POSITION}, {source_rows.SELECTED} FROM {rows}")
        ]
        self._judge.refused(refusals)
        self._refused += len(refusals)


def _retry(insertion: Insertion, faults: dict[int, Fault], *reasons: Reason) -> dict[int, Fault]:
    """Tries again the rows that failed for these reasons, as one that came before the row that it refers to.

    Returns the faults that remain.
    """
    while again := sorted(position for position, fault in faults.items() if fault.reason in reasons):
        # One whose later version has arrived counts as delivered, and must not be written over it.
        superseded = {early for early, late in insertion.later_versions(again) if late not in faults}
        still = dict(halve([position for position in again if position not in superseded], insertion.attempt))
        faults = {position: fault for position, fault in faults.items() if fault.reason not in reasons} | still
        if len(still) == len(again):
            break
    return faults
