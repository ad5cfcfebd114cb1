"""One table's steps in publishing, which moves its staged rows into the target. `linking` takes them in order."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial

from psycopg import Connection

from ....config.sync import Sync
from ....records.changes import TIMELINE_FIELDS
from ....records.destinations import Judge
from ....records.errors import StartOver, TransientError, destination_refused
from ....records.halving import halve
from ....records.outcome import Fault, Reason, Refusal
from ....records.schema_changes import SchemaChange
from ...shared.scope import check_scope_fields
from ...shared.tables import PUBLISHING
from ..client import Statement, count, fault_of, quoted, run, run_together
from . import source_rows
from .catalog import Table
from .deleting import Doomed, absent, cleared, deletions, keeps_in_place, lost_children, unstaged
from .inserting import Insertion, among
from .layout import FIELDS, POSITION, SOURCE_ROW, Layout
from .scope import Scope
from .skipping import Skipped
from .staging import Staging
from .suspects import Suspects
from .target import Target
from .versions import CHANGES, Versions, set_publishing_time

_CHUNK_ROWS = 2000
WORK_MEMORY = "64MB"
_EARLY = Fault("23503", "missing_reference", "")  # Never reported: such a row is tried in the end.


class Publisher:
    """From `take_name` on, all its steps are in one transaction."""

    # Known once it is locked.
    table: Table
    merges: bool  # Whether staged rows update those that have their keys.
    _scope: Scope
    _insertion: Insertion

    def __init__(
        self, conn: Connection, sync: Sync, staging: Staging, target: Target, judge: Judge, token: int, staged_rows: int
    ) -> None:
        self._conn = conn
        self._sync = sync
        self._staging = staging
        self._target = target
        self._judge = judge
        self._token, self._staged_rows = token, staged_rows
        self._layout = staging.layout()
        self._skipped = Skipped(conn, sync, staging, target)
        self._key = target.key_columns(self._layout)
        self.where = target.where
        self._refused = self._deleted = 0
        self._is_new = self._holds_back = False
        self._held_back: dict[int, Fault] = {}
        self._ranks: dict[int, int] = {}
        self._rebuilt: list[SchemaChange] = []

    def check_staging(self) -> None:
        self._judge.begin()
        if self._staging.count() + self._skipped.rows != self._staged_rows:
            raise StartOver("staging_lost", "The staging table does not hold the rows that were written to it.")
        if self._staged_rows:
            check_scope_fields(self._sync, self._layout.staged)

    def fit(self) -> None:
        """Changes the table's columns in a transaction of its own, so that readers are kept out only that long."""
        conn, target = self._conn, self._target
        self._is_new = not target.exists()
        if self._is_new:
            return
        with self._staging.held(PUBLISHING, self._token, for_ddl_on=target.sql):
            if table := target.find():
                # A run that its stamp or the brakes will stop must not change the table's shape either.
                rows_before = Scope(conn, self._sync, target, table).count() if self._sync.clears else None
                target.stamps.check(self._judge)
                self._judge.approve(rows_before=rows_before, rows_after=self._staged_rows)
                if not target.is_rebuilt(table):
                    self._judge.changing(target.fit(table, self._layout))

    def take_name(self) -> bool:
        """Returns whether the table still exists, or is still missing, as `fit` found it."""
        self._staging.hold(PUBLISHING, self._token, for_ddl_on=self._target.sql if self._is_new else "")
        return self._target.exists() != self._is_new

    def publish_by_renaming(self) -> bool:
        """Makes a missing table, and returns whether that was all. If some rows may not go in, it is made empty."""
        if not self._is_new:
            return False
        self._target.stamps.check(self._judge)
        self._skipped.settle(None)
        needs_insert = self._sync.within or self._sync.removes_children or self._sync.mode.keeps_versions
        if needs_insert or fault_of(self._conn, self._rename_staging):
            self._target.create(self._layout)
            return False
        self._commit(None, self._staged_rows)
        return True

    def _rename_staging(self) -> None:
        rows = self._staging.rows
        dropped = ", ".join(f"DROP IF EXISTS {name}" for name in (POSITION, SOURCE_ROW, FIELDS, *TIMELINE_FIELDS))
        moved = quoted(self._target.schema, self._staging.rows_name)
        run(
            self._conn,
            f"ALTER TABLE {rows} {dropped}, RESET (autovacuum_enabled);"
            f"ALTER TABLE {rows} SET SCHEMA {quoted(self._target.schema)};"
            f"ALTER TABLE {moved} RENAME TO {quoted(self._target.name)}",
        )
        self._target.finish_new(self._layout)

    def lock(self) -> None:
        conn, target = self._conn, self._target
        # Deferred constraints would otherwise speak only at the commit, too late to find their rows.
        run(conn, f"SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL work_mem = '{WORK_MEMORY}'; SET LOCAL jit = off")
        self._families = self._judge.families() if self._sync.mode.upserts else None
        removes = self._sync.removes_rows or self._families is not None
        lock = "EXCLUSIVE" if removes or self._sync.mode.keeps_versions else "ROW EXCLUSIVE"
        # A wait for a table or a row ends, so that the worker is freed and a cancel is noticed. The engine retries.
        run(conn, f"SET LOCAL lock_timeout = '10s'; LOCK TABLE {target.sql} IN {lock} MODE")
        self.table = table = target.read()
        if target.lifetime.end:
            set_publishing_time(conn)
        if not self._is_new:
            target.stamps.check(self._judge)
        lacks_lifetime = target.check_lifetime(table, self._layout)
        if not target.is_rebuilt(table) and (lacks_lifetime or target.misfits(table, self._layout)):
            raise TransientError("destination_unavailable", f"The columns of {target.where} keep changing.")
        self._skipped.settle(table)
        self._scope = Scope(conn, self._sync, target, table)
        self._most_counted = self._judge.rows_to_count() if self._sync.deletes_by_key else None
        self._rows_before = self._scope.count(self._most_counted) if removes or self._most_counted else None
        self._keeps = self._sync.clears and keeps_in_place(conn, table, self._key)
        self.merges = self._keeps or self._sync.mode.upserts

    @property
    def can_delete_late(self) -> bool:
        """Whether its old rows can be told from the new ones once those are in."""
        return self._keeps or not self._sync.clears

    def doomed(self) -> Doomed | None:
        """The rows that the mode does not keep."""
        target, rows = self._target, self._staging.rows
        if self._sync.clears:
            return cleared(target, self.table, self._scope, rows, self._key if self._keeps else [])
        mirrors = self._sync.mirrors
        if not (mirrors or self._sync.deletes_by_key):
            return None
        if (keys := self._judge.keys_to_keep() if mirrors else self._judge.keys_to_delete()) is None:
            return None
        key = self._key_layout()
        is_unread = self._skipped.unread() or unstaged(rows, self.table, key)
        return self._counted(
            absent(self._conn, target, self.table, self._scope, is_unread, key, keys, are_kept=mirrors)
        )

    def _counted(self, doomed: Doomed) -> Doomed:
        return doomed._replace(note=partial(setattr, self, "_deleted"))

    def make_ready(self, *, holds_back: bool) -> None:
        """With `holds_back`, refused rows wait for `finish`, since rows that come or go later may let them in."""
        target, key = self._target, self._key if self.merges else []
        if target.is_rebuilt(self.table):
            self._rebuilt = target.rebuild(self.table, self._layout)
            self.table = target.read()
        self._holds_back = holds_back
        common = self._conn, self._staging.rows, self._layout, target.sql, self.table, key, self._sync.name
        if self._sync.mode.keeps_versions:
            staged = self._layout.staged
            varying = {staged[it].name for it in self._judge.varying(list(staged))}
            are_changes = self._layout.columns.keys() >= set(TIMELINE_FIELDS)
            self._insertion = Versions(*common, varying=varying, timeline=CHANGES if are_changes else None)
        else:
            self._insertion = Insertion(*common, cleared=target.lifetime.cleared(target.held(self.table)))

    def insert(self) -> None:
        insertion, rows = self._insertion, self._staged_rows - self._skipped.rows
        if insertion.sparse_fields or self._strays("true", limit=1) or insertion.attempt_all(rows):
            self._insert_in_parts()

    def rows_in_scope(self) -> Statement:
        """What inserts all the rows that `within` allows, in place of `insert`."""
        self._held_back = self._strays("true", limit=self._staged_rows)
        return self._insertion.of_rows(f"NOT {among(self._held_back)}")

    def finish(self) -> None:
        conn, target, table, scope = self._conn, self._target, self.table, self._scope
        self._report(self._retry(self._held_back, "duplicate_key", "missing_reference"))
        if self._families:
            lost = lost_children(conn, target, table, scope, self._key_layout(), self._families)
            run_together(conn, deletions(conn, [self._counted(lost)]))
        rows_after = self._staged_rows if self._rows_before is None else scope.count(self._most_counted)
        if self._sync.reads_changes and self._sync.mode.keeps_versions:
            self._deleted = count(conn, f"{self._staging.rows} s WHERE {CHANGES.is_delete}")
        is_hidden = rows_after < self._staged_rows - self._refused
        if self._sync.clears and table.has_policies and not self.merges and is_hidden:
            raise destination_refused(
                f"The row security of {target.where} hides the new rows from the destination's user, so no later run "
                "could replace them, and nothing was changed. Add policies for SELECT and DELETE, then resume the run."
            )
        self._commit(self._rows_before, rows_after)

    def _strays(self, condition: str, limit: int) -> dict[int, Fault]:
        return self._scope.strays(self._staging.rows, self._layout, self._insertion.key, condition, limit)

    def _key_layout(self) -> Layout:
        return Layout(columns={field: self._layout.columns[field] for field in self._sync.key})

    def _commit(self, rows_before: int | None, rows_after: int) -> None:
        self._judge.approve(rows_before=rows_before, rows_after=rows_after, deleted=self._deleted)
        key, rows = self._key if self._sync.mode.upserts else [], self._staged_rows - self._refused
        self._target.stamp(self._judge, key, rows=rows, deleted=self._deleted)
        if self._rebuilt:
            self._judge.changing(self._rebuilt)
        self._staging.save(PUBLISHING, b"published")

    def _insert_in_parts(self) -> None:
        """Inserts the rows that can go in, and reports or holds back the others."""
        insertion = self._insertion
        run(self._conn, f"CREATE INDEX ON {insertion.rows} ({POSITION}); ANALYZE {insertion.rows} ({POSITION})")
        self._ranks = self._suspects.ranks()
        for positions in self._chunks():
            faults = self._strays(among(positions), limit=len(positions))
            faults |= dict.fromkeys(self._suspects.early_among(positions) - faults.keys(), _EARLY)
            faults |= self._refused_among([position for position in positions if position not in faults])
            if self._holds_back:
                self._held_back |= faults
            else:
                self._report(faults)
        if self.table.refers_to_itself:  # Before any delete, since these rows may be what frees an old one.
            self._held_back = self._retry(self._held_back, "missing_reference")

    @cached_property
    def _suspects(self) -> Suspects:
        return Suspects(self._insertion)

    def _refused_among(self, positions: list[int]) -> dict[int, Fault]:
        """Inserts the others."""
        suspects = partial(self._suspects.bad_among, positions)
        return dict(halve(self._by_rank(positions), self._insertion.attempt, suspects=suspects))

    def _by_rank(self, positions: Iterable[int]) -> list[int]:
        return sorted(positions, key=lambda position: (self._ranks.get(position, 0), position))

    def _retry(self, faults: dict[int, Fault], *reasons: Reason) -> dict[int, Fault]:
        """Tries again the rows that failed for these reasons, as one that came before the row that it refers to.

        Returns the faults that remain. Rows that seem early wait, and each try that gets none in has fewer wait.
        """
        stalls = 0
        while again := sorted(position for position, fault in faults.items() if fault.reason in reasons):
            # One whose later version has arrived counts as delivered, and must not be written over it.
            superseded = {early for early, late in self._insertion.later_versions(again) if late not in faults}
            due = [position for position in again if position not in superseded]
            waiting = (self._suspects.early_among, self._suspects.orphans_among, lambda _: set[int]())[stalls](due)
            still = {position: faults[position] for position in waiting}
            still |= self._refused_among([position for position in due if position not in waiting])
            faults = {position: fault for position, fault in faults.items() if fault.reason not in reasons} | still
            stalls = stalls + 1 if len(still) == len(again) else 0
            if stalls and not waiting:
                break
        return faults

    def _chunks(self) -> Iterator[list[int]]:
        after, query = -1, f"SELECT {POSITION} FROM {self._staging.rows} WHERE {POSITION} >"
        while positions := [at for (at,) in run(self._conn, f"{query} {after} ORDER BY 1 LIMIT {_CHUNK_ROWS}")]:
            yield [position for position in positions if position not in self._ranks]
            after = positions[-1]
        ranked = self._by_rank(self._ranks)
        yield from (ranked[start : start + _CHUNK_ROWS] for start in range(0, len(ranked), _CHUNK_ROWS))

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
