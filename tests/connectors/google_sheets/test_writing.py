from decimal import Decimal

import pytest

import rowcall
from rowcall.records.errors import PermanentError
from support import unattached
from support.google_sheets import Dated
from support.receiver import tally


def people(numbers):
    return [{"id": number, "name": f"n{number}"} for number in numbers]


def writer(book, mode="mirror", key=("id",)):
    return unattached.destination(book.destination(), mode=mode, key=list(key))


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_rows_fill_a_blank_sheet_in_order_past_its_grid(sender, book, mode):
    book.seed([], grid_rows=5, columns=1)
    sender.page_size = 1000
    assert tally(sender.send(people(range(2100)), to=book.destination(), mode=mode)) == (2100, 0, 0)
    assert book.records() == people(range(2100))
    assert book.peak_in_flight == 1


def test_values_are_written_as_they_are(book):
    exact = ["=1+1", "007", True, 12, Decimal("12.50")]
    as_text = [2**63 + 1, Decimal("0.12345678901234567890"), Decimal("NaN")]
    row = {f"c{place}": value for place, value in enumerate([*exact, *as_text, {"a": [1]}])}
    assert writer(book, "append").send([row], "place") == {}
    assert book.cells()[1] == [*exact, *map(str, as_text), '{"a":[1]}']


def test_upsert_matches_columns_by_name_and_leaves_the_others(book):
    book.seed([["Our people"], ["note", "name", "id"], ["keep", "old", "1"], [], ["too", "old", 2]], columns=3)
    rows = [{"id": 2, "name": None}, {"id": 3, "name": "a"}, {"id": 1, "name": "new", "age": 9}, {"id": 3, "name": "b"}]
    for _ in range(2):
        assert writer(book).send(rows, "place") == {}
        assert book.cells()[1:] == [
            ["note", "name", "id", "age"],
            ["keep", "new", "1", 9],
            [],
            ["too", "", 2],
            ["", "b", 3],
        ]


def test_a_key_may_have_several_fields_and_be_a_date_that_someone_typed(book):
    book.seed([["day", "shop", "sold"], [Dated(46115, "3.4.2026"), "a", 1], [Dated(46115, "3.4.2026"), "b", 1]])
    writer(book, key=["day", "shop"]).send([{"day": "2026-04-03", "shop": "b", "sold": 2}], "place")
    assert [row["sold"] for row in book.records()] == [1, 2]


@pytest.mark.parametrize("shifts", [True, False])
def test_append_goes_below_every_gap_and_under_the_right_names(book, shifts):
    book.appends_at_first_filled_column = shifts
    before = [["id", "name"], [1, "a"], [], [], ["", "b"]]
    book.seed(before)
    writer(book, "append").send(people([3, 4]), "place")
    assert book.cells() == [*before, [3, "n3"], [4, "n4"]]


@pytest.mark.parametrize("mode", ["append", "upsert"])
@pytest.mark.parametrize("arrived", [True, False])
def test_a_write_whose_answer_is_lost_leaves_one_copy(sender, book, mode, arrived):
    book.seed([["id", "name"]])
    lost = []

    def lose(request, reply):
        if request.path.endswith(":append") and not lost:
            lost.append(request)
            reply.cut_short = True
            if not arrived:
                book.seed([["id", "name"]])

    book.tamper = lose
    assert tally(sender.send(people([1, 2]), to=book.destination(), mode=mode)) == (2, 0, 0)
    assert book.records() == people([1, 2])


def test_rows_that_no_sheet_can_hold_fail_alone(sender, book):
    rows = [{"id": 1, "name": "x" * 50_001}, {"id": 2, "name": "\ud800"}, {"id": "", "name": "a"}, *people([4])]
    receipt = sender.send(rows, to=book.destination())
    assert sender.reasons(receipt) == {1: (0, "too_large"), 2: (0, "invalid_text"), "": (0, "null_key")}
    assert book.records() == people([4])


def test_a_heavy_batch_goes_in_parts(sender, book):
    rows = [{"id": number, "name": "x" * 50_000} for number in range(50)]
    assert tally(sender.send(rows, to=book.destination(), mode="append")) == (50, 0, 0)
    assert book.records() == rows
    assert max(len(request.body) for request in book.requests) < 2_000_000


def test_delete_removes_just_those_rows_even_the_last_below_a_frozen_header(book):
    book.seed([["id", "name"], *([number, "x"] for number in range(5))], grid_rows=0, frozen=1)
    assert writer(book).delete([{"id": number} for number in (0, "1", 3, 99)], "place") == {}
    assert [row["id"] for row in book.records()] == [2, 4]
    writer(book).delete([{"id": 2}, {"id": 4}], "place")
    assert book.cells() == [["id", "name"]]


@pytest.mark.parametrize("action", ["send", "delete"])
def test_a_sort_during_a_write_is_not_passed_over(book, action):
    book.seed([["id", "name"], [1, "a"], [2, "b"]])
    grid = book.tabs["Sheet1"].rows
    book.intercept = lambda request: grid.insert(1, grid.pop(2)) if request.method == "POST" else None
    with pytest.raises(PermanentError, match="version history"):
        getattr(writer(book), action)(people([1]), "place")


@pytest.mark.parametrize(
    ("cells", "change", "words"),
    [
        ([], {"may_write": False}, "lacks the scope"),
        ([], {"cell_limit": 26_000}, "10 million cells"),
        ([["id", "name", "name"]], {}, "'name' twice"),
        ([[1, "a"], [2, "b"]], {}, "no header"),
        ([["name"], ["a"]], {}, "no column 'id'"),
        ([], {"tamper": lambda request, reply: reply.body.get("updates", {}).update(updatedRows=1)}, "1 of 2"),
    ],
)
def test_a_sheet_that_cannot_take_the_rows_fails_the_run(sender, book, cells, change, words):
    book.seed(cells)
    vars(book).update(change)
    receipt = sender.send(people([1, 2]), to=book.destination())
    assert words in receipt["error"]["message"]
    assert (receipt["counts"]["delivered"], receipt["counts"]["failed"]) == (0, 0)


def test_replace_is_refused(sender, book):
    with pytest.raises(rowcall.UsageError, match="mirror"):
        sender.send([], to=book.destination(), mode="replace")
