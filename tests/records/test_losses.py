"""What `on_inexact` makes of a value, and what `infer_types` sees in text."""

from decimal import Decimal
from itertools import permutations

import pytest

from rowcall.records.column_types import type_named
from rowcall.records.inference import evidence_in, inferred_types
from rowcall.records.losses import with_loss


@pytest.mark.parametrize(
    ("name", "value", "rounded"),
    [
        ("integer", Decimal("2.5"), 2),
        ("integer", "3.5", 4),
        ("numeric(4,2)", Decimal("1.005"), Decimal("1.00")),
        ("numeric(4,2)", "1.015", Decimal("1.02")),
        ("numeric(4,2)", Decimal("-0.001"), Decimal("0.00")),
        ("numeric(40,1)", "1" * 38 + ".25", Decimal("1" * 38 + ".2")),
        ("real", Decimal("0.123456789"), Decimal("0.12345679")),
        ("double precision", 2**53 + 1, Decimal("9007199254740992.0")),
        ("timestamptz", "2026-03-04T10:00:00.1234567Z", "2026-03-04T10:00:00.123457+00:00"),
        ("timestamptz", "04.04.2026 10:00:00.0000005+02:00", "2026-04-04T08:00:00+00:00"),
        ("timestamp(0)", "2026-12-31 23:59:59.5", "2027-01-01T00:00:00"),
        ("timestamp(0)", "2026-12-31 23:59:58.5", "2026-12-31T23:59:58"),
        ("time(3)", "10:00:00.0015", "10:00:00.002000"),
        ("time(0)", "23:59:59.9", "24:00:00"),
    ],
)
def test_rounding_is_half_even(name, value, rounded):
    assert repr(with_loss(type_named(name), "round", value)) == repr(rounded)
    assert with_loss(type_named(name), "null", value) is None
    assert with_loss(type_named(name), "fail", value) is value


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("integer", "several"),
        ("integer", Decimal("2147483647.5")),
        ("integer", Decimal("1e999999")),
        ("numeric(4,2)", "99.995"),
        ("real", Decimal("1e39")),
        ("date", "0000-00-00"),
        ("date", "2026-03-04T10:00:00"),
        ("timestamp", "2026-03-04T10:00:00.1234567+02:00"),
        ("timestamp", "2026-03-04T23:59:60.1234567"),
        ("varchar(3)", "abcd"),
        ("text", "\ud800"),
    ],
)
def test_what_rounding_cannot_mend_is_left_to_fail_or_made_null(name, value):
    assert with_loss(type_named(name), "round", value) is value
    assert with_loss(type_named(name), "null", value) is None


@pytest.mark.parametrize(
    ("values", "inferred"),
    [
        (["1", "-20", None, 3], "bigint"),
        (["1", "19.90"], "numeric"),
        (["1", str(2**63)], "numeric"),
        (["true", "False", True], "boolean"),
        (["2026-03-04", None], "date"),
        (["10:00:00.5"], "time"),
        (["2026-03-04 10:00:00"], "timestamp"),
        (["2026-03-04T10:00:00.1230000Z", "2026-03-04T10:00:00+02:00"], "timestamptz"),
        *(
            (["1", odd], None)
            for odd in ("007", "+49", "1e5", "-0", "1.", " 1", "1\n", "", "1\0002", "\u0661", "true", {})
        ),
        *((["2026-03-04", odd], None) for odd in ("2026-02-30", "25.03.2026", "2026-03-04T10:00:00Z", 20260304)),
        (["2026-03-04T10:00:00Z", "2026-03-04T10:00:00"], None),
        (["2026-03-04T10:00:00.1234567Z"], None),
        (["9999-12-31T23:00:00-05:00"], None),
        (["1", Decimal("NaN")], None),
        ([1, 2], None),
    ],
)
def test_a_type_is_inferred_only_if_every_value_survives_in_any_order(values, inferred):
    for ordered in permutations(values):
        for cut in range(len(values)):
            shown = evidence_in(ordered[:cut]) | evidence_in(ordered[cut:])
            assert inferred_types({"v": shown}).get("v") == inferred
