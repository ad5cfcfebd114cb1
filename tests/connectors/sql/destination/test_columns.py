"""Whole columns give the same values and verdicts as single rows do."""

import random
from decimal import Decimal
from functools import reduce
from operator import or_

from connectors.tables.test_any_values import CELLS

from rowcall.connectors.sql.destination import conversion
from rowcall.connectors.sql.destination.pieces import Shape
from rowcall.records.column_types import Type, type_named
from rowcall.records.columns import Columns, TextRows
from rowcall.records.copy_text import NULL, CopyCells
from support.sql_destination import Judge

NUMBERS = ["numeric", "numeric(8,3)", "numeric(2,2)", "float8", "real"]
TYPES = list(map(type_named, [*NUMBERS, "date", "timestamp", "timestamp(0)", "timestamptz", "uuid"]))
TYPES += [Type("finite_float", 64), Type("sqlite_number"), Type("utc", scale=6)]
ODD = ["-0.0", "007", "1.", "1\n2", "1e-400", "0.1000000000000000055", "2026-02-30", "2026-03-04T10:00:00.000Z", "0.25"]


def lines(types, *rows):
    forms = {field: CopyCells.of([], kind) for field, kind in types.items()}
    return TextRows.of(["\t".join(row).encode() for row in rows], forms)


def test_a_column_is_converted_as_each_of_its_values_would_be(monkeypatch):
    chance = random.Random(1)
    columns = [CopyCells.of([cell(chance), NULL, cell(chance)], kind) for kind, cell in CELLS.items() for _ in range(8)]
    columns += [[text] for text in ODD] + [[0.1], [float("inf")], [Decimal("1E-7")]]

    def outcome(column, values):
        faults = {}
        return repr(conversion.converted("v", [column], values, faults)), faults

    quick = [outcome(column, values) for column in TYPES for values in columns]
    monkeypatch.setattr(conversion, "at_once", lambda *_: None)

    assert quick == [outcome(column, conversion.decoded(values)) for column in TYPES for values in columns]


def test_a_few_numbers_have_the_shape_of_all():
    chance = random.Random(1)
    for kind in ["integer", "bigint", "numeric", "numeric(8,3)", "real", "double precision"] * 20:
        rows = lines({"v": kind}, *([CELLS[kind](chance)] for _ in range(3)))
        few, each = Shape.of_field(rows, "v", as_numbers=False), [Shape.of([row["v"]]) for row in rows]

        assert few == reduce(or_, each) or few.kind == reduce(or_, each).kind == "text"


def test_each_form_of_a_batch_fills_a_table_alike(db):
    chance = random.Random(db.kind)
    types = {"id": "integer"} | {f"c{number}": kind for number, kind in enumerate(CELLS)}
    cells = [[CELLS[kind](chance) if chance.random() < 0.2 else NULL for kind in CELLS] for _ in range(30)]
    rows = lines(types, *([str(number % 25), *some] for number, some in enumerate(cells)))
    values = Columns({field: column.decoded() for field, column in rows.columns.items()}, len(rows))
    selected = ", ".join(f"CAST({field} AS VARCHAR)" if db.kind == "duckdb" else field for field in types)

    def loaded(form, table):
        refused = db.run(form[:20], form[20:], source_types=types, mode="upsert", table=table)
        return refused, db.query(f"SELECT {selected} FROM {table} ORDER BY id")

    expected = loaded(list(rows), "dicts")
    assert len(expected[1]) > 10
    assert loaded(rows, "texts") == loaded(values, "columns") == expected


def test_declared_numbers_widen_a_column_that_values_decide(db):
    db.run([{"id": 0, "v": Decimal("0.5")}])
    types = {"id": "integer", "v": "double precision"}

    assert db.run(lines(types, *([str(n), "1"] for n in range(1, 30)), ["30", "0.125"]), source_types=types) == {}

    assert db.rows("v")[-1] == (0.125,)


def test_a_line_that_is_refused_comes_back_as_its_row(file_db):
    file_db.query("CREATE TABLE t (id int, v text CHECK (v <> 'bad'))")
    types, judge = {"id": "integer", "v": "text"}, Judge()

    file_db.run(lines(types, ["1", "a\\tb"], ["2", "bad"], ["3", NULL]), source_types=types, judge=judge)

    assert [(it.position, it.row) for it in judge.refusals] == [(1, {"id": 2, "v": "bad"})]
    assert file_db.rows() == [(1, "a\tb"), (3, None)]
