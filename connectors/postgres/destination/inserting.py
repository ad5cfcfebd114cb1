"""The statement that moves staged rows into the target: all that it is given, or none."""

from collections.abc import Iterable
from functools import partial

from psycopg import Connection

from ....records.outcome import Fault
from ...shared.column_kinds import converted
from . import source_rows
from .catalog import Table
from .faults import RowsRefused, fault_of
from .layout import Layout
from .names import POSITION, listed, quoted

_FIRST_WITH_MERGE = 15_00_00
_HASHED_BYTES = 2**20


class Insertion:
    """With a `key`, it updates the rows that are already there."""

    def __init__(
        self, conn: Connection, *, rows: str, layout: Layout, target: str, table: Table, key: list[str], sync: str
    ) -> None:
        self._conn = conn
        self._rows = rows
        self._layout = layout
        self._target = target
        self._table = table
        self._key = key
        self._sync = sync
        self._names = [column.name for column in layout.staged.values()]

    def attempt(self, positions: Iterable[int] | None = None) -> Fault | None:
        """None stands for every staged row."""
        if positions is None and self._can_merge():
            return fault_of(self._conn, self._merge)
        return fault_of(self._conn, partial(self._insert, "true" if positions is None else among(positions)))

    def later_versions(self, positions: Iterable[int]) -> list[tuple[int, int]]:
        """Each of these positions, paired with each later one that has the same key."""
        if not self._key:
            return []
        return self._conn.execute(
            f"SELECT s.{POSITION}, later.{POSITION} FROM {self._rows} s JOIN {self._rows} later"
            f" ON ({listed(self._key, 's')}) = ({listed(self._key, 'later')}) AND later.{POSITION} > s.{POSITION}"
            f" WHERE {among(positions)}".encode()
        ).fetchall()

    def _can_merge(self) -> bool:
        """MERGE takes a sixth to a third less time than ON CONFLICT, and does the same on a table with no rules.

        Should another writer add one of the keys meanwhile, it fails, and the rows are then inserted in parts.
        """
        if not self._key or self._table.may_refuse(self._key) or self._conn.info.server_version < _FIRST_WITH_MERGE:
            return False
        # Rows compare only if their types are the very same, and a domain is staged as its base type.
        if any(c.fixed and c.type != self._table.columns[c.name].type for c in self._layout.staged.values()):
            return False
        query = f"SELECT count(*) = count(DISTINCT ({listed(self._key)})) FROM {self._rows}"
        [(is_unique,)] = self._conn.execute(query.encode())
        return bool(is_unique)

    def _merge(self) -> None:
        # A large table's hash would spill to disk. With hashing off, a small one might be scanned for each row.
        [(size,)] = self._conn.execute("SELECT pg_relation_size(%s::oid)", [self._table.oid])
        for plan in ("hashjoin", "mergejoin") if size > _HASHED_BYTES else ("nestloop",):
            self._conn.execute(f"SET LOCAL enable_{plan} = off")
        updated = self._updated()
        values = [*map(self._value, self._layout.staged)]
        lacking = [name for name in updated if name not in self._names]
        values += [f"NULL::{self._table.columns[name].type}" for name in lacking]
        self._conn.execute(
            f"MERGE INTO ONLY {self._target} t"
            f" USING (SELECT {', '.join(values)} FROM {self._rows} s) n ({listed(self._names + lacking)})"
            f" ON ({listed(self._key, 't')}) = ({listed(self._key, 'n')})"
            f" WHEN MATCHED AND {_differs(updated, 'n')} THEN {_set(updated, 'n')}"
            f" WHEN NOT MATCHED THEN INSERT ({listed(self._names)}) VALUES ({listed(self._names, 'n')})".encode()
        )

    def _insert(self, condition: str) -> None:
        columns = f"({listed(self._names)})" if self._names else ""
        values = ", ".join(map(self._value, self._layout.staged))
        rows = f"{self._rows} s WHERE {condition}"
        conflict = ""
        if self._key:
            self._refuse_new_identities(condition)
            rows, conflict = self._last_versions(condition), f"ON CONFLICT ({listed(self._key)}) {self._update()}"
        statement = f"INSERT INTO {self._target} AS t {columns} OVERRIDING SYSTEM VALUE SELECT {values} FROM {rows}"
        written = self._conn.execute(f"{statement} {conflict}".encode()).rowcount
        if self._table.has_triggers and not conflict.endswith("DO NOTHING"):
            [(expected,)] = self._conn.execute(f"SELECT count(*) FROM {rows}".encode())
            if written < expected:
                raise RowsRefused(Fault("09000", "refused_by_trigger", "A trigger or rule skipped the row."))

    def _last_versions(self, condition: str) -> str:
        """Rows with a null in their key, which only `replace` lets through, are not versions of each other."""
        key = listed(self._key, "s")
        group = f"{key}, CASE WHEN num_nulls({key}) > 0 THEN s.{POSITION} END"
        ordered = f"{self._rows} s WHERE {condition} ORDER BY {group}, s.{POSITION} DESC"
        return f"(SELECT DISTINCT ON ({group}) * FROM {ordered}) s"

    def _value(self, field: str) -> str:
        """A row that lacks a field gets the column's default; one that says null gets null."""
        staged = self._layout.columns[field]
        assert staged is not None
        column, value = self._table.columns[staged.name], f"s.{quoted(staged.name)}"
        if not staged.fixed and staged.type != column.type:
            value = converted(value, staged.kind, column.type)  # Another sync has widened the column.
        if column.default is None:
            return value
        lacks = f"{value} IS NULL AND {source_rows.lacks(field, self._layout)}"
        # Without the cast, every value would pass through the default's type, which may round it.
        return f"CASE WHEN {lacks} THEN ({column.default})::{column.type} ELSE {value} END"

    def _updated(self) -> list[str]:
        # A column that this sync made mirrors its field, so it turns null when no row has that field any more.
        columns = self._table.columns
        own = [name for name, column in columns.items() if column.mark and column.mark.rowcall_sync == self._sync]
        settable = [name for name in dict.fromkeys(self._names + own) if not columns[name].insert_only]
        return [name for name in settable if name not in self._key] or settable

    def _update(self) -> str:
        names = self._updated()
        if not names:
            return "DO NOTHING"
        update = f"DO {_set(names, 'excluded')}"
        return update if self._table.has_triggers else f"{update} WHERE {_differs(names, 'excluded')}"

    def _refuse_new_identities(self, condition: str) -> None:
        """No update can set a GENERATED ALWAYS column, so a row that brings another value for it cannot arrive."""
        same_key = f"({listed(self._key, 's')}) = ({listed(self._key, 't')})"
        for name in self._names:
            if self._table.columns[name].insert_only and name not in self._key:
                differs = f"{same_key} AND s.{quoted(name)} <> t.{quoted(name)}"
                query = f"SELECT 1 FROM {self._rows} s JOIN {self._target} t ON {differs} WHERE {condition} LIMIT 1"
                if self._conn.execute(query.encode()).fetchone():
                    raise RowsRefused(Fault("428C9", "constraint_violation", f"The identity {name!r} cannot change."))


def _set(names: list[str], new: str) -> str:
    return f"UPDATE SET ({listed(names)}) = ROW({listed(names, new)})"


def _differs(names: list[str], new: str) -> str:
    """Rewriting an equal row would only bloat the table. *<> compares any type, json too."""
    return f"ROW({listed(names, 't')})::record *<> ROW({listed(names, new)})::record"


def among(positions: Iterable[int]) -> str:
    """A condition on the staged rows, which the statement must call `s`."""
    return f"s.{POSITION} = ANY('{{{','.join(map(str, positions))}}}'::bigint[])"
