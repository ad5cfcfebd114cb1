"""The types that an existing table imposes on a source's fields."""

from collections.abc import Sequence

from psycopg import Connection

from ....config.sync import Sync
from .catalog import read_table
from .layout import Layout, LayoutPlanner


def fixed_types(conn: Connection, sync: Sync, table: str, fields: Sequence[str]) -> dict[str, str]:
    """Fields are matched to columns just as writing would match them. A column that can widen imposes nothing."""
    planner = LayoutPlanner(conn, sync, read_table(conn, table), "ignore")
    layout = planner.extended(Layout(), dict.fromkeys(fields), {})
    return {field: column.type for field, column in layout.staged.items() if column.fixed}
