"""`run_dlt_sql.py SOURCE DESTINATION TABLE FILE_FORMAT` moves a table between Postgres and SQLite or MariaDB with dlt.

Each end is a SQLAlchemy URL. SQLite and MariaDB are read with dlt's pyarrow backend.
"""

import sys

import dlt
from dlt.sources.sql_database import sql_table
from run_dlt_arrow import ROWS_A_CHUNK, reading


def main(source: str, destination: str, table: str, file_format: str) -> None:
    if source.startswith("postgresql:"):
        rows, target = reading(source, table), dlt.destinations.sqlalchemy(destination)
        dataset = "main" if destination.startswith("sqlite") else "shop"
    else:
        rows = sql_table(source, table, backend="pyarrow", chunk_size=ROWS_A_CHUNK)
        target, dataset = dlt.destinations.postgres(destination, create_indexes=False), "public"
    dlt.pipeline("benchmark", destination=target, dataset_name=dataset).run(rows, loader_file_format=file_format)


if __name__ == "__main__":
    main(*sys.argv[1:])
