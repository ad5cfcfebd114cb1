"""Parquet that is read as columns of COPY's text must hold the values, and load the table, that its rows would."""

import tempfile
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from rowcall.connectors.shared.parquet.values import as_cells, column_reader
from rowcall.records.columns import TextRows, extended
from rowcall.records.errors import PermanentError
from support.file_source import Folder

TEXTS = st.text(st.sampled_from("\\\t\n\r\b\0Nn é東"), max_size=3)
TICKS = st.integers(-(2**62), 2**62) | st.integers(-(10**6), 10**6).map(lambda ticks: ticks * 1000)


def decimals(digits, places):
    return st.integers(1 - 10**digits, 10**digits - 1).map(lambda whole: Decimal(f"{whole}e-{places}"))


VALUES = {
    pa.bool_(): st.booleans(),
    pa.uint8(): st.integers(0, 255),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float32(): st.floats(width=32),
    pa.float64(): st.floats(),
    pa.decimal128(5, 0): decimals(5, 0),
    pa.decimal128(20, 12): decimals(20, 12),
    pa.decimal256(60, 30): decimals(60, 30),
    pa.date32(): st.integers(-800_000, 3_000_000),
    pa.timestamp("ms"): TICKS,
    pa.timestamp("us", "Asia/Tokyo"): TICKS,
    pa.timestamp("ns", "UTC"): TICKS,
    pa.string(): TEXTS,
    pa.large_string(): TEXTS,
    pa.dictionary(pa.int32(), pa.string()): TEXTS,
    pa.list_(pa.int8()): st.lists(st.integers(0, 9), max_size=2),
}


@pytest.mark.parametrize("arrow", VALUES, ids=str)
@seed(9)
@settings(max_examples=25, deadline=None, database=None)
@given(data=st.data())
def test_columns_hold_the_same_values_as_rows(arrow, data):
    values = data.draw(st.lists(st.none() | VALUES[arrow], min_size=1, max_size=5))
    with tempfile.TemporaryDirectory() as directory:
        folder = Folder(Path(directory))
        pq.write_table(pa.table({"v": pa.array(values, arrow)}), folder.directory / "t.parquet")
        plain = folder.read("t.parquet", takes_columns=False)
        quick = folder.read("t.parquet", takes_columns=True, chunk_rows=2, crashing=True)
    assert (repr(quick.rows), quick.types) == (repr(plain.rows), plain.types)


@pytest.mark.parametrize(
    ("values", "arrow", "type_name", "cell"),
    [
        (["a\tb\\N"], pa.string(), "text", r"a\tb\\N"),
        ([0.1], pa.float32(), "real", "0.1"),
        ([1000], pa.timestamp("ns", "UTC"), "timestamp with time zone", "1970-01-01 00:00:00.000001+00"),
        ([1], pa.timestamp("ns"), None, None),
        ([-800_000], pa.date32(), None, None),
        (["\0"], pa.string(), None, None),
    ],
)
def test_only_text_that_postgres_reads_exactly_is_passed_on(values, arrow, type_name, cell):
    cells = as_cells(pa.array(values, arrow), column_reader(pa.field("v", arrow))[0])
    assert (cells.form.type, cells.listed()) == (type_name, [cell]) if cells else type_name is None


def test_a_table_gets_the_same_rows_either_way(project):
    table = pa.table(
        {
            "id": [1, 2, 3],
            "text": ["a\tb\n\\N é", "\\N", None],
            "single": pa.array([0.1, float("nan"), None], pa.float32()),
            "double": [1e300, float("-inf"), -0.0],
            "exact": pa.array([Decimal("1e-12"), Decimal(0), None], pa.decimal128(20, 12)),
            "flag": [True, False, None],
            "day": [date.min, date.max, None],
            "at": [datetime.min.replace(tzinfo=UTC), datetime(2026, 1, 2, 3, 4, 5, 600, UTC), None],
            "local": [datetime.max, datetime(2026, 1, 2), None],
            "tags": [[1], [], None],
        }
    )
    pq.write_table(table, project.file.parent / "t.parquet")
    loaded = []
    for sync_keys in ({}, {"where": "id > `0`"}):  # A filter needs rows.
        project.rename()
        project.define({"type": "file", "path": "t.parquet"}, **sync_keys)
        project.run()
        columns = ", ".join(f'"{name}"::text AS "{name}"' for name in table.column_names)
        with psycopg.connect(project.warehouse.url) as conn:
            loaded.append(conn.execute(f"SELECT {columns} FROM {project.table} ORDER BY id").fetchall())
    assert len(loaded[0]) == 3
    assert loaded[0] == loaded[1]


@pytest.mark.parametrize("takes_columns", [True, False])
def test_strings_that_are_not_utf8_are_damage(folder, takes_columns):
    pq.write_table(pa.table({"v": pa.array([b"\xff"]).view(pa.string())}), folder.directory / "t.parquet")
    with pytest.raises(PermanentError, match="damaged"):
        folder.read("t.parquet", takes_columns=takes_columns)


def test_batches_of_zoned_times_join_as_lines():
    forms = [as_cells(pa.array([0], pa.timestamp("us", "UTC")), "timestamptz").form for _ in range(2)]
    first, second = (TextRows.of([b"1970-01-01 00:00:00+00"], {"v": form}) for form in forms)
    assert isinstance(extended(first, second), TextRows)
