import json
from decimal import Decimal

import pytest

from rowcall.records.errors import PermanentError
from support.sql_destination import Database


def column(*values):
    return [{"id": number, "v": value} for number, value in enumerate(values)]


def stored(db, expression="v"):
    return [value for (value,) in db.rows(expression)]


def test_values_arrive_exactly(db):
    row = {
        "id": 2**63 - 1,
        "big": 10**30 + 1,
        "huge": 10**80 + 1,
        "fine": Decimal("0.12345678901234567890123"),
        "price": Decimal("19.99"),
        "empty": "",
        "nothing": None,
        "zeros": "007",
        "text": "a\0'\\%s 🙂",
        "nested": {"a": [1, Decimal("1.10000000000000000001"), None]},
    }
    assert db.run([row]) == {}
    [found] = db.rows()
    assert [Decimal(str(value)) for value in found[:5]] == list(row.values())[:5]
    assert list(found[5:9]) == list(row.values())[5:9]
    assert json.loads(found[9], parse_float=Decimal) == row["nested"]


def test_columns_widen_from_run_to_run_without_loss(db):
    steps = [None, 2**62 + 1, Decimal("0.5"), Decimal("0.30000000000000004"), Decimal("1e-25"), "x", {"a": 1}]
    for number, value in enumerate(steps):
        assert db.run([{"id": number, "v": value, "flag": True if number < 3 else "maybe"}]) == {}
    nothing, *numbers, text, nested = (value and json.loads(value, parse_float=Decimal) for value in stored(db))
    assert [nothing, *map(Decimal, numbers), text, nested] == steps
    assert stored(db, "flag") == ["true"] * 3 + ["maybe"] * 4


def test_types_use_postgres_names(db):
    types = {"v": "timestamptz", "n": "numeric(6,2)", "b": "bytea", "free": "numeric"}
    batch = column("2026-03-04T10:00:00.000001+05:30", "2026-03-04T10:00:00.0000001Z", "soon", None)
    batch[0] |= {"n": "1.50", "b": "\\x00ff", "free": "12.125", "list": [1], "day": "2026-03-04", "f": Decimal("0.1")}
    batch[3]["n"] = Decimal("1.005")
    for _ in range(2):
        refused = db.run(batch, types=types, mode="upsert", source_types={"list": "int[]", "day": "date", "f": "real"})
        assert refused == {1: "inexact_value", 2: "invalid_value", 3: "inexact_value"}
    [(moment, n, data, free, items, day, single)] = db.rows("v, n, b, free, list, day, f")
    assert db.rows("id") == [(0,)] and (n, data, free, str(day)) == (1.5, b"\0\xff", 12.125, "2026-03-04")
    assert items == ([1] if db.kind == "duckdb" else "[1]")
    assert single == pytest.approx(0.1)
    if db.kind == "duckdb":
        assert stored(db, "v = TIMESTAMPTZ '2026-03-04 04:30:00.000001+00'") == [True]
    else:
        assert str(moment).removesuffix("+00:00") == "2026-03-04 04:30:00.000001"
    assert db.open().column_types(["v", "id"]) == {"v": "timestamptz"}
    with pytest.raises(PermanentError, match="`types` makes 'v' boolean"):
        db.stage(types={"v": "boolean"})
    with pytest.raises(PermanentError, match="`types` names timestampz"):
        db.stage(types={"v": "timestampz"})


def test_odd_names_are_quoted_and_names_that_differ_in_case_stay_apart(db):
    row = {"id": 1, "ID": 2, 'a"b`; --': 3, "50%s :x ?": 4, "": 5, "x" * 70: 6, "select ": 7, "🙂": 8}
    for _ in range(2):
        assert db.run([row, {"id": 9, "\0": 1}], mode="mirror", table='"a.b%`"') == {1: "invalid_text"}
    assert db.query('SELECT * FROM "a.b%`"') == [tuple(row.values())]


SILENT_CHANGES = {
    "duckdb": [
        ("tinyint", 7, [Decimal("1.5"), 128]),
        ("decimal(4,1)", Decimal("1.5"), [Decimal("1.55"), "NaN"]),
        ("float", Decimal("0.5"), [2**24 + 1]),
        ("timestamp_s", None, ["2026-01-01T00:00:00.5", "2026-01-01T00:00:00+01:00"]),
        ("int[]", [1, None], [[Decimal("1.5")], [[1]], "[1]"]),
        ("interval", None, ["0.5 months", "PT0.0000001S", "soon", "P", "9999999999 days"]),
        ("enum('a', 'b''c')", "b'c", ["A"]),
    ],
    "sqlite": [
        ("numeric", Decimal("1.5"), [Decimal("0.12345678901234567890123"), 2**64 + 1]),
        ("real", Decimal("0.5"), [2**53 + 1, "NaN"]),
        ("string", "abc", ["007", "1e3"]),
        ("", "007", [10**30 + 1]),
    ],
    "mariadb": [
        ("int unsigned", 7, [Decimal("1.5"), -1]),
        ("decimal(4,1)", Decimal("1.5"), [Decimal("1.55")]),
        ("varchar(2)", "é", ["abc", "ab ", "🙂"]),
        ("char(3)", "ab", ["a "]),
        ("double(5,1)", Decimal("0.5"), [Decimal("0.55"), "Infinity"]),
        ("datetime", None, ["2026-01-01T00:00:00.5", "2026-01-01T00:00:00+01:00", "infinity"]),
        ("timestamp null", None, ["2200-01-01T00:00:00Z"]),
        ("enum('a','b')", "a", ["A", 1]),
        ("json", None, ["\ud800"]),
    ],
}


def test_what_a_users_column_would_change_in_silence_fails_its_row(db):
    for sql, good, bad in SILENT_CHANGES[db.kind]:
        db.query("DROP TABLE IF EXISTS t", f"CREATE TABLE t (id int, v {sql})")
        assert (sql, sorted(db.run(column(good, *bad)))) == (sql, list(range(1, len(bad) + 1)))
        assert stored(db) == [good]


def test_a_column_that_cannot_be_checked_stops_the_run(tmp_path):
    db = Database("duckdb", tmp_path)
    db.query("CREATE TABLE t (id int, v struct(a int))")
    with pytest.raises(PermanentError, match="cannot write exactly to the column 'v'"):
        db.run(column({"a": Decimal("1.5")}))


def test_duckdb_gets_lists_and_intervals(tmp_path):
    db, types = Database("duckdb", tmp_path), {"v": "interval", "tags": "text[]", "days": "date[]", "xs": "real[]"}
    spans = ["P1Y-2M3DT-4H-0.000001S", "10 mons 3 days -04:00:00.000001", "1.5 days", "90.5 seconds", "-838:59:59"]
    batch = column(*spans)
    batch[0] |= {"tags": ["a, b", None, "NULL"], "days": ["2026-03-04"], "xs": [Decimal("0.5")]}
    batch[1] |= {"tags": []}

    assert db.run(batch, source_types=types) == {}

    assert db.rows("typeof(v), typeof(tags), typeof(days), typeof(xs)")[0] == (
        "INTERVAL",
        "VARCHAR[]",
        "DATE[]",
        "FLOAT[]",
    )
    assert stored(db, "v::text") == [
        *["10 months 3 days -04:00:00.000001"] * 2,
        "1 day 12:00:00",
        "00:01:30.5",
        spans[4],
    ]
    assert stored(db, "tags")[:3] == [["a, b", None, "NULL"], [], None]
    assert db.run([{"id": 9, "tags": [["a"], ["b"]]}], source_types=types) == {}  # Postgres' arrays may be deeper.
    assert stored(db, "tags") == ['["a, b",null,"NULL"]', "[]", None, None, None, '[["a"],["b"]]']


def test_sqlite_keeps_the_indexes_views_and_triggers_of_a_column_that_widens(tmp_path):
    db = Database("sqlite", tmp_path)
    db.run(column(7))
    db.query(
        "CREATE INDEX by_v ON t (v)",
        "CREATE VIEW report AS SELECT v FROM t",
        "CREATE TRIGGER quiet INSTEAD OF INSERT ON report BEGIN SELECT new.v; END",
    )
    listing = "SELECT sql FROM sqlite_master WHERE type <> 'table' ORDER BY name"
    before = db.query(listing)

    assert db.run([{"id": 1, "v": "007"}]) == {}
    assert (db.query(listing), db.query("SELECT v FROM report ORDER BY v")) == (before, [("007",), ("7",)])


def test_a_row_that_sqlite_would_skip_fails(tmp_path):
    db = Database("sqlite", tmp_path)
    db.query(
        "CREATE TABLE t (id int, v text UNIQUE ON CONFLICT IGNORE)",
        "CREATE TRIGGER skip BEFORE INSERT ON t WHEN new.v = 'b' BEGIN SELECT RAISE(IGNORE); END",
    )
    assert db.run(column("a", "a", "b")) == {1: "duplicate_key", 2: "refused_by_trigger"}


def test_an_empty_source_gives_the_table_its_declared_columns(db):
    db.run([], source_types={"id": "integer", "v": "text"})
    assert db.rows("id, v") == []
