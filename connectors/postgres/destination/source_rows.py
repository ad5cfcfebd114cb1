"""The copy of its source row that is staged with each row, so that a row which publishing refuses can be owed.

Only a table with rules needs it. It is the row's JSON or, to save making that, the short form `[n, {...}]`: the row had
just the layout's first n fields, and the object holds those that their columns would not give back unchanged.
"""

from collections.abc import Sequence
from typing import cast

from psycopg import Connection, sql

from ....records.batches import surely_complete
from ....records.columns import Columns, TextRows
from ....records.copy_text import CopyCells, escaped, parse_from_postgres
from ....records.rows import LITERALS_FIELD, Row, kept_form, kept_json, parse_json
from ....records.values import json_objects
from .exactness import WHOLE_TYPES
from .layout import SOURCE_ROW, Column, Layout

# For a query on the staged rows as `s`. What `source_row` takes.
SELECTED = f"{SOURCE_ROW}, CASE WHEN starts_with({SOURCE_ROW}, '{{') IS NOT TRUE THEN to_jsonb(s.*)::text END"
_WRITTEN_ONE_WAY = ("bool", "numeric", "bpchar", "uuid", "date", "jsonb")


def whole(rows: Sequence[Row]) -> list[str]:
    return escaped(list(map(kept_json, rows)))


def short_forms(rows: TextRows, layout: Layout) -> list[bytes] | None:
    """The short form of each line that passes as it came. None where that form could not tell it all."""
    columns = layout.staged
    if rows.forms.keys() != set(list(columns)[: len(rows.fields)]) or not surely_complete(rows):
        return None
    if any(column.fixed and column.fixed.name == "json" for column in columns.values()):
        return None  # It may hold what jsonb cannot.
    changed = [
        field
        for field, form in rows.forms.items()
        if not _comes_back(form, columns[field]) or _has_json_null(rows, field)
    ]
    cells = {field: rows.column(field) or CopyCells() for field in changed}
    parts: Sequence[Row] = Columns(dict(cells), len(rows))
    if any(map(CopyCells.literals, cells.values())):
        parts = list(map(kept_form, parts))
    try:
        text = json_objects(parts).replace(b"\\", b"\\\\")
    except ValueError:  # NaN or Infinity.
        return None
    start = b"[%d," % len(rows.fields)
    return (start + text.replace(b"\n", b"]\n" + start)).split(b"\n")[:-1]


def lacks(conn: Connection, field: str, layout: Layout) -> str:
    """SQL for whether the staged row `s` came without the field."""
    kept = f"s.{SOURCE_ROW}::json"
    return (
        f"CASE left(s.{SOURCE_ROW}, 1) WHEN '{{' THEN {kept} -> {sql.quote(field, conn)} IS NULL"
        f" WHEN '[' THEN ({kept} ->> 0)::integer <= {list(layout.staged).index(field)} END"
    )


def source_row(kept: str | None, staged: str | None, layout: Layout) -> Row:
    """Rebuilds a source row from what was kept of it, and from its staged columns."""
    if staged is None:
        return cast(Row, parse_json(kept or ""))
    count, changed = parse_json(kept or "[null, {}]")
    values = parse_from_postgres(staged)
    row = {field: changed.get(field, values[column.name]) for field, column in list(layout.staged.items())[:count]}
    return {LITERALS_FIELD: changed[LITERALS_FIELD]} | row if LITERALS_FIELD in changed else row


def _has_json_null(rows: TextRows, field: str) -> bool:
    """Whether a cell is JSON's null, which would come back from its column as SQL's."""
    return rows.forms[field].kind == "jsonb" and b"null" in rows.text and "null" in (rows.column(field) or ())


def _comes_back(form: CopyCells, column: Column) -> bool:
    if form.kind is None:
        return True
    if column.fixed is None:
        return column.kind in ("text", "jsonb")  # Any other may yet widen to text.
    if form.kind == "bigint":
        return column.fixed.name in WHOLE_TYPES
    if form.is_verbatim and column.fixed.name in ("text", "varchar"):
        return True
    return form.type == column.type and column.fixed.name in _WRITTEN_ONE_WAY
