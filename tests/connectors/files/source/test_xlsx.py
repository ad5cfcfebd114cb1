import io
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from unittest import mock

import openpyxl
import pytest

from rowcall.records.errors import SyncError


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def edited(data, old, new):
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(saved := io.BytesIO(), "w") as target:
        assert old in source.read("xl/worksheets/sheet1.xml")
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return saved.getvalue()


def test_cells_arrive_as_the_spreadsheet_shows_them(folder):
    cells = {
        "007": "007",
        0.1 + 0.7: Decimal("0.8"),
        3.0: 3,
        False: False,
        date(2026, 3, 4): "2026-03-04",
        datetime(2026, 3, 4, 5, 6, 7): "2026-03-04T05:06:07",
        time(9, 30): "09:30:00",
        timedelta(hours=25): "90000 seconds",
        "#DIV/0!": "#DIV/0!",
    }
    result = folder.load(workbook(data=[["v"], *([cell] for cell in cells)]), "t.XLSX")
    assert repr(result.column("v")) == repr(list(cells.values()))


def test_titles_blank_rows_and_empty_ends_are_no_faults_but_a_cell_beyond_the_header_is(folder):
    rows = [["Sales"], [], ["id", " name ", "note"], [1, "a", "x"], [], [2, "b"], [3, "c", None, "stray"], [4]]
    result = folder.load(workbook(data=rows), "t.xlsx", chunk_rows=1, crashing=True)
    assert [list(row.values()) for row in result.rows] == [[1, "a", "x"], [2, "b", None], [4, None, None]]
    assert result.parked == [(7, "length_mismatch", b'[3,"c",null,"stray"]')]
    reread = folder.source("gone").reread
    assert reread(b'[3,"c","stray"]', result.poison[0].reading) == {"id": 3, "name": "c", "note": "stray"}


def test_a_row_with_a_cell_beyond_the_header_is_not_taken_for_the_header(folder):
    rows = [["name", "city"], [], ["Ann", "Rome", "ask"], ["Bo", "Oslo"], ["Cy", "Bern"]]
    result = folder.load(workbook(data=rows), "t.xlsx")
    assert (result.column("name"), [line for line, _, _ in result.parked]) == (["Bo", "Cy"], [3])


def test_text_in_a_typed_column_is_read_as_in_csv(folder):
    rows = [["id", "on"], [1, "03/04/2026"], [2, date(2026, 1, 2)], [3, "13/04/2026"]]
    result = folder.load(workbook(data=rows), "t.xlsx", types={"on": "date"})
    assert result.column("on") == ["2026-04-03", "2026-01-02", "2026-04-13"]


def test_a_formula_gives_its_saved_result_and_fails_without_one(folder):
    data = workbook(data=[["a", "b"], [1, "=A2*2"]])
    with pytest.raises(SyncError, match="no saved result in the cell B2"):
        folder.load(data, "t.xlsx")
    assert folder.load(edited(data, b"</f><v />", b"</f><v>2</v>"), "t.xlsx").rows == [{"a": 1, "b": 2}]


def test_understated_dimensions_do_not_end_the_read_early(folder):
    data = edited(workbook(data=[["a", "b"], [1, 2], [3, 4]]), b'ref="A1:B3"', b'ref="A1:A2"')
    assert folder.load(data, "t.xlsx").column("b") == [2, 4]


def test_one_of_several_sheets_must_be_named_unless_the_others_are_empty(folder):
    both = workbook(one=[["a"], [1]], two=[["a"], [2]])
    for settings in ({}, {"sheet": "three"}):
        with pytest.raises(SyncError, match="`sheet` to one of 'one', 'two'"):
            folder.load(both, "t.xlsx", **settings)
    assert folder.load(both, "t.xlsx", sheet="Two").rows == [{"a": 2}]
    assert folder.load(workbook(one=[], two=[["a"], [2]]), "t.xlsx").rows == [{"a": 2}]


def test_a_cut_workbook_fails(folder):
    with pytest.raises(SyncError, match=r"t\.xlsx is cut short"):
        folder.load(workbook(one=[["a"], [1]])[:-50], "t.xlsx")


def test_a_number_shown_with_leading_zeros_keeps_them(folder):
    book = openpyxl.load_workbook(io.BytesIO(workbook(data=[["zip"], [7], [12345]])))
    for cell in ("A2", "A3"):
        book.active[cell].number_format = "00000"
    book.save(saved := io.BytesIO())
    assert folder.load(saved.getvalue(), "t.xlsx").column("zip") == ["00007", "12345"]


def test_an_escaped_carriage_return_is_restored(folder):
    assert folder.load(workbook(data=[["v"], ["a_x000D_\nb"]]), "t.xlsx").column("v") == ["a\r\nb"]


def test_a_note_beside_a_list_does_not_make_titles_of_the_rows_above_it(folder):
    with pytest.raises(SyncError, match="`skip_rows` to 0"):
        folder.load(workbook(data=[["name"], ["Ada"], ["Bob"], ["Cy", "note"]]), "t.xlsx")


def test_a_workbook_is_opened_once_for_its_header_and_its_rows(folder):
    content = workbook(data=[["id"], *([number] for number in range(500))])
    with mock.patch.object(openpyxl, "load_workbook", wraps=openpyxl.load_workbook) as load:
        assert folder.load(content, "t.xlsx", chunk_rows=70).column("id") == list(range(500))
    assert load.call_count == 1
