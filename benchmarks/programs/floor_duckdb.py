"""`floor_duckdb.py FILE TABLE COLUMNS CSV` makes a DuckDB table of these columns, and fills it from Postgres's CSV."""

import sys

import duckdb


def main(file: str, table: str, columns: str, csv: str) -> None:
    with duckdb.connect(file) as database:
        database.execute(f"CREATE TABLE {table} ({columns})")
        database.execute(f"COPY {table} FROM '{csv}' (AUTO_DETECT false, HEADER false, ALLOW_QUOTED_NULLS false)")


if __name__ == "__main__":
    main(*sys.argv[1:])
