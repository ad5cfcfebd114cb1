"""Reading a contender's DuckDB file back, outside any timing."""

from pathlib import Path

import duckdb

from .shapes import TABLE, Columns


def save_rows(database: str, columns: Columns) -> Path:
    """Write the table as CSV, from whichever schema holds it."""
    file = Path(f"{database}.csv")
    with duckdb.connect(database, read_only=True) as conn:
        [(schema,)] = conn.execute("SELECT schema_name FROM duckdb_tables() WHERE table_name = ?", [TABLE]).fetchall()
        conn.execute(f"COPY (SELECT {', '.join(columns)} FROM {schema}.{TABLE}) TO '{file}' (FORMAT csv, HEADER)")
    return file
