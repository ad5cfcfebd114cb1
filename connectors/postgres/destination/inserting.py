"""The statement that moves staged rows into the target: all that it is given, or none."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from psycopg import Connection

from ....records.misfits import Unfit
from ....records.outcome import Fault
from ..client import Statement, count, fault_of, has_rows, listed, quoted, run, run_together
from . import source_rows, sparse
from .catalog import Table
from .layout import POSITION, Layout

_FIRST_WITH_MERGE = 15_00_00
_HASHED_BYTES = 2**20
_MOST_MERGED_BLIND = 20_000
_MOST_SINGLED_OUT = 500_000
_LATEST = "_rowcall_latest"  # For each sparse field, the position of the key's last version that has it.
FOUND = "_rowcall_found"
SKIPPED = Fault("09000", "refused_by_trigger", "A trigger or rule skipped the row.")


@dataclass(frozen=True)
class Insertion:
    """Inserts staged rows. With a `key`, it updates the rows that are already there.

    Where a row lacks a field, an update nulls a column that this sync made, and leaves any other alone.
    """

    conn: Connection
    rows: str
    layout: Layout
    target: str
    table: Table
    key: list[str]
    sync: str
    cleared: Sequence[str] = ()  # More columns that an update nulls, unless a field fills them.

    def _nulls(self, name: str) -> bool:
        """Whether an update nulls this column where the row lacks its field."""
        return self.table.columns[name].is_made_by(self.sync) or name in self.cleared

    @property
    def _names(self) -> list[str]:
        return [column.name for column in self.layout.staged.values()]

    @cached_property
    def sparse_fields(self) -> list[str]:
        """The fields that some rows lack, and for which an update must not write what an insert would."""
        lacked = sparse.lacked_fields(self.conn, self.rows, self.layout) if self.key else []
        columns = {field: self.table.columns[column.name] for field, column in self.layout.staged.items()}
        return [field for field in lacked if columns[field].default or not self._nulls(columns[field].name)]

    def attempt_all(self, staged_rows: int) -> Fault | None:
        """The quick way, which is only for rows with no `sparse_fields`."""
        return fault_of(
            self.conn,
            partial(self._merge, staged_rows) if self._can_merge(staged_rows) else partial(self._insert, "true", {}),
        )

    def attempt(self, positions: Sequence[int]) -> Fault | None:
        """Where the positions do not ascend, the rows are written in the order given."""
        order = _in_order(positions) if self.key and list(positions) != sorted(positions) else ""
        return fault_of(self.conn, partial(self._insert, among(positions), self._completions, order))

    def later_versions(self, positions: Iterable[int]) -> list[tuple[int, int]]:
        """Each of these positions, paired with each later one that has the same key."""
        if not self.key:
            return []
        return self.conn.execute(
            f"SELECT s.{POSITION}, later.{POSITION} FROM {self.rows} s JOIN {self.rows} later"
            f" ON ({listed(self.key, 's')}) = ({listed(self.key, 'later')}) AND later.{POSITION} > s.{POSITION}"
            f" WHERE {among(positions)}".encode()
        ).fetchall()

    def _can_merge(self, staged_rows: int) -> bool:
        """Whether MERGE would do the same as ON CONFLICT, which it beats by a sixth to a third of the time.

        Should another writer add one of the keys meanwhile, it fails, and the rows are then inserted in parts.
        """
        if not self.key or self.table.may_refuse(self.key) or self.conn.info.server_version < _FIRST_WITH_MERGE:
            return False
        # Rows compare only if their types are the very same, and a domain is staged as its base type.
        if any(c.fixed and c.type != self.table.columns[c.name].type for c in self.layout.staged.values()):
            return False
        return count(self.conn, self.rows, f"DISTINCT ({listed(self.key)})") == staged_rows

    def _merge(self, staged_rows: int) -> None:
        # A large table's hash would spill to disk. With hashing off, a small one might be scanned for each row.
        [(size,)] = self.conn.execute("SELECT pg_relation_size(%s::oid)", [self.table.oid])
        plans = ("hashjoin", "mergejoin") if size > _HASHED_BYTES else ("nestloop",)
        run(self.conn, ";".join(f"SET LOCAL enable_{plan} = off" for plan in plans))
        updated, names = self._updated(), self._names
        is_large = size > _HASHED_BYTES and staged_rows > _MOST_MERGED_BLIND
        due = self._few_that_differ(min(staged_rows // 5, _MOST_SINGLED_OUT)) if is_large else "true"
        self.conn.execute(
            f"MERGE INTO ONLY {self.target} t USING {self._new_rows(due)} ON {self._same_key}"
            f" WHEN MATCHED AND {self._differs(updated, 'n')} THEN {self._set(updated, 'n')}"
            f" WHEN NOT MATCHED THEN INSERT ({listed(names)}) VALUES ({listed(names, 'n')})".encode()
        )
        run(self.conn, ";".join(f"SET LOCAL enable_{plan} TO DEFAULT" for plan in plans))

    def _few_that_differ(self, limit: int) -> str:
        """A condition for the staged rows that the table lacks or has otherwise. It is true of all, past the limit.

        A query can use several cores, and MERGE cannot.
        """
        rows = f"{self._new_rows('true')} LEFT JOIN ONLY {self.target} t ON {self._same_key}"
        due = f"SELECT n.{POSITION} FROM {rows} WHERE t.ctid IS NULL OR {self._differs(self._updated(), 'n')}"
        places_of = f"SELECT count(*), coalesce(array_agg({POSITION}), '{{}}')::text FROM ({due} LIMIT {limit}) due"
        [(found, places)] = run(self.conn, places_of)
        return f"s.ctid = ANY('{places}'::tid[])" if found < limit else "true"

    def _new_rows(self, condition: str) -> str:
        """SQL for the staged rows as `n`, with the target's names for their columns and with their places."""
        values = ", ".join(["s.ctid", *map(self._value, self.layout.staged)])
        return f"(SELECT {values} FROM {self.rows} s WHERE {condition}) n ({listed([POSITION, *self._names])})"

    @property
    def _same_key(self) -> str:
        return f"({listed(self.key, 't')}) = ({listed(self.key, 'n')})"

    def _insert(self, condition: str, completions: dict[str, str], order: str = "") -> None:
        run_together(self.conn, [self._statement(condition, completions, order)])

    def of_rows(self, condition: str) -> Statement:
        return self._statement(condition, self._completions)

    def _statement(self, condition: str, completions: dict[str, str], order: str = "") -> Statement:
        by_name = dict(zip(self._names, map(self._value, self.layout.staged), strict=True)) | completions
        columns, values = f"({listed(by_name)})" if by_name else "", ", ".join(by_name.values())
        rows = f"{self.rows} s WHERE {condition}"
        conflict = ""
        if self.key:
            self._refuse_new_identities(condition)
            rows, conflict = self._last_versions(condition), f"ON CONFLICT ({listed(self.key)}) {self._update()}"
        statement = f"INSERT INTO {self.target} AS t {columns} OVERRIDING SYSTEM VALUE SELECT {values} FROM {rows}"

        def check(written: int) -> None:
            if self.table.has_triggers and not conflict.endswith("DO NOTHING") and written < count(self.conn, rows):
                raise Unfit(SKIPPED)

        return Statement(f"{statement} {self._old_rows() if completions else ''} {order} {conflict}", check)

    def _last_versions(self, condition: str) -> str:
        """SQL for the last staged row of each key. Rows with a null in their key, as in `replace`, are all kept."""
        key = listed(self.key, "s")
        group = f"{key}, CASE WHEN num_nulls({key}) > 0 THEN s.{POSITION} END"
        ordered = f"{self.rows} s WHERE {condition} ORDER BY {group}, s.{POSITION} DESC"
        return f"(SELECT DISTINCT ON ({group}) *, {self._latest(f'PARTITION BY {group}')} FROM {ordered}) s"

    def _latest(self, window: str) -> str:
        latest = (
            f"max(s.{POSITION}) FILTER (WHERE {sparse.has(field, self.layout)}) OVER ({window})"
            for field in self.sparse_fields
        )
        return f"ARRAY[{', '.join(latest)}]::bigint[] AS {_LATEST}"

    def _old_rows(self) -> str:
        """SQL that joins the target's row as `o`. The lock keeps it as it is until it has been written back."""
        same_key = f"({listed(self.key, 's')}) = ({listed(self.key, 'o')})"
        old = f"SELECT *, true AS {FOUND} FROM {self.target} o WHERE {same_key} FOR NO KEY UPDATE"
        return f"LEFT JOIN LATERAL ({old}) o ON true"

    @cached_property
    def _completions(self) -> dict[str, str]:
        """By column, SQL for the values of a row that lacks some.

        ON CONFLICT checks a row as if it were new, so columns that no row has are filled from the old row too.
        """
        values = {
            name: f"CASE WHEN o.{FOUND} THEN o.{quoted(name)} ELSE NULL::{column.type} END"
            for name, column in self.table.columns.items()
            if self.key and not (name in self._names or column.default or self._nulls(name))
        }
        for number, field in enumerate(self.sparse_fields, 1):
            name, value = self.layout.staged[field].name, self._value(field)
            earlier = f"SELECT {value} FROM (SELECT * FROM {self.rows} WHERE {POSITION} = s.{_LATEST}[{number}]) s"
            kept = f"s.{_LATEST}[{number}] IS NOT NULL THEN ({earlier}) WHEN o.{FOUND} THEN o.{quoted(name)}"
            lacking = f"o.{FOUND} THEN NULL" if self._nulls(name) else kept
            values[name] = f"CASE WHEN {sparse.has(field, self.layout)} THEN {value} WHEN {lacking} ELSE {value} END"
        return values

    def _value(self, field: str) -> str:
        """SQL for a field's value. A row that lacks the field gets the column's default; an explicit null stays."""
        staged = self.layout.columns[field]
        assert staged is not None
        column, value = self.table.columns[staged.name], staged.value_for(self.table)
        if column.default is None:
            return value
        lacks = f"{value} IS NULL AND {source_rows.lacks(self.conn, field, self.layout)}"
        # Without the cast, every value would pass through the default's type, which may round it.
        return f"CASE WHEN {lacks} THEN ({column.default})::{column.type} ELSE {value} END"

    def _updated(self) -> list[str]:
        columns = self.table.columns
        own = list(filter(self._nulls, columns))
        settable = [name for name in dict.fromkeys(self._names + own) if not columns[name].insert_only]
        return [name for name in settable if name not in self.key] or settable

    def _update(self) -> str:
        names = self._updated()
        if not names:
            return "DO NOTHING"
        update = f"DO {self._set(names, 'excluded')}"
        return update if self.table.has_triggers else f"{update} WHERE {self._differs(names, 'excluded')}"

    def _set(self, names: list[str], new: str) -> str:
        return f"UPDATE SET ({listed(names)}) = {self._row(names, new)}"

    def _differs(self, names: list[str], new: str) -> str:
        """SQL for whether the row changes, since rewriting an equal one bloats the table. *<> compares json too."""
        return f"ROW({listed(names, 't')})::record *<> {self._row(names, new)}::record"

    def _row(self, names: list[str], new: str) -> str:
        staged, columns = set(self._names), self.table.columns
        values = (listed([name], new) if name in staged else f"NULL::{columns[name].type}" for name in names)
        return f"ROW({', '.join(values)})"

    def _refuse_new_identities(self, condition: str) -> None:
        """Refuses rows that bring another value for a GENERATED ALWAYS column, since no update can set one."""
        same_key = f"({listed(self.key, 's')}) = ({listed(self.key, 't')})"
        for name in self._names:
            if self.table.columns[name].insert_only and name not in self.key:
                differs = f"{same_key} AND s.{quoted(name)} <> t.{quoted(name)}"
                if has_rows(self.conn, f"{self.rows} s JOIN {self.target} t ON {differs} WHERE {condition}"):
                    raise Unfit(Fault("428C9", "constraint_violation", f"The identity {name!r} cannot change."))


def _in_order(positions: Sequence[int]) -> str:
    """SQL that ends a query on the staged rows `s`."""
    given = f"unnest('{{{','.join(map(str, positions))}}}'::bigint[]) WITH ORDINALITY AS given ({POSITION}, nth)"
    return f"JOIN {given} ON given.{POSITION} = s.{POSITION} ORDER BY given.nth"


def among(positions: Iterable[int]) -> str:
    """A condition on the staged rows, which the statement must call `s`."""
    ordered = sorted(set(positions))
    if ordered and ordered[-1] - ordered[0] < len(ordered):  # A long list is slow to plan.
        return f"(s.{POSITION} BETWEEN {ordered[0]} AND {ordered[-1]})"
    return f"s.{POSITION} = ANY('{{{','.join(map(str, ordered))}}}'::bigint[])"
