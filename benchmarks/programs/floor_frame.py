"""Loads a pandas frame into Postgres: a thread for each core prints Arrow's CSV into a `COPY` of its own."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psycopg
import pyarrow as pa
from floor_parquet import TYPES, csv_of

ROWS_A_PART = 10_000


def load(frame: Any, url: str, table: str) -> None:
    rows = pa.Table.from_pandas(frame, preserve_index=False)
    names = {kind.id: name for name, kind in TYPES.items()}
    columns = ", ".join(f"{field.name} {names.get(field.type.id, 'text')}" for field in rows.schema)
    with psycopg.connect(url) as conn:
        conn.execute(f"CREATE TABLE {table} ({columns})")

    def send(parts: list[Any]) -> None:
        with psycopg.connect(url) as conn, conn.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy:
            for part in parts:
                copy.write(csv_of(part))

    parts, cores = rows.to_batches(ROWS_A_PART), os.cpu_count() or 1
    with ThreadPoolExecutor(cores) as threads:
        list(threads.map(send, (parts[core::cores] for core in range(cores))))
