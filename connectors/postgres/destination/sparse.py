"""Which staged rows lack which fields, so that an update can tell a missing field from a null one.

A row's note has a 1 or a 0 for each staged field, and it lacks any field that came later. A row with no note has the
layout's `usual_fields`, so complete rows cost nothing.
"""

from collections.abc import Sequence

from psycopg import Connection

from ....records.batches import common_fields
from ....records.rows import Row
from ..client import run
from .layout import FIELDS, Layout


def notes(rows: Sequence[Row], layout: Layout) -> list[str]:
    """Each row's note, or an empty list where none is needed."""
    if layout.usual_fields is None:
        return []
    fields = list(layout.staged)
    if (common := common_fields(rows)) is None:
        return ["".join(["01"[field in row] for field in fields]) for row in rows]
    note = "".join("01"[field in common] for field in fields)
    return [] if note.rstrip("0") == "1" * layout.usual_fields else [note] * len(rows)


def lacked_fields(conn: Connection, rows: str, layout: Layout) -> list[str]:
    """The fields that some staged row lacks."""
    if layout.usual_fields is None:
        return []
    found = [note for (note,) in run(conn, f"SELECT DISTINCT {_note(layout)} FROM {rows} s")]
    return [field for at, field in enumerate(layout.staged) if any(note[at : at + 1] != "1" for note in found)]


def has(field: str, layout: Layout) -> str:
    """SQL for whether the staged row `s` came with the field."""
    return f"substr({_note(layout)}, {list(layout.staged).index(field) + 1}, 1) = '1'"


def _note(layout: Layout) -> str:
    return f"coalesce(s.{FIELDS}, repeat('1', {layout.usual_fields}))"
