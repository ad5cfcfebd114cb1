"""Rows that pass as whole lines must arrive, or be refused, just as their dicts would."""

import json

import pyarrow as pa
import pytest

from rowcall.connectors.postgres.destination.encoding import Encoder
from rowcall.connectors.shared.json_columns import ColumnsDecoder
from rowcall.connectors.shared.parquet.values import as_cells
from rowcall.records.columns import TextRows
from rowcall.records.copy_text import CopyCells
from rowcall.records.rows import parse_json

VALUES = [
    *(7, -(2**63), 2**70, 1.5, 1.255, 0.1234567890123, True),
    *("", "12", "1.50", "abc   ", "\\N", "a\tb\n%é", "2026-03-04", "2026-03-04T10:15:00.1234567Z"),
    *("2026-03-04 10:15:00+02", "03/04/2026", {"a": ["\\", 1.50]}, [1, 2], {"a": "\0"}),
]
TYPES = [
    *("smallint", "bigint", "numeric", "numeric(6,2)", "real", "double precision", "money", "boolean", "text"),
    *("varchar(3)", '"char"', "date", "timestamp", "timestamptz", "json", "jsonb", "integer[]"),
    "text DEFAULT 'unsaid'",
]


def as_lines(rows, watched=()):
    document, decoder = json.dumps(rows).encode(), ColumnsDecoder(in_a_list=True, watched=watched)
    decoder.learn(parse_json(document) * 50)
    lines = decoder.decode([document])
    assert isinstance(lines, TextRows)
    return lines


def batches():
    for number, value in enumerate(VALUES):
        yield [{"id": 3 * number, "v": value}, {"id": 3 * number + 1, "v": None}, {"id": 3 * number + 2}]


def outcome(target, given):
    refusals = target.run(*given)
    held = target.sql("SELECT id, v::text, pg_typeof(v)::text FROM t ORDER BY id")
    return held, [(refusal.position, refusal.row, refusal.code, refusal.reason) for refusal in refusals]


@pytest.mark.parametrize("column", [*TYPES, None])
def test_each_value_fares_alike_in_each_type_of_column(direct, column):
    outcomes = []
    for form in (lambda rows: parse_json(json.dumps(rows)), as_lines, lambda rows: as_lines(rows, ["v"])):
        target = direct(mode="upsert", key=("id",))
        if column:
            target.sql(f"CREATE TABLE t (id bigint PRIMARY KEY, v {column})")
        outcomes.append(outcome(target, list(map(form, batches()))))
    assert outcomes[1] == outcomes[0] == outcomes[2]


def test_a_null_or_missing_key_fails_its_row(direct):
    target = direct(mode="upsert", key=("id",))
    refusals = target.run(as_lines([{"id": 1, "v": 1}]), as_lines([{"id": None, "v": 1}, {"v": 2}, {"id": 2, "v": 3}]))
    assert [(refusal.row, refusal.reason) for refusal in refusals] == [
        ({"id": None, "v": 1}, "null_key"),
        ({"v": 2}, "null_key"),
    ]


def test_usual_lines_are_never_cut_into_cells(direct, monkeypatch):
    rows = [{"id": 1, "at": "2026-03-04T10:15:00Z", "price": 1.5, "tags": ["a"], "gone": None}]
    target = direct(types={"at": "timestamptz"})
    destination = target.holder()
    target.write(destination, as_lines(rows))
    monkeypatch.setattr(Encoder, "kinds", None)
    assert target.write(destination, as_lines(rows)) == []


@pytest.mark.parametrize("column", [*TYPES, "uuid"])
def test_a_row_that_publishing_refuses_is_owed_as_it_was_read(direct, column):
    target = direct()
    target.sql(f"CREATE TABLE t (id integer CHECK (id < 1), v {column}, late text)")
    values = [*VALUES, None, 5, "6F9619FF-8B86-D011-B42D-00C04FC964FF", "2026-03-04T10:15:00Z"]
    rows = [{"id": 0}, *({"id": id, "v": value} for id, value in enumerate(values, 1)), {"id": 99, "late": "x"}]
    refusals = target.run(*(as_lines([row]) for row in rows))
    owed = sorted((refusal.row for refusal in refusals), key=lambda row: row["id"])
    assert repr(owed) == repr(parse_json(json.dumps(rows[1:])))


def test_a_field_that_comes_only_later_is_a_default_for_earlier_rows(direct):
    target = direct()
    target.sql("CREATE TABLE t (id integer, a text DEFAULT 'unsaid', b text DEFAULT 'unsaid')")
    rows = [{"id": 1, "a": None}, {"id": 2, "a": "x", "b": None}, {"id": 3, "b": "x"}, {"id": 4, "a": None}]
    assert target.run(*(as_lines([row]) for row in rows)) == []
    assert target.rows() == [{"a": "unsaid", "b": "unsaid"} | row for row in rows]


def test_an_owed_row_keeps_its_types_though_its_columns_widen_after_it(direct):
    target = direct()
    row = {"id": 1, "whole": 7, "part": 1.5, "flag": True, "text": "7"}
    target.run(as_lines([row | {"id": 0}]))
    target.sql("ALTER TABLE t ADD CHECK (id <> 1)")
    [refusal] = target.run(as_lines([row]), as_lines([dict.fromkeys(row, "x") | {"id": 2, "text": []}]))
    assert refusal.row == row


@pytest.mark.parametrize(
    ("column", "cell"),
    [("interval", "P-1M"), ("double precision", "1e+20"), ("tstzrange", '["2026-03-04 00:00:00+02",)')],
)
def test_an_owed_row_is_not_respelt_by_the_table(direct, column, cell):
    target = direct()
    target.sql(f"CREATE TABLE t (v {column} CHECK (v IS NULL))")
    rows = TextRows.of([cell.encode()], {"v": CopyCells.of([], column)})
    assert repr([refusal.row for refusal in target.run(rows)]) == repr(list(rows))


def test_an_owed_row_may_hold_what_json_cannot(direct):
    target = direct()
    target.sql("CREATE TABLE t (v double precision CHECK (v IS NULL))")
    [refusal] = target.run(TextRows.of([b"nan"], {"v": as_cells(pa.array([0.0]), "double precision").form}))
    assert refusal.row["v"].is_nan()
