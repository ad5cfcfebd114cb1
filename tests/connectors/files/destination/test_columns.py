"""Columns of COPY's text must make the file, and the refusals, that their rows would."""

import tempfile
from datetime import UTC
from decimal import Decimal
from unittest import mock

import pyarrow.parquet as pq
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from msgspec import UNSET

from rowcall.records.columns import Columns, TextRows
from rowcall.records.copy_text import NULL, CopyCells

from .direct import FORMATS, Target

ESCAPES = str.maketrans({"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r", "\b": r"\b", "\f": r"\f", "\v": r"\v"})
TEXTS = st.text(st.sampled_from("\\\\\t\n\r\b\f\vNnt é東"), max_size=4).map(lambda text: text.translate(ESCAPES))
FLOATS = st.floats(allow_nan=False, allow_infinity=False).map(lambda number: repr(number).removesuffix(".0"))


def among(*cells):
    return st.sampled_from(cells)


def decimals(digits, places):
    return st.integers(1 - 10**digits, 10**digits - 1).map(lambda whole: f"{Decimal(f'{whole}e-{places}'):f}")


# For each type: its usual cells, and its odd ones.
CELLS = {
    "boolean": (among("t", "f"), [NULL]),
    "smallint": (st.integers(-(2**15), 2**15 - 1).map(str), ["32768"]),
    "bigint": (st.integers(-(2**63), 2**63 - 1).map(str), [str(2**63)]),
    "real": (decimals(6, 3) | among("3.4028235e+38", "1e-45"), ["NaN", "-0", "1e+39", "0.123456789"]),
    "double precision": (FLOATS, ["NaN", "-Infinity", "-0", "1e+400", "0.1000000000000000001", "1e+15"]),
    "numeric": (
        decimals(5, 0) | decimals(40, 9) | decimals(3, 45),
        ["NaN", "Infinity", "9" * 1200, "-0", "007", "0.00000001"],
    ),
    "numeric(5,2)": (decimals(5, 2), ["NaN", "1000.00", "1.005"]),
    "numeric(60,30)": (decimals(60, 30), ["NaN"]),
    "date": (st.dates().map(str), ["infinity", "0044-03-15 BC", "12026-01-02", "0000-01-01"]),
    "time without time zone": (st.times().map(str), ["24:00:00"]),
    "timestamp(3) without time zone": (st.datetimes().map(str), ["-infinity", "0044-03-15 12:00:00 BC"]),
    "timestamp with time zone": (
        st.datetimes(timezones=st.just(UTC)).map(lambda moment: str(moment).removesuffix(":00")),
        ["infinity", "0001-01-01 00:00:00+02", "2026-01-02 03:04:05.0000001+00", "1900-01-01 00:00:00+05:53:28"],
    ),
    "text": (TEXTS, [r"\\N", ""]),
    "character varying(9)": (TEXTS, [""]),
    "bytea": (among(r"\\x", r"\\x00ff"), [NULL]),
    "jsonb": (among('{"a": [1.50, "\\\\n"]}', '"text"', "7"), ["null"]),
}


def table(type_name, cells):
    return Columns({"v": CopyCells.of(cells, type_name)}, len(cells))


def outcome(runs, type_name, override, name="out.parquet"):
    with tempfile.TemporaryDirectory() as folder, mock.patch("os.fsync"):  # Only for speed.
        target = Target(folder, name, types={"v": override} if override else None)
        refused = [target.run(*batches, types={"v": type_name}) for batches in runs]
        if not name.endswith(".parquet"):
            return repr(refused), target.data()
        found = pq.ParquetFile(target.path).read()
        has_nanoseconds = getattr(found["v"].type, "unit", None) == "ns"  # Which Python's own times lack.
    values = found["v"].cast("int64") if has_nanoseconds else found
    return repr(refused), found.schema.field("v").metadata, found.schema, repr(values.to_pylist())


@pytest.mark.parametrize("type_name", CELLS)
@seed(9)
@settings(max_examples=20, deadline=None, database=None)
@given(data=st.data())
def test_columns_make_the_same_file_as_their_rows(type_name, data):
    usual, odd = CELLS[type_name]
    batch = st.lists(usual | st.just(NULL), min_size=1, max_size=4) | st.lists(
        usual | among(*odd), min_size=1, max_size=2
    )
    runs = data.draw(st.lists(st.lists(batch, min_size=1, max_size=2), min_size=1, max_size=2))
    override = data.draw(st.none() | among(*CELLS))
    columns = [[table(type_name, cells) for cells in batches] for batches in runs]
    rows = [list(map(list, batches)) for batches in columns]
    assert outcome(columns, type_name, override) == outcome(rows, type_name, override)
    name = data.draw(among("out.csv", "out.jsonl"))
    assert outcome(columns, type_name, None, name) == outcome(rows, type_name, None, name)


@pytest.mark.parametrize("type_name", CELLS)
def test_each_odd_value_fares_as_it_would_in_a_row(type_name):
    for cell in CELLS[type_name][1]:
        columns = table(type_name, [NULL, cell])
        assert outcome([[columns]], type_name, None) == outcome([[list(columns)]], type_name, None), cell


@pytest.mark.parametrize(
    ("type_name", "cell"),
    [
        ("boolean", "t"),
        ("integer", "-7"),
        ("double precision", "0.30000000000000004"),
        ("numeric", "-0.50"),
        ("numeric(5,2)", "1.50"),
        ("date", "2026-01-02"),
        ("time without time zone", "01:02:03.5"),
        ("timestamp without time zone", "2026-01-02 03:04:05"),
        ("timestamp with time zone", "2026-01-02 03:04:05.25+00"),
        ("text", r"a\nb\\c"),
    ],
)
def test_usual_values_are_never_decoded(tmp_path, monkeypatch, type_name, cell):
    monkeypatch.setattr(CopyCells, "decoded", None)
    target = Target(tmp_path, "out.parquet", types={"v": type_name})
    assert target.run(table(type_name, [cell, NULL])) == []
    assert [row["v"] is None for row in target.rows()] == [False, True]


@pytest.mark.parametrize("extension", FORMATS)
def test_fields_that_rows_lack_keep_their_order_of_first_appearance(extension):
    columns = Columns({"late": [UNSET, 1], "never": [UNSET, UNSET], "v": CopyCells.of(["1", NULL], "bigint")}, 2)
    given_as = [outcome([[rows]], "bigint", None, f"out.{extension}") for rows in (columns, list(columns))]
    assert given_as[0] == given_as[1]


@pytest.mark.parametrize("extension", FORMATS)
@pytest.mark.parametrize("type_name", CELLS)
def test_whole_lines_make_the_same_file_as_their_rows(type_name, extension):
    name = f"out.{extension}"
    odd_texts = ["\ufeffa", '"', "", "=1+a", "%b", "é" * 200_000] if type_name == "text" else []
    for cell in [*CELLS[type_name][1], *odd_texts]:
        lines = TextRows.of([cell.encode(), NULL.encode(), cell.encode()], {"v": CopyCells.of([], type_name)})
        assert outcome([[lines]], type_name, None, name) == outcome([[list(lines)]], type_name, None, name), cell[:20]
