"""Values arrive exactly, or fail their row."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import permutations

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from .direct import Direct, Judge
from .loader import valued

THIRTY_PLACES = Decimal("0.123456789012345678901234567891")
TEXTS = ["", None, "a\tb", "a\nb\r\n", "back\\slash\\", "\\N", "\\.", "NULL", " é😀\u2028 ", "'\"%s;", "\x01\x7f"]


def test_numbers_and_booleans_arrive_exactly(loader):
    rows = [
        {"id": 1, "big": 2**64 + 1, "fine": THIRTY_PLACES, "edge": 2**63 - 1, "flag": True},
        {"id": 2, "big": -(2**63) - 1, "fine": Decimal("1E+400"), "edge": -(2**63), "flag": False},
    ]

    loader.load(rows)

    assert loader.rows() == rows
    assert loader.types() == {"id": "bigint", "big": "numeric", "fine": "numeric", "edge": "bigint", "flag": "boolean"}


def test_text_arrives_exactly_and_empty_is_not_null(loader):
    loader.load(valued(*TEXTS))

    assert loader.column("v") == TEXTS


def test_nested_values_arrive_exactly_as_jsonb(loader):
    values = [{"a": [2**64 + 1, THIRTY_PLACES, None], "b\t": TEXTS}, [], {}, None, "[1]", 7]

    loader.load(valued(*values))

    assert (loader.column("v"), loader.types()["v"]) == (values, "jsonb")
    assert loader.column("v IS NULL") == [value is None for value in values]


def test_times_stay_text_unless_typed_and_then_keep_their_instant(loader):
    texts = ["2026-03-04T10:00:00.123456+05:30", "2026-03-04T04:30:00.123456Z", "2026-03-04 04:30:00.123456"]
    loader.sql("CREATE TABLE t (id int, typed timestamptz)")
    url = loader.database.url + "&options=-cTimeZone%3DAsia/Tokyo"

    loader.load([row | {"typed": row["v"]} for row in valued(*texts)], destination={"url": url, "new_columns": "add"})

    assert loader.column("v") == texts
    assert loader.column("typed") == [datetime(2026, 3, 4, 4, 30, 0, 123456, UTC)] * 3


WIDENING = [[{"id": n, "v": n} for n in range(2000)], [{"id": 2000, "v": Decimal("7.25")}], [{"id": 2001, "v": "007"}]]
WIDENED = [*map(str, range(2000)), "7.25", "007"]


@pytest.mark.parametrize("pages", list(permutations(WIDENING)))
def test_a_column_widens_without_loss_in_any_order_of_batches_or_runs(direct, pages):
    one_run, three_runs = direct(), direct(mode="upsert", key=("id",))

    one_run.run(*pages)
    for generation, page in enumerate(pages):
        three_runs.run(page, generation=generation)

    assert one_run.column("v") == three_runs.column("v") == WIDENED


def test_a_column_widens_across_real_runs(loader):
    types = []
    for page in WIDENING:
        loader.load(page)
        types.append(loader.types()["v"])

    assert (types, loader.column("v")) == (["bigint", "numeric", "text"], WIDENED)


def test_a_column_widens_across_parallel_slices(loader):
    values = list(range(24_000))
    values[9000], values[20_000] = Decimal("7.25"), "007"
    loader.api.latency = timedelta(milliseconds=100)

    loader.load(valued(*values), paginator="offset", concurrency=4)

    assert loader.api.peak_in_flight > 1
    assert loader.column("v") == list(map(str, values))


def test_a_slice_follows_a_layout_that_another_has_widened(direct):
    run = direct()
    first, second = run.holder(slice_number=0), run.holder(slice_number=1)

    run.write(first, valued("plain"))
    run.write(second, [{"id": 2, "v": [1]}])
    run.write(first, [{"id": 3, "v": "[1]"}])
    first.publish(1, 3, Judge())

    assert run.column("v") == ["plain", [1], "[1]"]


def test_staged_rows_follow_a_column_that_another_sync_has_widened(direct):
    run = direct()
    run.run(valued(1))
    slow = run.holder(generation=2)
    run.write(slow, [{"id": 2, "v": 2}])

    run.run([{"id": 3, "v": {"a": 3}}], sync="other")
    slow.publish(1, 1, Judge())

    assert run.column("v") == [1, 2, {"a": 3}]


def test_an_all_null_column_exists_and_takes_the_type_of_its_first_value(loader):
    loader.load(valued(None))
    assert loader.rows() == valued(None)

    loader.load([{"id": 2, "v": 7}])

    assert (loader.column("v"), loader.types()["v"]) == ([None, 7], "bigint")


def test_an_all_null_column_keeps_what_somebody_has_put_there(loader):
    loader.load(valued(None))
    loader.sql("UPDATE t SET v = '007'")

    assert loader.fail([{"id": 2, "v": 7}], types={"v": "int"})["code"] == "bad_configuration"
    loader.load([{"id": 2, "v": 7}])

    assert loader.column("v") == ["007", "7"]


@pytest.mark.parametrize("bad", ["a\0b", "a\ud800b"], ids=["NUL", "half a surrogate pair"])
def test_unstorable_text_fails_its_row_alone_and_the_row_can_be_shown(loader, bad):
    good = [{"id": "first", "v": "x", "nested": {}}, {"id": "last", "v": "\\u0000", "nested": ["\\u0000"]}]
    spoiled = [
        {"id": "top", "v": bad},
        {"id": "nested", "nested": {"a": [bad]}},
        {"id": "nested name", "nested": {bad: 1}},
        {"id": bad},
        {"id": "name", bad: 1},
    ]

    receipt = loader.load([good[0], *spoiled, good[1]], mode="upsert", key=["id"])

    assert loader.rows() == good
    assert (receipt["counts"]["failed"], receipt["owed"]) == (5, 5)
    listing = loader.project.command("failures", receipt["job_run_id"], "--json", "--rows").out
    shown = [(line["record"], line["reason"], line["row"]) for line in map(json.loads, listing.splitlines())]
    assert shown == [(row["id"], "invalid_text", row) for row in spoiled]


def test_any_values_in_any_batches_are_read_back_as_they_were_sent(warehouse):
    text = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]) | st.sampled_from("\\\t\nN."))
    number = st.integers(-(2**70), 2**70) | st.decimals(-(10**9), 10**9, places=20).filter(bool)
    nested = st.recursive(text | number | st.none(), lambda v: st.lists(v) | st.dictionaries(text, v), max_leaves=4)
    fields = {"text": text, "number": number, "nested": st.lists(nested, max_size=2), "either": text | st.integers()}
    row = st.fixed_dictionaries({name: st.none() | values for name, values in fields.items()})
    run = Direct(warehouse, "any_values")

    @seed(1)
    @settings(max_examples=40, deadline=None, database=None)
    @given(st.lists(st.lists(row, max_size=4), max_size=3))
    def check(batches):
        last = {"text": "", "number": 0, "nested": [], "either": ""}
        ids = iter(range(100))
        batches = [[row | {"id": next(ids)} for row in rows] for rows in [*batches, [last]]]
        run.sql("DROP TABLE IF EXISTS t")

        assert run.run(*batches) == []
        sent = [row for rows in batches for row in rows]
        assert run.rows() == [row | {"either": None if row["either"] is None else str(row["either"])} for row in sent]

    check()


def test_a_row_with_more_fields_than_any_table_fails_alone(loader):
    wide = {"id": 2} | {f"field_{number}": 1 for number in range(1500)}
    assert list(loader.reasons(loader.load([{"id": 1}, wide], key=["id"]))) == [2]
    assert loader.rows() == [{"id": 1}]
