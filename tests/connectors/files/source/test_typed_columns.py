import random
from datetime import date, timedelta
from decimal import Decimal

import pytest

from rowcall.records.errors import SyncError


def typed(folder, kind, cells, **options):
    lines = ["id;v", *(f"{number};{cell}" for number, cell in enumerate(cells))]
    return folder.load("\n".join(lines), types={"v": kind}, **options).column("v")


@pytest.mark.parametrize(
    ("kind", "cells", "values"),
    [
        ("bigint", ["007", " -2 ", "", '""', "1 000", "1,234,567"], [7, -2, None, None, 1000, 1234567]),
        ("numeric", ["1.234", "2"], [Decimal("1.234"), 2]),
        ("numeric(9,3)", ["1,234", "1.234,5", "0,5"], [Decimal("1.234"), Decimal("1234.5"), Decimal("0.5")]),
        ("numeric", ["1,234", "2.5", "1'000.25"], [1234, Decimal("2.5"), Decimal("1000.25")]),
        ("numeric", ["(2,5)", "3,5-", "(-1)"], [Decimal("-2.5"), Decimal("-3.5"), "(-1)"]),
        ("float8", ["1,5E+03", "NaN", "1,2,3", "12 apples"], [1500, "NaN", "1,2,3", "12 apples"]),
        ("numeric", ["0." + "1" * 40, "1" + "0" * 120], [Decimal("0." + "1" * 40), 10**120]),
        ("date", ["03/04/2026", "25/04/2026", "31/02/2026"], ["2026-04-03", "2026-04-25", "31/02/2026"]),
        ("date", ["3/4/2026", "4/25/2026", "2026-01-02"], ["2026-03-04", "2026-04-25", "2026-01-02"]),
        ("date", ["05.05.2026", "soon"], ["2026-05-05", "soon"]),
        ("timestamptz", ["3.4.2026 9:05", "13.4.2026 1:02 PM"], ["2026-04-03 9:05", "2026-04-13 1:02 PM"]),
        ("boolean", ["TRUE", "no", "1", "maybe"], [True, False, True, "maybe"]),
        ("jsonb", ['"{""a"": 1.10}"', "[]", "7", ""], [{"a": Decimal("1.10")}, [], 7, None]),
        ("integer[]", ["[1,2]", "{3}"], [[1, 2], "{3}"]),
        ("character varying(5)", [" 007", '""', ""], [" 007", "", None]),
        ("uuid", ['""'], [None]),
    ],
)
def test_a_typed_column_takes_what_people_write_and_passes_on_what_is_wrong(folder, kind, cells, values):
    assert typed(folder, kind, cells) == values


@pytest.mark.parametrize(
    ("kind", "cells", "line", "setting"),
    [
        ("date", ["01/01/2026", "03/04/2026"], 3, "date_format"),
        ("date", ["03/04/2026", "13/04/2026", "04/13/2026"], 2, "date_format"),
        ("date", ["13/04/26"], 2, "date_format"),
        ("numeric", ["7", "1.234", "2,5"], 3, "decimal"),
        ("numeric", ["1,234"], 2, "decimal"),
        ("numeric", ["1,234", "2,5", "2.5"], 2, "decimal"),
        ("integer", ["1.000", "12"], 2, "decimal"),
    ],
)
def test_a_value_with_two_readings_stops_the_read_and_names_its_place(folder, kind, cells, line, setting):
    with pytest.raises(SyncError, match=f"line {line} of the file data.csv.*column 'v'.*`{setting}`") as failure:
        typed(folder, kind, cells, chunk_rows=1)
    assert failure.value.code == "ambiguous_value"


def test_decimal_commas_in_a_column_with_no_type_raise_the_doubt_too(folder):
    with pytest.raises(SyncError, match="`decimal`"):
        folder.load("count;price\n1.234;2,50\n", types={"count": "numeric"})


def test_settings_settle_what_the_file_does_not(folder):
    assert typed(folder, "numeric", ["1.234", "1,234"], decimal=",") == [1234, Decimal("1.234")]
    assert typed(folder, "numeric", ["1.234", "1,234"], thousands=",") == [Decimal("1.234"), 1234]
    cells = ["03/04/26", "03/04/26 10:30", "03/04/2026", "04/13/2026", "2026-03-04"]
    values = ["2026-04-03", "2026-04-03 10:30", "2026-04-03", "04/13/2026", "2026-03-04"]
    assert typed(folder, "timestamp", cells, date_format="%d/%m/%y") == values
    assert typed(folder, "date", ["2026-03-04"], date_format="%Y-%d-%m") == ["2026-04-03"]


def test_a_cell_that_is_not_json_is_parked_and_not_stored_as_a_string(folder):
    result = folder.load("id,v\n1,{oops\n2,{}\n", types={"v": "jsonb"})
    assert (result.rows, result.parked) == ([{"id": "2", "v": {}}], [(2, "malformed", b"1,{oops")])


def test_each_file_has_its_own_evidence(folder):
    folder.write("a.csv", "id,v\n1,03/04/2026\n2,13/04/2026\n")
    folder.write("b.csv", "id,v\n3,03/04/2026\n4,04/13/2026\n")
    assert folder.read("*.csv", types={"v": "date"}).column("v")[::2] == ["2026-04-03", "2026-03-04"]


@pytest.mark.parametrize("seed", range(20))
def test_a_day_and_month_are_never_swapped_wherever_the_evidence_stands(folder, seed):
    chance = random.Random(seed)
    days = [date(2026, chance.randint(1, 12), 1) + timedelta(chance.randrange(12)) for _ in range(30)]
    days.insert(chance.randint(0, 30), date(2026, 1, 13))
    pattern = chance.choice("/.-").join(chance.choice([["%d", "%m", "%Y"], ["%m", "%d", "%Y"]]))
    cells = [day.strftime(pattern) for day in days]
    assert typed(folder, "date", cells, chunk_rows=4, crashing=True) == list(map(str, days))


@pytest.mark.parametrize("types", [{}, {"price": "numeric"}])
@pytest.mark.parametrize("price", ["2,50 €", "€ 1.002,50", "7,5%", "0,125"])
def test_decimal_commas_beside_a_unit_or_after_a_zero_raise_the_doubt_too(folder, price, types):
    with pytest.raises(SyncError, match="`decimal`"):
        folder.load(f"count;price\n1.234;{price}\n", types={"count": "numeric"} | types)
