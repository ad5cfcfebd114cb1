"""Where the column's type is given, Postgres must not get the chance to change a value in silence."""

import struct
from datetime import date, timedelta, timezone
from decimal import Decimal as D

import pytest
from hypothesis import example, given, seed, settings
from hypothesis import strategies as st

from rowcall.connectors.postgres.destination.catalog import ColumnType
from rowcall.connectors.postgres.destination.exactness import checker
from rowcall.records.misfits import BadValue

from .loader import valued

OWN_TYPES = """
    CREATE DOMAIN price AS numeric(6,2) CHECK (VALUE >= 0); CREATE DOMAIN net_price AS price;
    CREATE DOMAIN document AS jsonb; CREATE TYPE mood AS ENUM ('glad', 'sad')
"""
TEN = "2026-03-04 10:00:00"
# A type, values that are exact with the text that they become, and values that must fail.
CASES = [
    ("numeric(6,2)", [(D("1.5"), "1.50"), (D("1.2300"), "1.23"), ("7", "7.00")], [D("1.005"), "1e-3", 10_000, "x"]),
    ("numeric(4)", [(D("7.0"), "7")], [D("7.5")]),
    ("integer", [(7, "7"), (D("7.0"), "7"), (D("1E+3"), "1000"), ("-8", "-8")], [D("7.5"), 2**31, True, "", [1]]),
    ("real", [(D("0.1"), "0.1"), (2**24, "1.6777216e+07")], [2**24 + 1, D("0.123456789"), D("1e40"), D("1e-60")]),
    ("float8", [(D("0.30000000000000004"), "0.30000000000000004"), (0, "0")], [2**53 + 1, D("1e400")]),
    ("money", [(D("1.5"), "$1.50"), ("$1,000.250", "$1,000.25")], [D("1.005"), "$1,000.005"]),
    ("varchar(3)", [("abc", "abc"), ("é  ", "é  "), (12, "12")], ["abcd", "abc "]),
    ("name", [("n" * 63, "n" * 63)], ["n" * 64]),
    ("boolean", [(True, "true")], [2, "maybe"]),
    (
        "timestamp(0)",
        [(f"{TEN}.000", TEN), ("2026-03-04T10:00Z", TEN), (f"{TEN}+00:00", TEN), ("20260304T100000", TEN)],
        [f"{TEN}.5", f"{TEN}+02", f"{TEN} Europe/Paris", "2026-03-04 +05:30", "2026-03-04 10:15.0", "now", 1772618400],
    ),
    (
        "timestamptz",
        [
            (text, f"{TEN}+00")
            for text in [
                "2026-03-04T12:00:00.000000000+02:00",
                "2026-03-04 05:00:00 -0500",
                "Wed, 04 Mar 2026 10:00:00 GMT",
                "Wed Mar 04 10:00:00 +0000 2026",
                "March 4, 2026 10:00 AM",
                "2026-03-04 11:00 Europe/Paris",
            ]
        ],
        [f"{TEN}.1234567Z", "03/04/2026 10:00", "2016-12-31T23:59:60Z", f"{TEN} UTC+2", "today", ""],
    ),
    (
        "date",
        [(text, "2026-03-04") for text in ["2026-03-04", "2026/3/4", 20260304, "4 Mar 2026", "2026-03-04T00:00:00Z"]]
        + [("infinity", "infinity"), ("0044-03-15 BC", "0044-03-15 BC")],
        ["03/04/2026", "03-04-05", "201201", "2026-02-30", TEN, "20260304 101500", "2026-03-04 1015", "Mar 4 26"],
    ),
    ("time(0)", [("10:00", "10:00:00"), ("1:00:00 pm", "13:00:00")], ["10:00:00.5", "10:00+02", TEN]),
    ("interval(0)", [("PT1.0S", "00:00:01")], ["1.5 seconds"]),
    ("interval", [("1.5 days", "1 day 12:00:00")], ["00:00:00.1234567"]),
    (
        "daterange",
        [("[2026-03-04,)", "[2026-03-04,)"), ("empty", "empty")],
        ["[03/04/2026,)", f'["{TEN}",2027-01-01)'],
    ),
    ("numeric(6,2)[]", [([D("1.5"), None], "{1.50,NULL}"), ([[1], [2]], "{{1.00},{2.00}}")], [[D("1.005")], "{1.005}"]),
    ("text[]", [(["NULL", 'a"\\,', "", None], '{"NULL","a\\"\\\\,","",NULL}'), ([], "{}")], [["\0"], [[1], 2], "x"]),
    ("jsonb[]", [([[1], "a"], '{[1],"\\"a\\""}')], [["\0"]]),
    ("net_price", [(D("1.5"), "1.50")], [D("1.005"), -1]),
    ("price[]", [([D("1.5")], "{1.50}")], [[D("1.005")], [-1]]),
    ("document", [("a", '"a"'), ({"a": 1}, '{"a": 1}')], ["\0"]),
    ("mood", [("glad", "glad")], ["Glad", 1]),
    ("tsvector", [("a", "'a'")], ["'a"]),
]


@pytest.mark.parametrize(("column_type", "exact", "inexact"), CASES, ids=[case[0] for case in CASES])
def test_a_users_column_takes_exact_values_and_fails_the_others(loader, column_type, exact, inexact):
    loader.sql(f"{OWN_TYPES}; CREATE TABLE t (id int, v {column_type})")
    rows = valued(*inexact, *(value for value, _ in exact), None)

    receipt = loader.load(rows)

    assert [failure["row"] for failure in loader.failures(receipt)] == rows[: len(inexact)]
    assert loader.column("v::text") == [*(text for _, text in exact), None]


def test_types_decide_new_columns_and_guard_them_in_every_run(loader):
    types = {"v": "numeric(6,2)", "day": "date", "tags": "text[]"}
    rows = [row | {"day": "2026-03-04", "tags": ["a"]} for row in valued(D("1.5"), D("1.005"))]

    for options in ({"types": types}, {"types": types}, {}):
        assert loader.reasons(loader.load(rows, **options)) == {2: "inexact_value"}

    assert loader.types() == {"id": "bigint"} | types
    assert loader.rows() == [{"id": 1, "v": D("1.5"), "day": date(2026, 3, 4), "tags": ["a"]}] * 3


def test_a_domain_in_types_keeps_its_check(loader):
    loader.sql(OWN_TYPES)

    for _ in range(2):
        receipt = loader.load(valued(1, -1, D("1.005")), types={"v": f"{loader.schema}.price"})

        assert loader.reasons(receipt) == {2: "check_violation", 3: "inexact_value"}
    assert loader.types()["v"] == "price"


@pytest.mark.parametrize("name", ["nonesuch", "int not null", "text from pg_class", "record", "numeric(0)"])
def test_what_is_no_column_type_stops_the_run_before_reading(loader, name):
    error = loader.fail(valued(1), types={"v": name})

    assert (error["code"], loader.api.requests, loader.tables()) == ("bad_configuration", [], [])
    assert name in error["message"]


def test_types_that_contradict_a_users_column_stop_the_run(loader):
    loader.sql("CREATE TABLE t (id int, v text)")

    assert "is text in the table" in loader.fail(valued("2026-03-04"), types={"v": "date"})["message"]


def passes(text, type_name, modifier=-1):
    try:
        checker(ColumnType(type_name, type_name, modifier))(text)
    except BadValue:
        return False
    return True


@seed(1)
@settings(database=None, deadline=None)
@given(st.decimals(-(10**6), 10**6, places=5), st.integers(-3, 6))
def test_a_number_passes_for_a_scale_just_when_rounding_would_not_change_it(number, scale):
    modifier = (20 << 16 | scale & 0x7FF) + 4

    assert passes(str(number), "numeric", modifier) == (round(number, scale) == number)


@seed(1)
@settings(database=None, deadline=None)
@given(st.floats(), st.integers(-(2**53), 2**53), st.floats(width=32, allow_nan=False))
@example(double=0.0, whole=0, single=2.0**-24)  # Its shortest form is a tie, which Python rounds up.
def test_whatever_a_float_holds_passes_for_it(double, whole, single):
    assert passes(repr(double), "float8")
    assert passes(str(whole), "float8")
    assert passes(repr(struct.unpack("f", struct.pack("f", single))[0]), "float4")


@seed(1)
@settings(database=None, deadline=None)
@given(st.datetimes(), st.integers(-900, 900), st.sampled_from("T "))
def test_an_iso_time_passes_just_when_the_column_keeps_all_of_it(moment, minutes, separator):
    zoned = moment.replace(tzinfo=timezone(timedelta(minutes=minutes))).isoformat(separator)

    assert passes(zoned, "timestamptz")
    assert passes(zoned, "timestamp") == (minutes == 0)
    assert passes(zoned, "timestamptz", 3) == (moment.microsecond % 1000 == 0)
    assert passes(moment.isoformat(separator), "date") == (moment.time() == moment.time().min)


def test_a_table_made_with_a_domain_is_upserted_into_again(direct):
    types = {}
    target = direct(mode="upsert", key=("id",), types=types)
    target.sql("CREATE DOMAIN positive AS integer CHECK (VALUE > 0)")
    types["v"] = f"{target.schema}.positive"
    target.run([{"id": 1, "v": 1}])
    assert target.run([{"id": 1, "v": 2}, {"id": 2, "v": 3}]) == []
    assert target.column("v") == [2, 3]
