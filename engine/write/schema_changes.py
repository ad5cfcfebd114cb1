"""Recording what a destination does to its columns, for the receipt."""

from collections.abc import Sequence

from psycopg import Connection

from ...records.schema_changes import SchemaChange, combined
from ...store import runs
from ...store.runs import Run


def note(conn: Connection, run: Run, changes: Sequence[SchemaChange]) -> None:
    """Add to the run's changes. A column that the rows lack is listed as gone only by the first run that shows it."""
    made = combined(change for change in [*run.schema_changes, *changes] if change["change"] != "gone")
    lacking = {f"{change['table']} {change['column']}": change for change in changes if change["change"] == "gone"}
    known = runs.gone_columns(conn, run.sync)
    if not (run.kind.reads_source and run.staged):
        runs.note_schema(conn, run.id, made, gone_columns=known)
        return
    newly = {name: change for name, change in lacking.items() if name not in known and _is_gone(run, change["column"])}
    still = [name for name in known if name in lacking]
    runs.note_schema(conn, run.id, [*made, *newly.values()], gone_columns=[*still, *newly])


def _is_gone(run: Run, column: str) -> bool:
    """Whether a field that no staged row has is really gone. A few changed rows may well lack an optional one."""
    sync = run.snapshot
    is_unlisted = bool(sync.columns) and not sync.is_among_columns(column)
    return bool(run.source_types) or is_unlisted or not (sync.incremental or run.unchanged or run.reads_inbox)
