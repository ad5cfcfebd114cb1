"""Reading the target's rows back, for a verify."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from ....records.column_types import TEXT
from ....records.columns import Columns
from ....records.destinations import HeldColumn
from ....records.rows import Row, parse_json
from ...shared.driver_values import plain
from .dialects import Dialect
from .planner import Planner
from .schema import TableColumn

_CELLS_A_CHUNK = 50_000


class SqlReader:
    def __init__(self, dialect: Dialect, planner: Planner, new_columns: str | None) -> None:
        self._dialect = dialect
        self._planner = planner
        self._ignores_new_fields = new_columns == "ignore"
        self._columns: dict[str, TableColumn] = {}  # Those that `columns` has described.

    def columns(self, declared: Mapping[str, str]) -> dict[str, HeldColumn]:
        if not self.parts(1):
            return dict.fromkeys(declared, HeldColumn(None))
        with self._dialect.transaction() as conn:
            matches = self._planner.columns_for(conn, list(declared))
        found = {}
        for field, column in matches.items():
            if column and not column.generated:
                self._columns[column.name] = column
                model = column.described.type if column.described else TEXT
                found[field] = HeldColumn(column.name, model, fills_gaps=column.has_default or not column.tag)
            elif not (column or self._ignores_new_fields):
                found[field] = HeldColumn(None)
        return found

    def parts(self, most: int) -> list[bytes]:
        if not self._dialect.exists():
            return []
        with self._dialect.transaction() as conn:
            return [b"all"] if self._dialect.read_table(conn) else []

    def rows(self, part: bytes, names: Sequence[str], chunk_rows: int) -> Generator[Sequence[Row], None, None]:
        dialect, columns = self._dialect, [self._columns[name] for name in names]
        readers, size = list(map(_reader, columns)), max(1, min(chunk_rows, _CELLS_A_CHUNK // max(1, len(names))))
        with dialect.transaction() as conn, dialect.showing_progress():
            records = iter(dialect.whole_rows(conn, columns, self._planner.scope(conn).has_live("t")))
            while some := list(islice(records, size)):
                cells = zip(names, readers, zip(*some, strict=True), strict=False)
                yield Columns({name: list(map(read, values)) for name, read, values in cells}, len(some))


def _reader(column: TableColumn) -> Callable[[Any], Any]:
    return _document if column.described and column.described.type.is_json else plain


def _document(value: Any) -> Any:
    """JSON from its text. Text that is no JSON, as a hand edit may leave, must not pass for a string in JSON."""
    if not isinstance(value, str):
        return plain(value)
    with suppress(ValueError, RecursionError):
        return parse_json(value)
    return f"\0{value}"
