import uuid
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rowcall.connectors.files.source import planning
from rowcall.records.errors import SyncError

EXACT = Decimal("12345678.123456789012345678901234567890")
NESTED = pa.struct(
    [("at", pa.timestamp("ns")), ("xs", pa.list_(pa.float32())), ("m", pa.map_(pa.string(), pa.binary()))]
)


@pytest.mark.parametrize(
    ("kind", "stored", "value", "declared"),
    [
        (pa.decimal128(38, 30), EXACT, EXACT, "numeric(38,30)"),
        (pa.uint64(), 2**64 - 1, 2**64 - 1, "numeric(20,0)"),
        (pa.uint32(), 2**32 - 1, 2**32 - 1, "bigint"),
        (pa.float32(), 0.1, Decimal("0.1"), "real"),
        (pa.float64(), float("nan"), Decimal("NaN"), "double precision"),
        (pa.float64(), float("-inf"), Decimal("-Infinity"), "double precision"),
        (pa.timestamp("ns"), 1_000_000_001, "1970-01-01T00:00:01.000000001", "timestamp"),
        (pa.timestamp("us", "Asia/Tokyo"), 10_000_000, "1970-01-01T00:00:10Z", "timestamptz"),
        (pa.date32(), date(9999, 12, 31), "9999-12-31", "date"),
        (pa.time64("ns"), 1, "00:00:00.000000001", "time"),
        (pa.duration("ms"), -1500, "-1.500 seconds", "interval"),
        (pa.binary(), b"\0\xff", "\\x00ff", "bytea"),
        (pa.uuid(), uuid.UUID(int=1).bytes, str(uuid.UUID(int=1)), "uuid"),
        (pa.dictionary(pa.int32(), pa.string()), "007", "007", "text"),
        (pa.bool_(), False, False, "boolean"),
        (pa.map_(pa.int8(), pa.int8()), [(1, 2)], [{"key": 1, "value": 2}], "jsonb"),
        (pa.list_(pa.list_(pa.int8())), [[1], None, [], [2, None]], [[1], None, [], [2, None]], "jsonb"),
        (
            NESTED,
            {"at": 1, "xs": [0.1, float("nan"), None], "m": [("k", b"a")]},
            {"at": "1970-01-01T00:00:00.000000001", "xs": [Decimal("0.1"), "NaN", None], "m": {"k": "\\x61"}},
            "jsonb",
        ),
    ],
    ids=str,
)
def test_values_keep_every_digit_and_declare_their_type(folder, kind, stored, value, declared):
    pq.write_table(pa.table({"v": pa.array([stored, None, stored], kind)}), folder.directory / "t.parquet")
    result = folder.read("t.parquet", chunk_rows=2, crashing=True)
    assert repr(result.column("v")) == repr([value, None, value])
    assert result.types == {"v": declared}


def test_a_text_column_marked_with_a_type_is_read_as_that_type(folder):
    schema = pa.schema([pa.field("v", pa.string(), metadata={"rowcall.type": "numeric"})])
    pq.write_table(pa.table({"v": [str(10**77 + 1)]}, schema), folder.directory / "t.parquet")
    result = folder.read("t.parquet")
    assert (result.rows, result.types) == ([{"v": 10**77 + 1}], {"v": "numeric"})


@pytest.mark.parametrize("group_rows", [1, 23, 50, 200])
@pytest.mark.parametrize(("lanes", "chunk_rows"), [(3, 10), (4, 10), (4, 500)])
def test_a_large_file_is_split_and_resumes_anywhere_in_a_row_group(folder, monkeypatch, group_rows, lanes, chunk_rows):
    monkeypatch.setattr(planning, "MIN_SEGMENT_BYTES", 50)
    pq.write_table(pa.table({"id": range(200)}), folder.directory / "t.parquet", row_group_size=group_rows)
    assert len(folder.source("t.parquet").plan(lanes)) == lanes
    for crashing in (True, False):
        found = folder.read("t.parquet", lanes=lanes, chunk_rows=chunk_rows, crashing=crashing)
        assert found.column("id") == list(range(200))


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:4] + b"\xff" * 99 + data[103:]]
)
def test_a_cut_or_damaged_file_fails(folder, damage):
    pq.write_table(pa.table({"id": range(200)}), path := folder.directory / "t.parquet")
    with pytest.raises(SyncError, match=r"t\.parquet is cut short") as failure:
        folder.load(damage(path.read_bytes()), "t.parquet")
    assert failure.value.code == "bad_file"


def test_a_repeated_name_fails(folder):
    pq.write_table(pa.table([[1], [2]], names=["a", "a"]), folder.directory / "t.parquet")
    with pytest.raises(SyncError, match="'a' twice"):
        folder.read("t.parquet")
