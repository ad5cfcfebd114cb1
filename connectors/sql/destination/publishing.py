"""Publishing: the steps by which one table's staged rows move into it."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from itertools import islice

from sqlalchemy import Connection

from ....records.batches import rows_kept
from ....records.changes import ENDS
from ....records.columns import extended
from ....records.destinations import Families, Judge
from ....records.misfits import Unfit
from ....records.outcome import Fault, Refusal
from ....records.rows import Row
from ...shared.scope import check_scope_fields
from ...shared.table_policy import VALID_FROM, VALID_TO
from ...shared.tables import PUBLISHING, table_label
from .dialects import Cells, Dialect
from .loading import Loader, cells_of
from .pieces import with_inferred_types
from .planner import Planner
from .schema import Layout, Reference
from .scope import Scope
from .staging import Staging
from .stamps import SqlStamps
from .timeline import Timeline
from .versions import Versions

_Chunk = tuple[list[int], Sequence[Row]]
_Converted = tuple[list[int], Sequence[Row], Cells, dict[int, Fault]]


class Tangled(Exception):
    """Foreign keys do not allow the tables to be published in this way. Its text says why, and quotes no row."""


class Publisher:
    """One table's part. From `is_published` on, its steps are in one transaction, which may be tried again."""

    # Known once it has begun.
    _layout: Layout
    _scope: Scope

    def __init__(self, dialect: Dialect, staging: Staging, planner: Planner, staged_rows: int, judge: Judge) -> None:
        self.dialect = dialect
        self.sync = dialect.context.sync
        self.where = table_label(self.sync)
        self.referrers: dict[Reference, Publisher | None] = {}  # Each with its table, if that is in the group.
        self.known_faults: dict[int, Fault] | None = None
        self._staging = staging
        self._planner = planner
        self._staged_rows = staged_rows
        self._judge = judge
        self._keys: _Keys | None = None

    def take_over(self, token: int) -> bool:
        """Takes the ledger's line for publishing. Returns whether the rows are yet to be published."""
        self._token = token
        if self._staging.take_over_publishing(token):
            return False
        self._summary, self._positions = self._staging.contents(self._staged_rows)
        if self.sync.infer_types:
            chunks = (rows for _, rows in self._chunks())
            self._summary = with_inferred_types(self._summary, self._judge.inferred_types(), chunks)
        return True

    def check_brakes(self, conn: Connection) -> None:
        """Checks the brakes first, since a run that they stop must not change the table's shape either."""
        self._staging.ledger.hold(conn, PUBLISHING, self._token)
        self._judge.begin()
        SqlStamps(self.dialect, conn).stamps.check(self._judge)
        counts = self.sync.clears and self.dialect.read_table(conn)
        before = self._planner.scope(conn).count() if counts else None
        self._judge.approve(rows_before=before, rows_after=self._staged_rows)

    def fit_for_good(self, conn: Connection) -> None:
        """Fits the table where each change commits by itself. The judge hears of them first, in case of a crash."""
        self._staging.ledger.hold(conn, PUBLISHING, self._token)
        layout = self._laid_out(conn)
        self._planner.check_conversions(conn, layout.fields)
        self._judge.changing(self._planner.changes(conn, layout))
        self._fit(conn, layout)

    def _laid_out(self, conn: Connection, time: datetime | None = None) -> Layout:
        """Declared numbers are measured only where it turns out that values decide their column."""
        layout = self._planner.layout(conn, self._summary, time)
        undecided = {field for field, placed in layout.fields.items() if not placed.column.spec.is_declared}
        if not (fields := undecided & self._summary.unmeasured):
            return layout
        self._summary = self._summary.measured(fields, (rows for _, rows in self._chunks(conn)), self.sync)
        return self._planner.layout(conn, self._summary, time)

    def _fit(self, conn: Connection, layout: Layout) -> None:
        self.dialect.fit(conn, layout)
        if layout.key and layout.table and layout.table.made_by_rowcall:
            self.dialect.drop_index(conn, SqlStamps(self.dialect, conn).stamps.former_key(layout.key_names))
        # A user's table is left as it is, unless something depends on knowing it again.
        needs_label = self.sync.remembers or bool(layout.lifetime) or any(column.tag for column in layout.columns)
        SqlStamps(self.dialect, conn).prepare(needs_label=needs_label)

    def is_published(self, conn: Connection) -> bool:
        return bool(self._staging.ledger.hold(conn, PUBLISHING, self._token))

    def begin(self, conn: Connection, time: datetime, *, keys_act: bool) -> None:
        """Fits the table, and counts its rows. `keys_act` is false while foreign keys are suspended."""
        dialect, sync = self.dialect, self.sync
        self._stamps, self._keys_act = SqlStamps(dialect, conn), keys_act
        self._judge.begin()
        self._stamps.stamps.check(self._judge)
        self._layout = layout = self._laid_out(conn, time)
        if keys_act and sync.clears and layout.table and layout.table.cascades:
            self._check_cascades()
        is_remade = layout.table is None and self._stamps.table_id() is not None
        before = dialect.count(conn) if is_remade else None
        if is_remade and not layout.fields:  # With no row to lay it out by, it is only emptied.
            dialect.run(conn, f"DELETE FROM {dialect.target}")
        self._changes = self._planner.changes(conn, layout)
        if dialect.has_transactional_ddl:
            self._planner.check_conversions(conn, layout.fields)
            self._fit(conn, layout)
        if self._staged_rows:
            check_scope_fields(sync, layout.fields)
        self._scope = self._planner.scope(conn, layout)
        self._most_counted = self._judge.rows_to_count() if sync.deletes_by_key else None
        removes = sync.removes_rows or sync.removes_children or self._most_counted
        if before is None and removes and (layout.table or layout.fields):
            before = self._scope.count(self._most_counted)
        self._rows_before, self._deleted = before, 0

    def _check_cascades(self) -> None:
        """Refuses to empty the table, unless each that this would change is emptied too."""
        changed = [child for reference, child in self.referrers.items() if reference.cascades and child is not self]
        if not (changed and all(child and child.sync.clears and not child.sync.within for child in changed)):
            raise Tangled(f"Emptying {self.where} would change another table, whose foreign key cascades")

    def make_room(self, conn: Connection, *, has_parents: bool) -> None:
        """Deletes what must go before the new rows come. With `has_parents`, that may free rows of theirs."""
        with self._deleting():
            self._keys = self._make_room(conn, self._layout, self._scope, is_urgent=has_parents)

    def _make_room(self, conn: Connection, layout: Layout, scope: Scope, *, is_urgent: bool) -> "_Keys | None":
        """For a `mirror`, returns its keys so far."""
        if self.sync.clears and layout.table:
            self.dialect.run(conn, f"DELETE FROM {scope.target} WHERE {scope.holds(scope.target)}")
        deleted = self._judge.keys_to_delete() if self.sync.deletes_by_key else None
        if not (self.sync.mirrors or deleted):
            return None
        keys = _Keys(self.dialect, conn, layout, scope)
        if deleted:
            keys.doomed = _Keys(self.dialect, conn, layout, scope, self.sync.key)
            for some in deleted:
                keys.doomed.add(some)
        # A new row may need a unique value that an old one holds; but an update may be what frees an old row.
        if layout.table and (layout.table.has_unique_values or is_urgent):
            for _, rows in self._chunks(conn):
                keys.add(rows)
            held = self._is_referred_to(scope.target)
            for referring, referred in layout.table.self_references if self._keys_act else ():
                values = f"SELECT v FROM (SELECT DISTINCT {self.dialect.quote(referring)} AS v FROM {scope.target}) r"
                held.append(f"({scope.target}.{self.dialect.quote(referred)} IN ({values})) IS TRUE")
            keys.delete_the_others(self._judge, unless=held)
        return keys

    def _is_referred_to(self, target: str) -> list[str]:
        """SQL for whether another of the group's tables refers to a row, once for each foreign key that acts."""
        quote, tests = self.dialect.quote, []
        for reference, child in self.referrers.items():
            if self._keys_act and child and child is not self:
                same = " AND ".join(f"{target}.{quote(ours)} = r.{quote(name)}" for name, ours in reference.columns)
                tests.append(f"EXISTS (SELECT 1 FROM {child.dialect.target} r WHERE {same})")
        return tests

    def load(self, conn: Connection) -> None:
        """Writes the staged rows. Without savepoints to get past a bad row, it raises Unfit."""
        dialect, known = self.dialect, self.known_faults or {}
        is_sparing = dialect.rewrites_rows and bool(self.referrers)
        versions = self._versions(conn, self._layout, self._scope)
        loader = Loader(dialect, conn, self._layout, self._scope, dialect.fault_of, versions, is_sparing=is_sparing)
        for positions, rows, cells, faults in _ahead(self._chunks(conn), loader, dialect.chunks_ahead):
            faults |= {index: known[at] for index, at in enumerate(positions) if at in known} if known else {}
            if faults := loader.load(rows, cells, faults):
                bad = zip(sorted(faults), rows_kept(rows, map(faults.__contains__, range(len(rows)))), strict=True)
                self._judge.refused([Refusal(position=positions[at], row=it, **faults[at]._asdict()) for at, it in bad])
            if isinstance(versions, Timeline):
                self._deleted += sum(row.get(ENDS, False) for at, row in enumerate(rows) if at not in faults)
            if self._keys and not self._keys.are_whole:
                self._keys.add(rows)

    def _versions(self, conn: Connection, layout: Layout, scope: Scope) -> Versions | None:
        if not self.sync.mode.keeps_versions:
            return None
        kind = Timeline if self.sync.cdc and ENDS in self._summary.shapes else Versions
        return kind(self.dialect, conn, layout, scope.target, self._judge.varying(list(layout.fields)))

    def delete_the_rest(self, conn: Connection) -> None:
        """Deletes the rows that the mode does not keep, but never one that a row of the group still refers to."""
        layout, scope = self._layout, self._scope
        with self._deleting():
            if self.sync.mode.upserts and (families := self._judge.families()):
                parents = _Keys(self.dialect, conn, layout, scope, families.parent_key)
                self._deleted = _Keys(self.dialect, conn, layout, scope).delete_the_lost(families, parents)
            elif self._keys:
                held = self._is_referred_to(scope.target)
                self._deleted = self._keys.delete_the_others(self._judge, unless=held)
                if held and self._keys.are_others_left():
                    raise Tangled(f"Rows that stay in other tables refer to rows that are to go from {self.where}")

    @contextmanager
    def _deleting(self) -> Iterator[None]:
        try:
            with self.dialect.blaming_rows():
                yield
        except Unfit as unfit:
            raise Tangled(f"The destination refused to delete rows of {self.where} ({unfit.fault.reason})") from None

    def approve(self) -> None:
        after = self._staged_rows if self._rows_before is None else self._scope.count(self._most_counted)
        self._judge.approve(rows_before=self._rows_before, rows_after=after, deleted=self._deleted)

    def finish(self, conn: Connection) -> None:
        self._judge.changing(self._changes)
        self._stamps.stamps.renew(
            self._judge,
            rows=self._staged_rows,
            deleted=self._deleted,
            columns=self._stamps.own_columns(),
            is_own_table=False,
            key=self._layout.key_names,
            made=self._layout.own,
        )
        self._staging.ledger.save(conn, PUBLISHING, b"published")

    def find_faults(self, conn: Connection, *, with_references: bool) -> None:
        """Find the bad rows on a copy of the table, where each try can be a transaction of its own."""
        with conn.begin():
            layout = self._laid_out(conn)
        faults: dict[int, Fault] = {}
        name, keeps_rows = f"{self._staging.name}_trial", not self.sync.clears or bool(self.sync.within)
        with self.dialect.trial_copy(conn, name, layout, with_rows=keeps_rows, with_references=with_references) as copy:
            with conn.begin():
                scope = self._planner.scope(conn, layout, copy)
                loader = Loader(
                    self.dialect, conn, layout, scope, self.dialect.fault_alone, self._versions(conn, layout, scope)
                )
                self._make_room(conn, layout, scope, is_urgent=False)
            for positions, rows, cells, unfit in _ahead(self._chunks(), loader, self.dialect.chunks_ahead):
                faults |= {positions[index]: fault for index, fault in loader.load(rows, cells, unfit).items()}
        self.known_faults = faults

    def _chunks(self, conn: Connection | None = None) -> Iterator[_Chunk]:
        """The staged rows, some at a time, with their positions."""
        positions: list[int] = []
        rows: Sequence[Row] = []
        size = 0
        for position in self._positions:
            piece = self._staging.piece(position, conn)
            positions += range(position, position + piece.rows)
            rows = extended(rows, piece.opened())
            size += len(piece.body)
            if size >= self.dialect.chunk_bytes or position == self._positions[-1]:
                self.dialect.show_progress()
                yield positions, rows
                positions, rows, size = [], [], 0


def _ahead(chunks: Iterator[_Chunk], loader: Loader, lead: int) -> Iterator[_Converted]:
    """Each chunk with its cells and their faults. A thread converts the next few while the database takes this one."""
    with ThreadPoolExecutor(1, "convert") as thread:
        submitted = ((chunk, thread.submit(loader.converted, chunk[1])) for chunk in chunks)
        begun = deque(islice(submitted, lead))
        while begun:
            begun.extend(islice(submitted, 1))
            chunk, converted = begun.popleft()
            yield *chunk, *converted.result()


class _Keys:
    """The keys that stay in a mirror, or of the children that `unnest` made. With `part`, those of their parents."""

    def __init__(
        self, dialect: Dialect, conn: Connection, layout: Layout, scope: Scope, part: Sequence[str] = ()
    ) -> None:
        self._dialect = dialect
        self._conn = conn
        self._scope = scope
        self._layout = layout
        self._fields = {field: placed for field, placed in layout.fields.items() if placed.column in layout.key}
        self._fields = {field: self._fields[field] for field in part or self._fields}
        self._columns = [placed.column for placed in self._fields.values()]
        self._table = dialect.temporary(
            conn, "_rowcall_parents" if part else "_rowcall_keys", scope.target, self._columns, indexed=True
        )
        self._deleted = 0
        self.are_whole = False
        self.doomed: _Keys | None = None  # Where changes name the keys to delete, no others go.

    def add(self, rows: Sequence[Row]) -> None:
        """Adds the rows' keys. One that its column cannot hold becomes null, which matches no row."""
        if rows:
            self._dialect.insert(self._conn, self._table, self._columns, cells_of(self._fields, rows)[0], lenient=True)

    def delete_the_others(self, judge: Judge, *, unless: Sequence[str]) -> int:
        """Call this once all staged keys are added. Returns how many rows it has deleted, over all calls.

        A row stays if any of the conditions in `unless` holds for it. One that is only given an end needs no sparing.
        """
        if (kept := iter(()) if self.doomed else judge.keys_to_keep()) is None:
            return 0
        for some in () if self.are_whole else kept:
            self.add(some)
        self.are_whole = True
        return self._delete([f"NOT ({test})" for test in (self._stays(), *(() if self._scope.end else unless))])

    def are_others_left(self) -> bool:
        """Whether `delete_the_others` has spared a row that is to go."""
        target = self._scope.target
        query = f"SELECT 1 FROM {target} WHERE {self._scope.has_live(target)} AND NOT ({self._stays()}) LIMIT 1"
        return self.are_whole and bool(self._dialect.rows(self._conn, query))

    def delete_the_lost(self, families: Families, parents: "_Keys") -> int:
        """Deletes the rows that have one of these parents and are not among its children, and counts them."""
        for keys, pages in ((parents, families.parents), (self, families.children)):
            for rows in pages:
                keys.add(rows)
        return self._delete([parents._has_the_row(), f"NOT {self._has_the_row()}"])

    def _stays(self) -> str:
        return self._has_the_row() + (f" OR NOT {self.doomed._has_the_row()}" if self.doomed else "")

    def _has_the_row(self) -> str:
        same = " AND ".join(self._dialect.same_key(column, self._scope.target) for column in self._columns)
        return f"EXISTS (SELECT 1 FROM {self._table} s WHERE {same})"

    def _delete(self, is_old: list[str]) -> int:
        """Deletes these rows, or in `history` and with `on_delete: mark` gives them an end."""
        before, target, end = self._scope.count(), self._scope.target, self._scope.end
        change = f"DELETE FROM {target}"
        if end:
            time = f"'{self._layout.published_at(end)}'"
            time = f"CASE WHEN {VALID_FROM} > {time} THEN {VALID_FROM} ELSE {time} END" if end == VALID_TO else time
            change = f"UPDATE {target} SET {end} = {time}"
        self._dialect.run(self._conn, f"{change} WHERE {' AND '.join([self._scope.has_live(target), *is_old])}")
        self._deleted += before - self._scope.count()
        return self._deleted
