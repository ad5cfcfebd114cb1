"""Between Parquet and Postgres's CSV: `floor_parquet.py read FILE` prints it, and `write FILE COLUMNS` takes it in."""

import sys
from typing import BinaryIO

import pyarrow as pa
from pyarrow import csv, parquet

BYTES_A_GROUP = 12_000_000  # About 100,000 flat rows.
TYPES = {
    "bigint": pa.int64(),
    "text": pa.string(),
    "float8": pa.float64(),
    "boolean": pa.bool_(),
    "timestamptz": pa.timestamp("us", "UTC"),
}


def csv_of(batch: pa.RecordBatch) -> memoryview:
    # Zoned times are several times slower to print. The server's zone is UTC.
    fields = [it.with_type(pa.timestamp("us")) if pa.types.is_timestamp(it.type) else it for it in batch.schema]
    text = pa.BufferOutputStream()
    csv.write_csv(batch.cast(pa.schema(fields)), text, csv.WriteOptions(include_header=False))
    return memoryview(text.getvalue()).cast("B")


def to_csv(file: str, columns: list[str] | None, out: BinaryIO) -> None:
    for batch in parquet.ParquetFile(file).iter_batches(batch_size=10_000, columns=columns):
        out.write(csv_of(batch))


def from_csv(text: BinaryIO, file: str, columns: dict[str, str]) -> None:
    types = {name: TYPES[kind] for name, kind in columns.items()}
    batches = csv.open_csv(
        text,
        csv.ReadOptions(block_size=BYTES_A_GROUP),
        csv.ParseOptions(newlines_in_values=True),
        csv.ConvertOptions(column_types=types, strings_can_be_null=True, true_values=["t"], false_values=["f"]),
    )
    with parquet.ParquetWriter(file, batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


if __name__ == "__main__":
    if sys.argv[1] == "read":
        to_csv(sys.argv[2], None, sys.stdout.buffer)
    else:
        from_csv(sys.stdin.buffer, sys.argv[2], dict(map(str.split, sys.argv[3].split(","))))
