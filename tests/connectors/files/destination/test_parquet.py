"""Parquet's types: declared, inferred, and those of a file that is appended to."""

import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import permutations
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rowcall.connectors.shared.parquet.format import Parquet
from rowcall.connectors.shared.parquet.types import by_field
from rowcall.connectors.shared.parquet.values import column_reader
from rowcall.records.errors import PermanentError, StartOver

from .direct import Judge, Target, write

THIRTY_PLACES = Decimal("12345." + "123456789" * 3 + "001")
HUGE = 10**77 + 1


@pytest.fixture
def target(tmp_path):
    return Target(tmp_path, "out.parquet")


def rows(*values):
    return [{"v": value} for value in values]


def column(target):
    """Its Arrow type, its label and its values."""
    table = pq.ParquetFile(target.path).read()
    field = table.schema.field("v")
    return field.type, (field.metadata or {}).get(b"rowcall.type", b"").decode(), table["v"].to_pylist()


@pytest.mark.parametrize(
    ("declared", "given", "arrow", "expected"),
    [
        ("boolean", False, pa.bool_(), False),
        ("smallint", "-7", pa.int16(), -7),
        ("bigint", 2**63 - 1, pa.int64(), 2**63 - 1),
        ("real", Decimal("0.1"), pa.float32(), 0.10000000149011612),
        ("double precision", "-Infinity", pa.float64(), float("-inf")),
        ("numeric", THIRTY_PLACES, pa.decimal128(38, 30), THIRTY_PLACES),
        ("numeric(60,30)", THIRTY_PLACES, pa.decimal256(60, 30), THIRTY_PLACES),
        ("numeric(5,2)", Decimal("1.5000"), pa.decimal128(5, 2), Decimal("1.50")),
        ("numeric", HUGE, pa.string(), str(HUGE)),
        ("numeric(100,0)", HUGE, pa.string(), str(HUGE)),
        ("date", "0001-01-01", pa.date32(), date(1, 1, 1)),
        ("time without time zone", "01:02:03.000004", pa.time64("us"), time(1, 2, 3, 4)),
        ("timestamp(3) without time zone", "2026-01-02T03:04:05", pa.timestamp("us"), datetime(2026, 1, 2, 3, 4, 5)),
        ("timestamptz", "2026-01-02 03:00:00+02", pa.timestamp("us", "UTC"), datetime(2026, 1, 2, 1, tzinfo=UTC)),
        ("bytea", "\\x00ff", pa.binary(), b"\0\xff"),
        ("jsonb", "text", pa.string(), '"text"'),
        ("numeric[]", [[Decimal("1.10"), None], [Decimal("NaN"), 2]], pa.string(), '[[1.10,null],["NaN",2]]'),
        ("integer[]", [1, None, "7"], pa.list_(pa.int32()), [1, None, 7]),
        ("text[]", ["a", "NULL", None], pa.list_(pa.string()), ["a", "NULL", None]),
        ("date[]", ["2026-03-04"], pa.list_(pa.date32()), [date(2026, 3, 4)]),
        ("float8[]", [Decimal("0.1"), Decimal("-Infinity")], pa.list_(pa.float64()), [0.1, float("-inf")]),
        ("integer[]", [[1], [2]], pa.string(), "[[1],[2]]"),
        ("date[]", ["infinity"], pa.string(), '["infinity"]'),
        ("interval", "1 mon", pa.string(), "1 mon"),
    ],
)
def test_a_declared_type_is_kept_with_its_value_and_can_be_appended_to(target, declared, given, arrow, expected):
    target.run(rows(given), rows(None), types={"v": declared})
    target.run(rows(given))
    assert column(target) == (arrow, declared, [expected, None, expected])


@pytest.mark.parametrize(
    ("declared", "usual", "special"),
    [
        ("date", "2026-01-02", "0044-03-15 BC"),
        ("date", "2026-01-02", "12026-01-02"),
        ("timestamptz", "2026-01-02T03:04:05Z", "infinity"),
        ("timestamptz", "2026-01-02T03:04:05Z", "0044-03-15T12:00:00+00:00 BC"),
        ("time", "01:02:03", "24:00:00"),
        ("numeric(5,2)", "1.50", "NaN"),
        ("numeric", "1.5", "-Infinity"),
    ],
)
def test_a_value_that_only_postgres_has_makes_its_column_labelled_text(target, declared, usual, special):
    target.run(rows(usual), rows(usual, special), types={"v": declared})
    assert column(target) == (pa.string(), declared, [usual, usual, special])


@pytest.mark.parametrize(
    ("declared", "value", "reason"),
    [
        ("integer", 2**31, "out_of_range"),
        ("integer", Decimal("1.5"), "inexact_value"),
        ("integer", True, "invalid_value"),
        ("numeric(5,2)", Decimal("1.005"), "inexact_value"),
        ("numeric(5,2)", 1000, "out_of_range"),
        ("numeric", "1_000", "invalid_value"),
        ("double precision", 2**53 + 1, "inexact_value"),
        ("real", Decimal("1e39"), "out_of_range"),
        ("timestamp", "2026-01-02T03:04:05+02:00", "inexact_value"),
        ("timestamptz", "2026-01-02T03:04:05.0000001Z", "inexact_value"),
        ("date", "2026-02-30", "out_of_range"),
        ("bytea", "plain", "invalid_value"),
    ],
)
def test_a_value_that_its_declared_type_would_change_fails_alone(target, declared, value, reason):
    target.types = {"v": declared}
    [refusal] = target.run(rows(None, value), types={"v": "text"})
    assert (refusal.position, refusal.reason, column(target)[1:]) == (1, reason, (declared, [None]))
    assert "'v'" in refusal.response


@pytest.mark.parametrize(
    ("values", "arrow", "label", "expected"),
    [
        ([1, None, -(2**63)], pa.int64(), "", None),
        ([1, THIRTY_PLACES, Decimal("-0.5")], pa.decimal128(38, 30), "", None),
        ([2**63, THIRTY_PLACES, 0], pa.decimal256(76, 30), "", None),
        ([1, HUGE, Decimal("1.50")], pa.string(), "numeric", ["1", str(HUGE), "1.50"]),
        ([10**60, THIRTY_PLACES], pa.string(), "numeric", [str(10**60), str(THIRTY_PLACES)]),
        ([True, Decimal("1.50"), '"a"'], pa.string(), "", ["true", "1.50", '"a"']),
        ([1, "1", {"a": None}], pa.string(), "jsonb", ["1", '"1"', '{"a":null}']),
    ],
)
def test_inferred_types_widen_to_the_same_column_in_any_order(target, values, arrow, label, expected):
    target.mode = "replace"
    for order in permutations(range(len(values))):
        for cut in range(len(values)):
            given = [values[index] for index in order]
            assert target.run(rows(*given[:cut]), rows(*given[cut:])) == []
            assert column(target) == (arrow, label, [(expected or values)[index] for index in order])


def test_appending_widens_numbers_and_adds_columns_without_changing_old_values(target):
    target.run([{"v": 10**12, "later": None}])
    target.run(rows(2))
    assert column(target) == (pa.int64(), "", [10**12, 2])
    target.run(rows(Decimal("0.5")))
    assert target.run([{"v": Decimal("0.25"), "later": True, "new": "x"}]) == []
    assert column(target) == (pa.decimal128(38, 2), "", [10**12, 2, Decimal("0.5"), Decimal("0.25")])
    assert [(row["later"], row["new"]) for row in target.rows()] == [(None, None)] * 3 + [(True, "x")]


def test_a_list_widens_and_becomes_json_where_a_value_is_no_flat_list(target):
    target.run(rows([1], []), rows(None), types={"v": "integer[]"})
    target.run(rows([2**40]), types={"v": "bigint[]"})
    assert column(target) == (pa.list_(pa.int64()), "bigint[]", [[1], [], None, [2**40]])
    target.run(rows([3]), rows([[4]]), types={"v": "bigint[]"})
    assert column(target) == (pa.string(), "bigint[]", ["[1]", "[]", None, f"[{2**40}]", "[3]", "[[4]]"])


def test_a_list_that_was_added_to_another_programs_file_takes_more(target):
    pq.write_table(pa.table({"id": [1]}), target.path)
    for _ in range(2):
        assert target.run(rows(["2026-03-04"]), types={"v": "date[]"}) == []
    assert column(target)[2] == [None, [date(2026, 3, 4)], [date(2026, 3, 4)]]


def test_an_array_that_the_release_wrote_as_json_stays_so(target):
    field = pa.field("v", pa.string(), metadata={"rowcall.type": "integer[]"})
    pq.write_table(pa.table({"v": ["[1]"]}, pa.schema([field])), target.path)
    assert target.run(rows([2]), types={"v": "integer[]"}) == []
    assert column(target) == (pa.string(), "integer[]", ["[1]", "[2]"])


@pytest.mark.parametrize("metadata", [None, {"written by": "another"}])
def test_another_programs_column_of_numbers_widens_but_never_to_text(target, metadata):
    pq.write_table(pa.table({"v": [10**12]}, metadata=metadata), target.path)
    assert target.run(rows()) == []
    refused = target.run(rows(Decimal("0.25")), rows("007", "x", HUGE, Decimal("NaN")))
    assert column(target) == (pa.decimal128(38, 2), "", [10**12, Decimal("0.25")])
    assert [refusal.reason for refusal in refused] == ["inexact_value", "invalid_value", *["out_of_range"] * 2]


@pytest.mark.parametrize(
    ("declared", "arrow"),
    [("timestamptz", pa.timestamp("ns", "UTC")), ("timestamp", pa.timestamp("ns")), ("time", pa.time64("ns"))],
)
def test_a_sources_nanoseconds_are_kept_and_can_be_appended_to(target, declared, arrow):
    ticks = [1_000, 36_000_123_456_789, None, 7]
    rows = [{"v": value} for value in column_reader(pa.field("v", arrow))[1](pa.array(ticks, arrow))]

    assert target.run(rows[:1], rows[1:3], types={"v": declared}) + target.run(rows[3:]) == []
    assert pq.read_table(target.path)["v"].combine_chunks() == pa.array(ticks, arrow)


@pytest.mark.parametrize("cut", [1, 2])
def test_nanoseconds_beside_a_year_that_they_cannot_count_make_text(target, cut):
    rows = [{"v": "1600-01-01T00:00:00"}, {"v": "2026-03-04T10:00:00.123456789"}]

    assert target.run(rows[:cut], rows[cut:], types={"v": "timestamp"}) == []
    assert target.rows() == rows


def test_appending_keeps_the_types_that_another_program_chose(target):
    good = {"n": 255, "at": datetime(2026, 1, 2, 3, 4, 5), "tags": [{"a": 1}], "kind": "x"}
    types = [pa.uint8(), pa.timestamp("ms"), pa.list_(pa.struct({"a": pa.int32()})), pa.dictionary("int32", "string")]
    pq.write_table(pa.Table.from_pylist([good], pa.schema(zip(good, types, strict=True))), target.path)
    before = pq.read_schema(target.path)
    given = good | {"at": "2026-01-02T03:04:05"}
    bad = [{"n": 256}, {"at": "2026-01-02T03:04:05.0001"}, {"at": "infinity"}, {"tags": [{"a": 1, "b": 2}]}]
    refused = target.run([given, *(given | change for change in bad)])
    assert [refusal.position for refusal in refused] == [1, 2, 3, 4]
    assert (target.rows(), pq.read_schema(target.path)) == ([good, good], before)


def test_booleans_that_the_release_staged_to_append_stay_booleans(target):
    target.run(rows(True))
    holder = target.holder()
    with mock.patch.object(Parquet, "_declared", return_value=by_field(pa.field("v", pa.bool_()))):  # As 0.1.0 did.
        write(holder, rows(False))
    holder.publish(1, 1, Judge())
    assert column(target) == (pa.bool_(), "", [True, False])


def test_an_append_that_the_release_staged_goes_on_in_a_plain_file(target):
    pq.write_table(pa.table({"v": [1]}), target.path)
    with mock.patch.object(Parquet, "inspect", return_value=bytes(pq.read_schema(target.path).serialize())):
        holder = target.holder()
    write(holder, rows(2))
    holder.publish(1, 1, Judge())
    assert target.rows() == rows(1, 2)


def test_an_append_starts_over_when_the_schema_changes_under_it(target):
    holder = target.holder()
    target.run(rows("text"), sync="other")
    with pytest.raises(StartOver):
        holder.publish(1, 0, Judge())
    assert target.rows() == rows("text")


def test_a_worker_without_pyarrow_names_the_extra(target, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(PermanentError, match=r"rowcall\[parquet\]"):
        target.open()
