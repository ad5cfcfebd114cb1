"""Reading a contender's Delta, Iceberg or ClickHouse table back, outside any timing."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from .shapes import TABLE


def save_table(kind: str, place: str, folder: Path) -> Path:
    """Write the table as Parquet in a new folder, which is returned. A lake's table may be anywhere under `place`."""
    folder.mkdir()
    pq.write_table(_READERS[kind](place), folder / f"{TABLE}.parquet")
    return folder


def _delta(place: str) -> pa.Table:
    from deltalake import DeltaTable

    [log] = Path(place).rglob(f"{TABLE}/_delta_log")
    return DeltaTable(log.parent).to_pyarrow_table()


def _iceberg(place: str) -> pa.Table:
    from pyiceberg.table import StaticTable

    latest = max(Path(place).rglob(f"{TABLE}/metadata/*.metadata.json"))
    return StaticTable.from_metadata(str(latest)).scan().to_arrow()


def _clickhouse(place: str) -> pa.Table:
    import clickhouse_connect

    with clickhouse_connect.get_client(dsn=place) as client:
        return client.query_arrow(f"SELECT * FROM {place.rpartition('/')[2]}.{TABLE}", use_strings=True)


_READERS = {"delta": _delta, "iceberg": _iceberg, "clickhouse": _clickhouse}
