from datetime import timedelta, timezone
from decimal import Decimal as D

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowcall.records import dates
from rowcall.records.column_types import type_named
from rowcall.records.values import canonical


@pytest.mark.parametrize(
    ("name", "text", "spellings"),
    [
        ("numeric", "1.5", [D("1.500"), "15e-1", 1.5]),
        ("numeric(6,2)", "0", [D("-0.00"), 0]),
        ("int8", "1000", [1000, D("1E+3"), "1000.0"]),
        ("real", "0.1", [D("0.1"), D("0.100000001")]),
        ("bool", "true", [True, "t", 1, "Yes"]),
        ("timestamptz", "2026-10-25T01:30:00+00:00", ["2026-10-25 02:30 Europe/Paris", "24 Oct 2026 8:30 pm EST"]),
        ("timestamptz", "0044-03-15T00:00:00 BC", ["0044-03-15 BC", "0044-03-15 01:00:00+01 BC"]),
        ("timestamp", "290000-01-01T00:00:00", ["290000-01-01", "289999-12-31 24:00:00"]),
        ("date", "infinity", ["Infinity", "+infinity"]),
        ("uuid", "00000000-0000-0000-0000-00000000000a", ["0000000000000000000000000000000A"]),
        ("jsonb", '{"a":[1,null],"b":"x"}', [{"b": "x", "a": [D("1.0"), None]}]),
        ("bytea", "\\x00ff", ["\\x00FF"]),
    ],
)
def test_every_spelling_of_a_value_has_one_canonical_form(name, text, spellings):
    assert {canonical(type_named(name), value) for value in spellings} == {text}


@settings(derandomize=True, database=None, deadline=None)
@given(st.datetimes(), st.integers(-900, 900))
def test_the_quick_reading_of_iso_times_agrees_with_the_full_one(moment, minutes):
    column, text = type_named("timestamptz"), moment.replace(tzinfo=timezone(timedelta(minutes=minutes))).isoformat()
    full = dates.read(column, text)

    assert canonical(column, text) == (dates.respelt(column, full) if isinstance(full, str) else full.isoformat())
