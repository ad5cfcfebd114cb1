"""Publishing: one transaction that moves the staged rows into the target."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from sqlalchemy import Connection

from ....config.sync import Sync
from ....records.destinations import Families, Judge
from ....records.errors import destination_refused
from ....records.misfits import Unfit
from ....records.outcome import Fault, Refusal
from ....records.rows import Row
from ...shared.scope import check_scope_fields
from ...shared.tables import PUBLISHING
from .dialects import Dialect, NeedsMemory
from .loading import Loader, cells_of
from .pieces import Summary, with_inferred_types
from .planner import Planner
from .schema import Layout
from .scope import Scope
from .staging import Staging
from .stamps import SqlStamps


class Publisher:
    def __init__(self, dialect: Dialect, staging: Staging, planner: Planner, sync: Sync) -> None:
        self._dialect = dialect
        self._staging = staging
        self._planner = planner
        self._sync = sync
        self._positions: list[int] = []

    def publish(self, token: int, staged_rows: int, judge: Judge) -> None:
        while True:
            with suppress(NeedsMemory):
                return self._publish(token, staged_rows, judge)

    def _publish(self, token: int, staged_rows: int, judge: Judge) -> None:
        if self._staging.take_over_publishing(token):
            return
        summary, self._positions = self._staging.contents(staged_rows)
        if self._sync.infer_types:
            chunks = (list(rows.values()) for rows in self._chunks())
            summary = with_inferred_types(summary, judge.inferred_types(), chunks)
        with self._dialect.connected() as conn, self._dialect.exclusive(conn):
            attempt = partial(self._attempt, conn, token, staged_rows, summary, judge)
            if not self._dialect.has_transactional_ddl:
                with conn.begin():
                    self._check_brakes(conn, token, staged_rows, judge)
                    self._fit_for_good(conn, summary, judge)
            try:
                attempt({})
            except Unfit:
                try:
                    attempt(self._faults_on_a_copy(conn, summary, judge))
                except Unfit as refused:
                    raise destination_refused(
                        f"The destination refused the rows together ({refused.fault.reason}), and no single row is "
                        "the cause. Check the foreign keys that refer to the table, then resume the run."
                    ) from None

    def _fit_for_good(self, conn: Connection, summary: Summary, judge: Judge) -> None:
        """Fits the table where each change commits by itself. The judge hears of them first, in case of a crash."""
        layout = self._planner.layout(conn, summary)
        self._planner.check_conversions(conn, layout.fields)
        judge.changing(self._planner.changes(conn, layout))
        self._fit(conn, layout)

    def _fit(self, conn: Connection, layout: Layout) -> None:
        self._dialect.fit(conn, layout)
        if layout.key and layout.table and layout.table.made_by_rowcall:
            self._dialect.drop_index(conn, SqlStamps(self._dialect, conn).stamps.former_key(layout.key_names))
        # A user's table is left as it is, unless something depends on knowing it again.
        needs_label = self._sync.remembers or any(column.tag for column in layout.columns)
        SqlStamps(self._dialect, conn).prepare(needs_label=needs_label)

    def _check_brakes(self, conn: Connection, token: int, staged_rows: int, judge: Judge) -> None:
        """Checks the brakes first, since a run that they stop must not change the table's shape either."""
        self._staging.ledger.hold(conn, PUBLISHING, token)
        judge.begin()
        SqlStamps(self._dialect, conn).stamps.check(judge)
        counts = self._sync.clears and self._dialect.read_table(conn)
        judge.approve(rows_before=self._planner.scope(conn).count() if counts else None, rows_after=staged_rows)

    def _attempt(
        self, conn: Connection, token: int, staged_rows: int, summary: Summary, judge: Judge, known: dict[int, Fault]
    ) -> None:
        """Publishes once. Without savepoints to get past a bad row, it raises Unfit, having changed nothing."""
        dialect, sync, kept = self._dialect, self._sync, SqlStamps(self._dialect, conn)
        with conn.begin():
            if self._staging.ledger.hold(conn, PUBLISHING, token):
                return
            judge.begin()
            kept.stamps.check(judge)
            layout = self._planner.layout(conn, summary)
            is_remade = layout.table is None and kept.table_id() is not None
            before = dialect.count(conn) if is_remade else None
            if is_remade and not layout.fields:  # With no row to lay it out by, it is only emptied.
                dialect.run(conn, f"DELETE FROM {dialect.target}")
            changes = self._planner.changes(conn, layout)
            if dialect.has_transactional_ddl:
                self._planner.check_conversions(conn, layout.fields)
                self._fit(conn, layout)
            if staged_rows:
                check_scope_fields(self._sync, layout.fields)
            scope = self._planner.scope(conn, layout)
            if before is None and (sync.removes_rows or sync.removes_children) and (layout.table or layout.fields):
                before = scope.count()
            deleted = self._load(conn, layout, scope, judge, known)
            after = staged_rows if before is None else scope.count()
            judge.approve(rows_before=before, rows_after=after, deleted=deleted)
            judge.changing(changes)
            kept.stamps.renew(
                judge,
                rows=staged_rows,
                deleted=deleted,
                columns=kept.own_columns(),
                is_own_table=False,
                key=layout.key_names,
                made=layout.own,
            )
            self._staging.ledger.save(conn, PUBLISHING, b"published")

    def _load(self, conn: Connection, layout: Layout, scope: Scope, judge: Judge, known: dict[int, Fault]) -> int:
        """Writes the staged rows, and deletes those that the mode does not keep. Returns how many a `mirror` did."""
        loader = Loader(self._dialect, conn, layout, scope, self._dialect.fault_of)
        keys = self._make_room(conn, layout, scope, judge)
        for rows in self._chunks():
            faults = {position: known[position] for position in rows.keys() & known.keys()}
            faults |= loader.load({position: row for position, row in rows.items() if position not in faults})
            if faults:
                judge.refused([Refusal(position=at, row=rows[at], **faults[at]._asdict()) for at in sorted(faults)])
            if keys and not keys.are_whole:
                keys.add(list(rows.values()))
        if self._sync.mode.upserts and (families := judge.families()):
            children = _Keys(self._dialect, conn, layout, scope)
            return children.delete_the_lost(families, _Keys(self._dialect, conn, layout, scope, families.parent_key))
        return keys.delete_the_others(judge) if keys else 0

    def _make_room(self, conn: Connection, layout: Layout, scope: Scope, judge: Judge) -> "_Keys | None":
        """Deletes what must go before the new rows come. For a `mirror`, returns its keys so far."""
        if self._sync.clears and layout.table:
            self._dialect.run(conn, f"DELETE FROM {scope.target} WHERE {scope.holds(scope.target)}")
        if not self._sync.mirrors:
            return None
        keys = _Keys(self._dialect, conn, layout, scope)
        # A new row may need a unique value that an old one holds; but an update may be what frees an old row.
        if layout.table and layout.table.has_unique_values:
            for rows in self._chunks():
                keys.add(list(rows.values()))
            keys.delete_the_others(judge, unless_referred_to=layout.table.self_references)
        return keys

    def _faults_on_a_copy(self, conn: Connection, summary: Summary, judge: Judge) -> dict[int, Fault]:
        """Find the bad rows on a copy of the table, where each try can be a transaction of its own."""
        with conn.begin():
            layout = self._planner.layout(conn, summary)
        faults: dict[int, Fault] = {}
        name, keeps_rows = f"{self._staging.name}_trial", not self._sync.clears or bool(self._sync.within)
        with self._dialect.trial_copy(conn, name, layout, with_rows=keeps_rows) as copy:
            with conn.begin():
                scope = self._planner.scope(conn, layout, copy)
                loader = Loader(self._dialect, conn, layout, scope, self._dialect.fault_alone)
                self._make_room(conn, layout, scope, judge)
            for rows in self._chunks():
                faults |= loader.load(rows)
        return faults

    def _chunks(self) -> Iterator[dict[int, Row]]:
        rows: dict[int, Row] = {}
        size = 0
        for position in self._positions:
            piece = self._staging.piece(position)
            rows.update(piece.opened())
            size += len(piece.body)
            if size >= self._dialect.chunk_bytes or position == self._positions[-1]:
                self._dialect.show_progress()
                yield rows
                rows, size = {}, 0


class _Keys:
    """The keys that stay in a mirror, or of the children that `unnest` made. With `part`, those of their parents."""

    def __init__(
        self, dialect: Dialect, conn: Connection, layout: Layout, scope: Scope, part: Sequence[str] = ()
    ) -> None:
        self._dialect = dialect
        self._conn = conn
        self._scope = scope
        self._fields = {field: placed for field, placed in layout.fields.items() if placed.column in layout.key}
        self._fields = {field: self._fields[field] for field in part or self._fields}
        self._columns = [placed.column for placed in self._fields.values()]
        self._table = dialect.temporary(
            conn, "_rowcall_parents" if part else "_rowcall_keys", scope.target, self._columns, indexed=True
        )
        self._deleted = 0
        self.are_whole = False

    def add(self, rows: Sequence[Row]) -> None:
        """Adds the rows' keys. One that its column cannot hold becomes null, which matches no row."""
        if rows:
            self._dialect.insert(self._conn, self._table, self._columns, cells_of(self._fields, rows)[0], lenient=True)

    def delete_the_others(self, judge: Judge, unless_referred_to: Sequence[tuple[str, str]] = ()) -> int:
        """Call this once all staged keys are added. Returns how many rows it has deleted, over all calls."""
        dialect, target = self._dialect, self._scope.target
        if (kept := judge.keys_to_keep()) is None:
            return 0
        for some in () if self.are_whole else kept:
            self.add(some)
        self.are_whole = True
        is_old = [f"NOT {self._has_the_row()}"]
        for referring, referred in unless_referred_to:
            values = f"SELECT v FROM (SELECT DISTINCT {dialect.quote(referring)} AS v FROM {target}) r"
            is_old.append(f"({target}.{dialect.quote(referred)} IN ({values})) IS NOT TRUE")
        return self._delete(is_old)

    def delete_the_lost(self, families: Families, parents: "_Keys") -> int:
        """Deletes the rows that have one of these parents and are not among its children, and counts them."""
        for keys, pages in ((parents, families.parents), (self, families.children)):
            for rows in pages:
                keys.add(rows)
        return self._delete([parents._has_the_row(), f"NOT {self._has_the_row()}"])

    def _has_the_row(self) -> str:
        same = " AND ".join(self._dialect.same_key(column, self._scope.target) for column in self._columns)
        return f"EXISTS (SELECT 1 FROM {self._table} s WHERE {same})"

    def _delete(self, is_old: list[str]) -> int:
        before, target = self._scope.count(), self._scope.target
        self._dialect.run(
            self._conn, f"DELETE FROM {target} WHERE {' AND '.join([self._scope.holds(target), *is_old])}"
        )
        self._deleted += before - self._scope.count()
        return self._deleted
