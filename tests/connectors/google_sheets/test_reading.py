from datetime import timedelta
from decimal import Decimal

import pytest

from rowcall.connectors.testing import Reply
from rowcall.records.errors import StartOver, TransientError
from support import unattached
from support.google_sheets import SPREADSHEET, Dated, error
from support.verdicts import assert_failed, assert_whole

HEADER = ["id", "name"]


def lines(numbers):
    return [[number, f"n{number}"] for number in numbers]


def rows(numbers):
    return [dict(zip(HEADER, line, strict=True)) for line in lines(numbers)]


def read(book, types=None, **keys):
    source = unattached.source(book.source(**keys), types=types or {})
    return [row for chunk in source.read(source.plan(1)[0], 100) for row in chunk.rows]


def test_a_repeated_name_is_numbered(book):
    book.seed([["id", "id"], [1, 2]])
    assert read(book) == [{"id": 1, "id_2": 2}]


@pytest.mark.parametrize("page_size", [None, 7])
def test_no_gap_ends_the_sheet(project, book, page_size):
    book.seed([[], HEADER, *lines([1, 2]), *[[]] * 30, *lines([3]), [" "], *lines([4])], grid_rows=0)
    project.define(book.source(page_size=page_size) if page_size else book.source())
    assert_whole(project, project.run(), rows([1, 2, 3, 4]))


@pytest.mark.parametrize("cells", [[], [HEADER]])
def test_a_sheet_without_rows_is_read_as_empty(book, cells):
    book.seed(cells)
    assert read(book) == []


def test_a_short_row_is_padded_and_a_long_one_is_poison(project, book):
    book.seed([HEADER, [1], [2, "n2", "stray"], *lines([3, 4])])
    project.define(book.source())
    receipt = project.run()
    assert project.rows() == [{"id": 1, "name": None}, *rows([3, 4])]
    assert (receipt["poison"], receipt["counts"]["read"]) == ({"length_mismatch": 1}, 4)


def test_a_corrected_row_is_read_as_its_sheet_was(book):
    book.seed([HEADER, [2, "n2", "stray"], *lines([3, 4])])
    source = unattached.source(book.source())
    [letter] = next(source.read(source.plan(1)[0], 100)).poison
    assert letter.position == {"sheet": "Sheet1", "line": 2}
    assert source.reread(b'[2, "n2", null]', letter.reading) == rows([2])[0]


def test_titles_blank_names_and_far_columns(book):
    wide = [f"c{number}" for number in range(30)]
    book.seed([["Quarterly report"], [], ["id", "", *wide], [1, "x", *range(30)], [2, "y", *range(30)]])
    assert read(book)[0] == {"id": 1, "column_2": "x"} | dict(zip(wide, range(30), strict=True))
    assert read(book, skip_rows=2) == read(book)


def test_values_are_exact_and_owe_nothing_to_the_locale(book):
    cases = [
        (0.1 + 0.2, Decimal("0.3")),
        (1234.5, Decimal("1234.5")),
        ("007", "007"),
        (False, False),
        (0, 0),
        ("#N/A", "#N/A"),
        (Dated(46115, "03.04.2026"), "2026-04-03"),
        (Dated(46115, "4/3/2026 0:00:00"), "2026-04-03T00:00:00"),
        (Dated(46115 + 37230 / 86400, "3 avr."), "2026-04-03T10:20:30"),
        (Dated(0.75, "6:00 PM"), "18:00:00"),
        (Dated(1.5, "36.00.00"), "36:00:00"),
    ]
    book.seed([HEADER, *([number, cell] for number, (cell, _) in enumerate(cases))])
    assert [row["name"] for row in read(book)] == [value for _, value in cases]


def test_text_that_a_typed_column_could_read_two_ways_is_not_guessed(book):
    book.seed([HEADER, [1, "23/04/2026"], [2, "03/04/2026"]])
    assert read(book, types={"name": "date"}) == [{"id": 1, "name": "2026-04-23"}]


def test_a_sheet_is_chosen_by_its_title_or_its_url(book):
    book.seed([HEADER, *lines([1])], "Bob's TAB1")
    assert read(book, sheet="Bob's TAB1") == rows([1])
    assert read(book, spreadsheet=f"https://docs.google.com/spreadsheets/d/{SPREADSHEET}/edit#gid=77") == rows([1])


MOVES = {
    "delete": lambda grid: (grid.pop(1), grid.append([])),
    "delete_and_shrink": lambda grid: grid.pop(1),
    "insert": lambda grid: grid.insert(15, [99, "n99"]),
    "sort": lambda grid: grid.insert(1, grid.pop()),
}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
@pytest.mark.parametrize("at", [3, 4, 6])
def test_rows_that_move_between_requests_all_arrive_once(project, book, move, at):
    book.seed([HEADER, *lines(range(20))], grid_rows=0)
    book.tamper = lambda request, reply: request.number == at and move(book.tabs["Sheet1"].rows)
    project.define(book.source(page_size=8))
    receipt = project.run()
    assert_whole(project, receipt, sorted(book.records(), key=lambda row: row["id"]))


def test_rows_that_keep_moving_fail_the_run(project, book):
    book.seed([HEADER, *lines(range(20))], grid_rows=0)
    book.tamper = lambda request, reply: MOVES["sort"](book.tabs["Sheet1"].rows) and None
    project.define(book.source(page_size=8))
    assert_failed(project, project.run_to_failure(), "source_shifted")


@pytest.mark.parametrize("keys", [{}, {"page_size": 4}])
def test_a_read_goes_on_from_any_checkpoint_unless_the_sheet_has_changed(book, keys):
    book.seed([HEADER, *lines(range(10))], grid_rows=12)
    source = unattached.source(book.source(**keys))
    chunks = list(source.read(source.plan(1)[0], 3))
    for done, chunk in enumerate(chunks[:-1], 1):
        assert [row for rest in source.read(chunk.checkpoint, 3) for row in rest.rows] == rows(range(3 * done, 10))
    MOVES["delete"](book.tabs["Sheet1"].rows)
    with pytest.raises(StartOver):
        list(source.read(chunks[1].checkpoint, 3))


def test_a_spent_quota_is_waited_out(project, book):
    book.seed([HEADER, *lines([1, 2])])
    spent = error(429, "RESOURCE_EXHAUSTED", "Quota exceeded.")
    book.intercept = lambda request: spent if request.number in (2, 5) else None
    project.define(book.source())
    assert_whole(project, project.run(), rows([1, 2]))
    book.intercept = lambda request: spent
    with pytest.raises(TransientError) as refusal:
        read(book)
    assert refusal.value.retry_after == timedelta(seconds=15)


@pytest.mark.parametrize(
    ("keys", "reply", "words"),
    [
        ({"auth": {"type": "bearer", "token": "wrong-sesame"}}, None, "Check `auth`"),
        ({"spreadsheet": "other"}, None, "no such spreadsheet"),
        ({"sheet": "Shet"}, None, "no sheet named 'Shet'"),
        ({}, None, "several sheets"),
        ({"sheet": "Twice"}, Reply({}), "another shape"),
        ({"sheet": "Twice"}, error(403, "PERMISSION_DENIED", "sesame"), "Share it"),
        ({"sheet": "Twice"}, error(403, "PERMISSION_DENIED", "", "SERVICE_DISABLED"), "not enabled"),
        ({"sheet": "Twice"}, error(403, "PERMISSION_DENIED", "", "ACCESS_TOKEN_SCOPE_INSUFFICIENT"), ".readonly"),
    ],
)
def test_a_refusal_names_its_cause_and_no_secret(project, book, keys, reply, words):
    book.seed([["id", "id"], [1, 2]], "Twice")
    book.intercept = lambda request: reply if "/values/" in request.path else None
    project.define(book.source(**keys))
    message = project.run_to_failure()["error"]["message"]
    assert words in message
    assert "sesame" not in message and "The file" not in message
