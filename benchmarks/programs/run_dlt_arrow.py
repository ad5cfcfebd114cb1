"""`run_dlt_arrow.py SOURCE DESTINATION TABLE FILE_FORMAT [TABLE_FORMAT]` moves Arrow tables with dlt.

Each end is a Postgres URL or a path: of a Parquet file to read, or of a DuckDB file or a folder to write in.
"""

import sys
from pathlib import Path

import dlt

ROWS_A_CHUNK = 100_000


def reading(source: str, table: str):
    if source.startswith("postgresql:"):
        from dlt.sources.sql_database import sql_table

        # ConnectorX has a URL of its own, as it takes a socket's folder only in place of the host.
        address, _, socket = source.partition("?host=")
        own_url = address.replace("@localhost/", f"@{socket.replace('/', '%2F')}/")
        url = source.replace("postgresql:", "postgresql+psycopg2:")
        return sql_table(url, table, backend="connectorx", backend_kwargs={"conn": own_url}, chunk_size=ROWS_A_CHUNK)
    from dlt.sources.filesystem import filesystem, read_parquet

    files = filesystem(str(Path(source).parent), file_glob=Path(source).name)
    return (files | read_parquet(chunksize=ROWS_A_CHUNK, use_pyarrow=True)).with_name(table)


def main(source: str, destination: str, table: str, file_format: str, table_format: str | None = None) -> None:
    if destination.startswith("postgresql:"):
        target = dlt.destinations.postgres(destination, create_indexes=False)
    elif destination.endswith(".duckdb"):
        target = dlt.destinations.duckdb(destination)
    else:
        target = dlt.destinations.filesystem(destination)
    pipeline = dlt.pipeline("benchmark", destination=target, dataset_name="public")
    pipeline.run(reading(source, table), loader_file_format=file_format, table_format=table_format)


if __name__ == "__main__":
    main(*sys.argv[1:])
