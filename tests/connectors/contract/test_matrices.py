"""Every table and file gives a value, and a change in the source, the same verdict, short of what it cannot hold.

Each case has a column or a row of its own, so one run tries them all.
"""

from decimal import Decimal as D

import pytest

from rowcall.records.column_types import TEXT, type_named
from rowcall.records.errors import PermanentError
from rowcall.records.values import canonical
from support.clouds import CLOUDS
from support.mariadb import running_mariadb
from support.places import KINDS, Place, parsed
from support.warehouses import WAREHOUSES, warehouse_of_kind

UUID = "6f1e2d3c-4b5a-4697-8877-665544332211"
INVALID, INEXACT, RANGE = "invalid_value", "inexact_value", "out_of_range"
# By type: the values that arrive, and those that fail, with their reasons.
VALUES = {
    "boolean": ([True, False, "yes", 0], [(2, INVALID), ("maybe", INVALID), ("tr", INVALID), ("of", INVALID)]),
    "smallint": ([-(2**15), "7", D("7.0")], [(2**15, RANGE), (D("7.5"), INEXACT), (True, INVALID)]),
    "bigint": ([2**63 - 1, -(2**63), D("1E+3")], [(2**63, RANGE), ("0x1F", INVALID), ("", INVALID), ([1], INVALID)]),
    "numeric(6,2)": ([D("-9999.99"), "1.5", D("1.2300")], [(D("1.005"), INEXACT), (10_000, RANGE), ("1,5", INVALID)]),
    "numeric": ([10**30 + 1, D("0.123456789012345678901")], [("1_000", INVALID)]),
    "real": ([D("0.1"), 2**24], [(2**24 + 1, INEXACT), (D("1e39"), RANGE)]),
    "float8": ([D("0.30000000000000004"), D("1.2e-45"), "Infinity"], [(2**53 + 1, INEXACT), (D("1e400"), RANGE)]),
    "text": (["01067", " é😀\u2028 ", "a\tb\r\n\\N", "'\"%s;", "NULL", 7, "a\0b"], [("a\ud800", "invalid_text")]),
    "varchar(3)": (["é😀 ", 12], [("abcd", "too_large"), ("abc ", INEXACT)]),
    "date": (
        ["0001-01-01", "9999-12-31", "25.03.2026", "2026-03-04T00:00:00Z"],
        [("2026-02-30", RANGE), ("03/04/2026", INEXACT), ("2026-W10", INVALID), ("2026-03-04T10:00:00", INEXACT)],
    ),
    "time": (["23:59:59.999999", "1:00 pm"], [("10:00:00.1234567", INEXACT), ("noon", INVALID)]),
    "timestamp(0)": (["2026-03-29 02:30:00"], [("2026-03-04T10:00:00.5", INEXACT), ("2026-03-04T10:00+02", INEXACT)]),
    "timestamptz": (
        [
            "2026-03-04T10:00:00.000001+05:30",
            "Wed, 04 Mar 2026 10:00:00 GMT",
            "1600-01-01T00:00:00Z",
            "2026-07-04 10:00 CEST",
        ],
        [
            ("2026-03-04T10:00:00.1234567Z", INEXACT),
            (1701011212345, INVALID),
            ("today", INVALID),
            ("2026-03-04 10:00 IST", INVALID),
        ],
    ),
    "uuid": ([UUID, UUID.upper()], [("nonesuch", INVALID)]),
    "bytea": (["\\x00ff", "\\x"], [("\\xZZ", INVALID), ("aGk=", INVALID)]),
    "jsonb": ([{"a": [2**64 + 1, D("1.10000000000000000001"), None]}, [], "7", 7], [(["\ud800"], "invalid_text")]),
    "integer[]": ([[1, None], []], [([D("1.5")], INEXACT), ([2**31], RANGE), (["x"], INVALID)]),
}
CANNOT_HOLD = {
    ("postgres", "a\0b"): "invalid_text",
    ("sqlite", "Infinity"): RANGE,
    ("mariadb", "Infinity"): RANGE,
    ("snowflake", "0001-01-01"): RANGE,
}

# The type that the source declares and a value, before and after; and the column's type, before and after.
SOURCE_CHANGES = [
    ("integer", 7, "bigint", 2**40, "integer", "bigint"),
    ("integer", 7, "numeric(4,2)", D("1.25"), "integer", "numeric(12,2)"),
    ("integer", 7, "double precision", D("0.1"), "integer", "double precision"),
    ("bigint", 2**62 + 1, "double precision", D("0.5"), "bigint", "numeric"),
    ("real", D("0.1"), "double precision", D("0.30000000000000004"), "real", "double precision"),
    ("numeric(4,2)", D("99.25"), "numeric(8,4)", D("1234.0625"), "numeric(4,2)", "numeric(8,4)"),
    ("numeric(4,2)", D("99.25"), "numeric", D("0.125"), "numeric(4,2)", "numeric"),
    ("character varying(3)", "abc", "character varying(9)", "abcdefghi", "varchar(3)", "varchar(9)"),
    ("character(3)", "abc", "text", "a" * 30, "char(3)", "text"),
    ("date", "2026-03-04", "timestamp", "2026-03-04T10:00:00.5", "date", "timestamp"),
    (
        "timestamp(0)",
        "2026-03-04T10:00:00",
        "timestamptz",
        "2026-03-04T10:00:00.5+02:00",
        "timestamp(0)",
        "timestamptz",
    ),
    ("integer[]", [1, None], "bigint[]", [2**40], "integer[]", "bigint[]"),
    ("integer", 10115, "text", "01067", "integer", "text"),
    ("numeric(4,2)", D("1.50"), "text", "+49", "numeric(4,2)", "text"),
    ("boolean", True, "integer", 2, "boolean", "text"),
    ("date", "2026-03-04", "text", "soon", "date", "text"),
    ("jsonb", [1], "text", "plain", "jsonb", "text"),
    ("uuid", UUID, "text", "none", "uuid", "text"),
    ("bytea", "\\x00ff", "text", "plain", "bytea", "text"),
    ("bigint", 2**40, "smallint", 7, "bigint", "bigint"),
    ("text", "007", "integer", 7, "text", "text"),
    (None, 7, None, D("0.5"), "bigint", "numeric"),
    (None, 10115, None, "01067", "bigint", "text"),
    (None, 10115, "text", "+49", "bigint", "text"),
    (None, True, None, "maybe", "boolean", "text"),
    (None, "7", None, {"a": 1}, "text", "jsonb"),
]

# A column's type and value, and the type that `types` then gives it.
CONVERSIONS = [
    (None, "2026-03-04T10:00:00.5-05:30", "text", "timestamptz", "retyped"),
    (None, "2026-03-04", "text", "date", "retyped"),
    (None, "10:00:00", "text", "time", "retyped"),
    (None, "-12", "text", "integer", "retyped"),
    (None, "19.90", "text", "numeric", "retyped"),
    (None, "true", "text", "boolean", "retyped"),
    (None, UUID, "text", "uuid", "retyped"),
    (None, 7, "bigint", "smallint", "retyped"),
    (None, D("7.00"), "numeric", "bigint", "retyped"),
    (None, D("0.25"), "numeric", "double precision", "retyped"),
    ("timestamptz", "2026-03-04T00:00:00Z", "timestamptz", "date", "retyped"),
    ("integer", 7, "integer", "bigint", "widened"),
    ("numeric(4,2)", D("1.25"), "numeric(4,2)", "numeric(8,4)", "widened"),
]
LOSSY = [("01067", "integer"), (D("1.005"), "numeric(4,2)"), ("2026-03-04T10:00:00", "date"), ("abcd", "varchar(3)")]


@pytest.fixture(scope="module")
def mariadb():
    with running_mariadb("--default-time-zone=+05:30") as server:
        server.query("DROP DATABASE shop", "CREATE DATABASE shop", database=None)
        yield server


@pytest.fixture(params=KINDS)
def place(request, tmp_path):
    if request.param in (*WAREHOUSES, *CLOUDS):
        return Place(request.param, tmp_path, warehouse_of_kind(request.param, tmp_path, request.getfixturevalue))
    server = {"postgres": "warehouse", "mariadb": "mariadb"}.get(request.param)
    return Place(request.param, tmp_path, server and request.getfixturevalue(server))


def as_held(place, type_name, got):
    """The canonical text of what a destination gives back for a column of this type."""
    column = type_named(type_name)
    if column.family == "array" and place.kind == "postgres":
        got = got.lower().translate(str.maketrans("{}", "[]"))
    if column.family == "timestamp" and place.kind == "clickhouse":  # It has no time without a zone.
        got = got.replace(tzinfo=None)
    if column.is_json and place.kind != "jsonl" and not isinstance(got, list):
        got = parsed(got)
    return canonical(column, str(got) if column.family == "time" else got)


def batch(number, cells):
    """One row, from a pair of a declared type and a value for each column."""
    row = {"id": number} | {name: value for name, (_, value) in cells.items()}
    return [row], {name: declared for name, (declared, _) in cells.items() if declared}


def test_typed_and_awkward_values(place):
    types = {f"c{number}": name for number, name in enumerate(VALUES)}
    cases = [(field, value, None) for field, name in types.items() for value in VALUES[name][0]]
    cases = [(field, value, CANNOT_HOLD.get((place.kind, str(value)))) for field, value, _ in cases]
    cases += [(field, value, reason) for field, name in types.items() for value, reason in VALUES[name][1]]

    failed = place.run(([{"id": n, field: value} for n, (field, value, _) in enumerate(cases)], {}), types=types)

    assert [(types[f], value, failed.get(n)) for n, (f, value, _) in enumerate(cases)] == [
        (types[field], value, reason) for field, value, reason in cases
    ]
    rows = place.rows(["id", *types])
    arrived = {n: (field, value) for n, (field, value, reason) in enumerate(cases) if not reason}
    assert {n: as_held(place, types[arrived[n][0]], row[arrived[n][0]]) for n, row in rows.items()} == {
        n: canonical(type_named(types[field]), value) for n, (field, value) in arrived.items()
    }


def test_a_column_follows_its_source_in_any_order(place):
    cases = {f"c{number}": case for number, case in enumerate(SOURCE_CHANGES)}
    first, second = (batch(at, {name: case[at : at + 2] for name, case in cases.items()}) for at in (0, 2))
    stored = []
    for runs in ([[second, first]], [[first, second]], [[first], [second]]):
        place.renew()
        assert [place.run(*batches) for batches in runs] == [{}] * len(runs)
        rows = place.rows(["id", *cases])
        for name, case in cases.items():
            if place.has_types:
                expected = [canonical(type_named(case[5]), case[at]) for at in (1, 3)]
                assert [as_held(place, case[5], rows[at][name]) for at in (0, 2)] == expected, case
            else:
                assert [canonical(TEXT, rows[at][name]) for at in (0, 2)] == [
                    canonical(TEXT, case[at]) for at in (1, 3)
                ]
        stored.append(place.stored_types())

    assert stored[0] == stored[1] == stored[2]
    widened = {name: ("widened", *case[4:]) for name, case in cases.items() if case[4] != case[5]}
    assert place.changes == (widened if place.has_types else {})
    assert (place.run(first, second), place.changes) == ({}, {})


def test_a_field_is_added_dropped_and_renamed(place):
    place.run(batch(1, {"dropped": ("integer", 7), "old_name": (None, "a")}))
    assert place.changes == {}

    assert place.run(batch(2, {"added": ("date", "2026-03-04"), "new_name": (None, "b")})) == {}

    fields = ["dropped", "old_name", "added", "new_name"]
    rows = [[str(row.get(field) or "") for field in fields] for _, row in sorted(place.rows(["id", *fields]).items())]
    assert rows == [["7", "a", "", ""], ["", "", "2026-03-04", "b"]]
    changes = {
        "added": ("added", None, "date"),
        "new_name": ("added", None, "text"),
        "dropped": ("gone", "integer", None),
        "old_name": ("gone", "text", None),
    }
    untyped = {"csv": {name: (change, None, None) for name, (change, _, _) in changes.items()}, "jsonl": {}}
    assert place.changes == untyped.get(place.kind, changes)


def test_types_converts_a_column_whose_values_survive(place):
    cases = {f"c{number}": case for number, case in enumerate(CONVERSIONS)}
    cells, types = {name: case[:2] for name, case in cases.items()}, {name: case[3] for name, case in cases.items()}
    place.run(batch(0, {name: (case[0], None) for name, case in cases.items()}), batch(1, cells))

    assert place.run(batch(2, cells), types=types) == {}

    rows = place.rows(["id", *cases])
    for name, (_, value, _, new, _) in cases.items():
        assert [as_held(place, new, rows[n][name]) for n in (1, 2)] == [canonical(type_named(new), value)] * 2, new
        assert not rows[0][name]
    changes = {name: (case[4], *case[2:4]) for name, case in cases.items()}
    assert place.changes == (changes if place.has_types else {})
    assert place.run(batch(3, cells | {"c7": ("bigint", 2**40)}), batch(4, cells), types=types) == {3: RANGE}
    assert place.changes == {}


@pytest.mark.parametrize("place", KINDS[:-2], indirect=True)
def test_types_makes_no_change_that_would_lose_data(place):
    cells = {f"c{number}": (None, value) for number, (value, _) in enumerate(LOSSY)}
    place.run(batch(1, cells))
    before = place.rows(["id", *cells]), place.stored_types()

    for name, (_, new) in zip(cells, LOSSY, strict=True):
        with pytest.raises(PermanentError, match=f"`types` makes '{name}'.* could lose.*full.refresh"):
            place.run(batch(2, {name: (None, None)}), types={name: new})

    assert (place.rows(["id", *cells]), place.stored_types()) == before


@pytest.mark.parametrize("place", KINDS[:-3], indirect=True)
@pytest.mark.parametrize("mode", ["upsert", "mirror"])
def test_a_key_still_matches_its_rows_as_its_type_changes(place, mode):
    steps = [("integer", 7, {}), ("bigint", 7, {}), ("text", "7", {}), (None, "7", {"part": "smallint"})]
    for number, (declared, value, types) in enumerate(steps):
        rows = batch(1, {"part": (declared, value), "v": (None, number)})
        assert place.run(rows, mode=mode, key=("id", "part"), types=types) == {}

        if place.warehouse:
            assert [row["v"] for row in place.warehouse.rows(place.name)] == [number]
            continue
        found = place.database.query(f"SELECT v FROM {place.name}")
        assert found == [{"v": number} if place.kind == "postgres" else (number,)]
