"""The statement that moves staged rows into a table of `mode: history`, as new versions of their keys."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from psycopg import Connection

from ....records.changes import COMMITTED_AT, ENDS
from ....records.errors import destination_refused
from ....records.misfits import Unfit
from ....records.outcome import Fault
from ...shared.table_policy import VALID_FROM, VALID_TO
from ..client import Statement, count, fault_of, listed, quoted, run
from .inserting import FOUND, SKIPPED, Insertion, among
from .layout import POSITION

_SETTING = "rowcall.published_at"
PUBLISHED_AT = f"(SELECT current_setting('{_SETTING}')::timestamptz)"


def set_publishing_time(conn: Connection) -> None:
    """Makes PUBLISHED_AT the present moment. Call this once the table is locked, so that times follow commits."""
    run(conn, f"SELECT set_config('{_SETTING}', to_json(clock_timestamp()) #>> '{{}}', true)")


class Timeline(NamedTuple):
    """SQL on the staged row `s`, for a source whose rows are changes, each made at a time of its own."""

    time: str
    is_delete: str = "false"  # Such a row closes its key's version, and opens none.


CHANGES = Timeline(
    f"coalesce('epoch'::timestamptz + (s.{COMMITTED_AT} || ' microseconds')::interval, {PUBLISHED_AT})",
    f"(s.{ENDS} IS TRUE)",
)


@dataclass(frozen=True, kw_only=True)
class Versions(Insertion):
    """Closes the current version of each key whose row differs from it, and opens a new one at the same moment.

    With no `timeline`, only a key's last staged row counts, and its time is PUBLISHED_AT. A `timeline` is where each
    row's own time comes in: every row then counts, in the order of its position, and is compared with the one before.
    A key's times never go back, whatever the clock does. The table must be locked against other writers.
    """

    varying: Collection[str] = ()  # The columns that differ from run to run, and so are not compared.
    timeline: Timeline | None = None

    def attempt_all(self, staged_rows: int) -> Fault | None:
        return fault_of(self.conn, lambda: self._write("true"))

    def attempt(self, positions: Iterable[int]) -> Fault | None:
        condition = among(positions)

        def write() -> None:
            if not self.timeline and self._has_repeats:
                self._take_back(condition)
            self._write(condition)

        return fault_of(self.conn, write)

    def of_rows(self, condition: str) -> Statement:
        raise destination_refused(
            f"Foreign keys put {self.target} in a circle of tables, which `mode: history` cannot fill. Remove one."
        )

    def _nulls(self, name: str) -> bool:
        """A column with a default would otherwise make a second version of the same row."""
        return super()._nulls(name) and not self.table.columns[name].default

    @cached_property
    def _has_repeats(self) -> bool:
        return count(self.conn, self.rows, f"DISTINCT ({listed(self.key)})") < count(self.conn, self.rows)

    def _take_back(self, condition: str) -> None:
        """Undoes what earlier parts of this run did to these rows' keys, so that a key gains at most one version."""
        keys = f"({listed(self.key, 't')}) IN (SELECT {listed(self.key, 's')} FROM {self.rows} s WHERE {condition})"
        opened = f"{self.target} t WHERE {keys} AND {VALID_TO} IS NULL AND {VALID_FROM} = {PUBLISHED_AT}"
        if count(self.conn, opened):
            run(self.conn, f"DELETE FROM {opened}")
            run(self.conn, f"UPDATE {self.target} t SET {VALID_TO} = NULL WHERE {keys} AND {VALID_TO} = {PUBLISHED_AT}")

    def _write(self, condition: str) -> None:
        values = self._values()
        key, since = listed(self.key), "greatest(_rowcall_since, max(_rowcall_at) OVER w)"
        window = f"WINDOW w AS (PARTITION BY {key} ORDER BY {POSITION})"
        # The insert reads the update's count first, so that no key has two current versions even for a moment.
        [(is_whole,)] = run(
            self.conn,
            f"""
            WITH _rowcall_changes AS MATERIALIZED (
                SELECT *, {since} AS _rowcall_from FROM ({self._compared(values, condition)}) c
                 WHERE _rowcall_differs {window}
            ), _rowcall_closing AS (
                SELECT {key}, min(_rowcall_from) AS _rowcall_from FROM _rowcall_changes WHERE {FOUND} GROUP BY {key}
            ), _rowcall_closed AS (
                UPDATE {self.target} t SET {VALID_TO} = c._rowcall_from FROM _rowcall_closing c
                 WHERE ({listed(self.key, "t")}) = ({listed(self.key, "c")}) AND t.{VALID_TO} IS NULL RETURNING 1
            ), _rowcall_opened AS (
                INSERT INTO {self.target} ({listed([*values, VALID_FROM, VALID_TO])}) OVERRIDING SYSTEM VALUE
                SELECT {listed(values)}, _rowcall_from, _rowcall_to
                  FROM (SELECT *, lead(_rowcall_from) OVER w AS _rowcall_to FROM _rowcall_changes {window}) c
                 WHERE NOT _rowcall_ends AND (SELECT count(*) FROM _rowcall_closed) >= 0 RETURNING 1
            )
            SELECT (SELECT count(*) FROM _rowcall_closed) >= (SELECT count(*) FROM _rowcall_closing)
               AND (SELECT count(*) FROM _rowcall_opened)
                   = (SELECT count(*) FROM _rowcall_changes WHERE NOT _rowcall_ends)
            """,
        )
        if not is_whole and self.table.has_triggers:
            raise Unfit(SKIPPED)
        if not is_whole:
            raise destination_refused(
                f"The row security of {self.target} keeps old versions from being closed, so nothing was changed. "
                "Add a policy for UPDATE, then resume the run."
            )

    def _values(self) -> dict[str, str]:
        """By column, SQL for a new version's value. It takes what is not this sync's from the current version `o`."""
        columns = self.table.columns
        values = {name: "NULL" for name in columns if self._nulls(name)}
        values |= dict(zip(self._names, map(self._value, self.layout.staged), strict=True)) | self._completions
        return {
            name: f"({value})::{columns[name].type}"
            for name, value in values.items()
            if name not in (VALID_FROM, VALID_TO)
        }

    def _compared(self, values: dict[str, str], condition: str) -> str:
        """A query for each row that counts: its values, its time, and whether it differs from the version before."""
        names = [name for name in values if name not in self.varying]
        time, ends = self.timeline or Timeline(PUBLISHED_AT)
        new, old = f"ROW({', '.join(map(values.__getitem__, names))})::record", f"ROW({listed(names, 'o')})::record"
        was_live, rows, window = f"o.{FOUND} IS TRUE", self._last_versions(condition), ""
        key = ", ".join(map(values.__getitem__, self.key))
        if self.timeline:
            rows, window = self._all_versions(condition), f"WINDOW w AS (PARTITION BY {key} ORDER BY s.{POSITION})"
            was_live, old = f"coalesce(NOT lag({ends}) OVER w, {was_live})", f"coalesce(lag({new}) OVER w, {old})"
        return f"""
            SELECT {", ".join(f"{value} AS {quoted(name)}" for name, value in values.items())}, s.{POSITION},
                   {time} AS _rowcall_at, {ends} AS _rowcall_ends, o.{FOUND}, o.{VALID_FROM} AS _rowcall_since,
                   CASE WHEN {ends} THEN {was_live} ELSE NOT ({was_live}) OR {new} *<> {old} END AS _rowcall_differs
              FROM {rows} LEFT JOIN (SELECT *, true AS {FOUND} FROM {self.target} WHERE {VALID_TO} IS NULL) o
                ON ({key}) = ({listed(self.key, "o")}) {window}"""

    def _all_versions(self, condition: str) -> str:
        so_far = self._latest(f"PARTITION BY {listed(self.key, 's')} ORDER BY s.{POSITION}")
        return f"(SELECT *, {so_far} FROM {self.rows} s WHERE {condition}) s"
