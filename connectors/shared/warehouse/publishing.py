"""Publishing: one commit that holds the rows, the stamps, and a note that this run is done.

A commit names the version that it follows, and fails if there is a later one. A publisher opens that version before the
judge's last word, which only the lease's holder gets. So its successor can shut it out with any commit at all.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from ....records.destinations import Judge
from ....records.errors import StartOver, SyncError, TransientError, destination_refused
from ....records.rows import Row
from ...context import Context
from ..arrow import types_by_name
from ..parquet.appending import specs_in
from ..parquet.format import Layout, Parquet, grouped
from ..scope import KEY_IS_OUTSIDE, ROW_IS_OUTSIDE, check_scope_fields
from ..staging.parts import Part, damaged
from ..stamps import Stamps
from ..table_policy import TablePolicy
from .checks import lies_in
from .keys import Removal, among, distinct, joined, key_batch, last_of_each
from .recipe import Changed, Draft, Warehouse
from .scope import Scope, refusals_among
from .table import HeldRows, Notes, Table, TypeMap, packed_schema

_BYTES_AT_ONCE = 32 * 2**20


class Plan(msgspec.Struct, frozen=True):
    """What `prepare` leaves in staging for the rest of the run."""

    run: str  # A name for this run that no other has, even from a store that was restored.
    fields: bytes  # The table's columns, for which the rows are checked.


class Publisher:
    def __init__(self, warehouse: Warehouse, context: Context, policy: TablePolicy, plan: Plan, judge: Judge) -> None:
        self._warehouse = warehouse
        self._context = context
        self._sync = context.sync
        self._policy = policy
        self._plan = plan
        self._judge = judge
        self._types = TypeMap(warehouse)
        self._key = list(context.sync.key) if context.sync.mode.upserts else []
        self._table = Table(warehouse)
        self._old = HeldRows(self._table, plan.fields, context.sync)
        self._kept = self._deleted = 0  # Of the old rows that are converted here.
        self._outside = 0  # How many old rows lie outside the scope.

    def publish(self, parts: Sequence[Part], staged_rows: int) -> None:
        judge = self._judge
        if self._plan.run in self._table.notes.runs.values():
            return
        judge.begin()
        stamps = self._checked_stamps()
        layout = self._layout(parts)
        if layout.rows != staged_rows:
            raise damaged()
        if staged_rows:
            check_scope_fields(self._sync, layout.columns)
        scope = Scope(self._context, layout.schema)
        is_taken = self._refuse_strays(layout, scope)
        if self._table.version is None:
            self._approve(staged_rows if is_taken is None else is_taken.true_count, 0)  # If stopped, it makes no table.
            if not layout.schema:
                return
            self._create(layout.schema)
            stamps = self._checked_stamps()
        notes = self._table.notes
        schema = layout.schema or self._table.schema  # A full refresh with no rows has nothing to lay it out by.
        made = self._note_columns(notes, schema)
        draft, rows, deleted = self._draft(layout, schema, scope, is_taken)
        try:
            self._approve(rows, deleted)
            judge.changing(self._changes(layout))
            self._table.rows = rows  # The stamps say whether the run leaves it empty.
            own = dict.fromkeys(notes.makers, "")
            stamps.renew(
                judge, rows=staged_rows, deleted=deleted, columns=own, is_own_table=False, key=self._key, made=made
            )
        except BaseException:
            self._discard(draft)
            raise
        notes.runs = notes.runs | {self._context.staging_id: self._plan.run}
        draft.commit(notes.text)

    def _checked_stamps(self) -> Stamps:
        stamps = Stamps(self._table, self._context)
        stamps.check(self._judge)
        return stamps

    def _approve(self, rows: int, deleted: int) -> None:
        has_sizes = self._sync.removes_rows or self._sync.removes_children or deleted
        before = self._table.rows - self._outside if has_sizes else None
        self._judge.approve(rows_before=before, rows_after=rows - self._outside, deleted=deleted)

    def _refuse_strays(self, layout: Layout, scope: Scope) -> Any:
        """Refuse the rows that lie outside the scope, or would replace one that does. Returns a mask of the rest."""
        if scope.is_whole:
            return None
        key = self._key if layout.rows else []
        fields = list(map(layout.schema.field, key))
        staged = layout.batches(scope.fields) if layout.rows else ()
        is_inside = pa.chunked_array(map(scope.holds, staged), pa.bool_()).combine_chunks()
        keys = joined(self._types.table(layout.batches(key), fields)) if key else None
        takes_anothers, held = pa.repeat(False, layout.rows), self._held(scope.beside(key), layout)
        for group in grouped((rows.filter(pc.invert(scope.holds(rows))) for rows in held), _BYTES_AT_ONCE):
            self._outside += sum(map(len, group))
            if key:
                others = joined(self._types.table((rows.select(key) for rows in group), fields))
                takes_anothers = pc.or_(takes_anothers, among(keys, others).combine_chunks())
        faults = [(takes_anothers, KEY_IS_OUTSIDE), (pc.invert(is_inside), ROW_IS_OUTSIDE)]
        for refusals in refusals_among(layout, faults):
            self._judge.refused(refusals)
        return pc.and_not(is_inside, takes_anothers)

    def _create(self, schema: Any) -> None:
        """Make the table empty, so that the rows come by a commit that can be fenced like any other."""
        notes = Notes(is_own_table=True)
        self._note_columns(notes, schema)
        self._warehouse.create(self._types.schema(schema), notes.text)
        self._table = Table(self._warehouse)
        if self._table.notes != notes:
            raise Changed(self._warehouse.name)

    def _layout(self, parts: Sequence[Part]) -> Layout:
        table, planned = self._table, self._old.schema
        now = {field.name: field for field in table.schema}
        is_remade = self._sync.rebuilds and table.notes.is_own_table

        def takes(name: str) -> bool:
            is_new = table.version and not is_remade and name not in now and name not in self._key
            return not is_new or self._policy.adds(name, made_by_rowcall=table.notes.is_own_table)

        def check_are_unchanged(fields: Iterable[Any], others: Any) -> None:
            names = types_by_name(others)
            for field in fields:
                if field.name not in names or not field.equals(others.field(field.name), check_metadata=True):
                    raise StartOver("staging_lost", "Something keeps changing the columns of the destination's table.")

        check_are_unchanged(planned, table.schema)
        inferred = self._judge.inferred_types() if self._sync.infer_types else {}
        parquet = Parquet(self._sync.types, self._policy)
        before = self._old if planned else None
        layout = parquet.layout(before, parts, self._plan.fields, inferred, takes, has_lists=False)
        # An earlier attempt, or another sync, may have added columns since. They serve if they are what this run needs.
        known = types_by_name(planned)
        newer = [it for it in table.schema if it.name not in known and not (is_remade and it.name in table.own)]
        check_are_unchanged(newer, layout.schema)
        if self._old.are_kept and self._must_be_rewritten(layout.schema):
            check_are_unchanged(newer, planned)  # Only the planned columns would be read back.
        _check_names(layout.schema.names)
        return layout

    def _note_columns(self, notes: Notes, schema: Any) -> list[str]:
        """Say in the notes which columns are Rowcall's. Returns those that this run makes."""
        table, old = self._table, types_by_name(self._table.schema)
        own = [field for field in schema if field.name in table.own or field.name not in old]
        made = [field.name for field in own if field.name not in table.own or self._sync.rebuilds]
        notes.fields = packed_schema(own)
        notes.makers = {it.name: self._sync.name if it.name in made else notes.makers.get(it.name, "") for it in own}
        return made

    def _changes(self, layout: Layout) -> list[Any]:
        was = specs_in(packed_schema(self._table.schema) if self._sync.rebuilds else self._plan.fields)
        changes = self._policy.changes_between(was, layout.specs)
        others = set(self._others_columns(self._old.schema))
        return [change for change in changes if change["change"] != "gone" or change["column"] not in others]

    def _others_columns(self, schema: Any) -> list[str]:
        return [name for name in schema.names if self._table.notes.makers.get(name) != self._sync.name]

    def _draft(self, layout: Layout, schema: Any, scope: Scope, is_taken: Any) -> tuple[Draft, int, int]:
        """Write the table's next version. Returns it, its size, and how many rows were deleted."""
        table, stored = self._table, self._types.schema(schema)
        assert table.version
        new: Iterator[Any] = map(self._types.batch, layout.batches())
        new_rows, removal, has_old_rows = layout.rows, Removal(), self._old.are_kept
        if is_taken is not None:
            new, new_rows = _masked(new, is_taken), is_taken.true_count
        if self._key and set(self._key) <= set(schema.names):
            keys = self._types.table(layout.batches(self._key), map(schema.field, self._key))
            keys = keys if is_taken is None else keys.filter(is_taken)
            if (is_last := last_of_each(keys)) is not None:
                new, keys = _masked(new, is_last), keys.filter(is_last)
            new_rows = keys.num_rows
            if has_old_rows and not self._sync.clears:
                removal, new = self._removal(keys, schema), self._with_others_values(new, layout, keys)
        if has_old_rows and not scope.is_whole:
            removal = self._confined(removal, layout, scope)
        is_rewritten = has_old_rows and self._must_be_rewritten(schema)
        draft = table.version.draft(stored, removal if has_old_rows and not is_rewritten else None, table.notes.text)
        try:
            if is_rewritten:
                draft.add(self._checked(self._converted(layout, removal)))
            draft.add(self._checked(new))
            rows, loaded = draft.kept + self._kept + new_rows, draft.count()
            if loaded != rows:
                raise TransientError(
                    "count_mismatch",
                    f"{loaded:,} rows were loaded for the table {self._warehouse.name} in place of {rows:,}, so "
                    "nothing was published. Check that nothing else writes to it or expires its rows.",
                )
        except BaseException:
            self._discard(draft)
            raise
        return draft, rows, draft.deleted + self._deleted

    def _must_be_rewritten(self, schema: Any) -> bool:
        """Whether the old rows must pass through here, since a type changes or they lack a column of the key."""
        old, stored = self._types.schema(self._table.schema), self._types.schema(schema)
        is_retyped = any(field.type != stored.field(field.name).type for field in old)
        return self._old.are_converted or is_retyped or not set(self._key) <= set(old.names)

    def _converted(self, layout: Layout, removal: Removal) -> Iterator[Any]:
        old = self._old
        for group in grouped(map(self._types.batch, old.batches(layout.columns, layout.schema)), _BYTES_AT_ONCE):
            rows = pa.Table.from_batches(group)
            if removal.key:
                stays, deleted = removal.verdicts(rows)
                rows, self._deleted = rows.filter(stays), self._deleted + deleted
            self._kept += rows.num_rows
            yield from rows.to_batches()

    def _removal(self, replaced: Any, schema: Any) -> Removal:
        def keys(pages: Iterable[Sequence[Row]], names: Sequence[str]) -> Any:
            fields = list(map(schema.field, names))
            return self._types.table((key_batch(rows, fields) for rows in pages if rows), fields)

        if self._sync.mode.mirrors and (staying := self._judge.keys_to_keep()) is not None:
            return Removal(replaced, keys(staying, self._key))
        if self._sync.deletes_by_key and (doomed := self._judge.keys_to_delete()) is not None:
            return Removal(replaced, keys((), self._key), keys(doomed, self._key))
        if families := self._judge.families():
            return Removal(replaced, keys(families.children, self._key), keys(families.parents, families.parent_key))
        return Removal(replaced)

    def _confined(self, removal: Removal, layout: Layout, scope: Scope) -> Removal:
        """The removal that reaches only the scope's rows, which it names by their values in the scope's columns."""
        if not (scope.fields and (self._sync.clears or removal.staying is not None)):
            return Removal(removal.replaced)
        parents = removal.parents
        names = scope.beside(() if parents is None else parents.column_names)
        fields = list(map(layout.schema.field, names))
        found = [self._types.table((), fields)]
        for group in grouped((it.filter(scope.holds(it)) for it in self._held(names, layout)), _BYTES_AT_ONCE):
            rows = self._types.table(group, fields)
            if parents is not None:
                rows = rows.filter(among(joined(rows.select(parents.column_names)), joined(parents)))
            found.append(distinct(rows))
        values = pa.concat_tables(found)
        return Removal(values) if self._sync.clears else replace(removal, parents=values)

    def _held(self, names: Sequence[str], layout: Layout) -> Iterator[Any]:
        """These columns of the old rows, with the types that they are to have."""
        if not self._old.are_kept:
            return iter(())
        names = names or self._table.schema.names[:1]  # A batch with no column loses its length.
        if self._must_be_rewritten(layout.schema) or not set(names) <= set(self._table.schema.names):
            return (batch.select(names) for batch in self._old.batches(layout.columns, layout.schema))
        return self._table.batches(list(map(layout.schema.field, names)))

    def _with_others_values(self, batches: Iterator[Any], layout: Layout, keys: Any) -> Iterator[Any]:
        """The new rows, with the values that the old ones have in columns that this sync neither made nor brings."""
        others = self._others_columns(self._table.schema) if keys.num_rows else []
        if not (names := [name for name in others if _is_left_alone(name, layout)]):
            yield from batches
            return
        assert self._table.version
        read, wanted, found = [*self._key, *names], joined(keys), []
        is_rewritten = self._must_be_rewritten(layout.schema)
        held = map(self._types.batch, self._held(read, layout)) if is_rewritten else self._table.version.read(read)
        for group in grouped(held, _BYTES_AT_ONCE):
            rows = pa.Table.from_batches(group)
            found.append(rows.filter(among(joined(rows.select(self._key)), wanted)))
        old = pa.concat_tables(found)
        places, start = pc.index_in(wanted, joined(old.select(self._key))), 0
        values = {name: old.column(name).combine_chunks() for name in names}
        for batch in batches:
            some = places[start : start + batch.num_rows].combine_chunks()
            arrays = [
                values[it.name].take(some).cast(it.type) if it.name in values else batch[it.name] for it in batch.schema
            ]
            start += batch.num_rows
            yield pa.record_batch(arrays, schema=batch.schema)

    def _checked(self, batches: Iterable[Any]) -> Iterator[Any]:
        """Text that became a date after it was staged has not been checked against the warehouse's years."""
        years = self._warehouse.years()
        for batch in batches:
            for name in batch.schema.names if years else ():
                if years and not lies_in(years, batch[name]):
                    raise destination_refused(
                        f"As a date, {name!r} has a value outside the years {years[0]} to {years[-1]}, which are all "
                        "that the destination holds. Nothing was changed. Keep it as text, with `types`."
                    )
            yield batch

    def _discard(self, draft: Draft) -> None:
        with suppress(SyncError), self._warehouse.errors():  # The error that led here says more.
            draft.discard()


def _masked(batches: Iterable[Any], mask: Any) -> Iterator[Any]:
    start = 0
    for batch in batches:
        yield batch.filter(mask.slice(start, batch.num_rows))
        start += batch.num_rows


def _is_left_alone(name: str, layout: Layout) -> bool:
    """Whether no staged row has a field for another's column. Raises where only some have."""
    headers = [header for header in layout.headers if header.rows]
    if not any(name in header.columns for header in headers):
        return True
    if all(name in header.columns and name not in header.gaps for header in headers):
        return False
    raise destination_refused(
        f"Only some rows have the field {name!r}, whose column this sync did not make, so an update would wipe the "
        "others' values. Nothing was changed. Give every row the field, with `columns` or `add`, or `drop` it."
    )


def _check_names(names: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (other := seen.setdefault(name.lower(), name)) != name:
            raise destination_refused(
                f"The fields {other!r} and {name!r} differ only in case, which many readers of the table ignore. "
                "Nothing was changed. Set `names: snake_case`, or rename one with `columns`."
            )
