import io
import struct
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from unittest import mock

import openpyxl
import pytest

from rowcall.connectors.files.source import calamine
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


def merged(rows, *ranges):
    book = openpyxl.load_workbook(io.BytesIO(workbook(data=rows)))
    for cells in ranges:
        book.active.merge_cells(cells)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def test_a_merged_cell_fills_the_rows_that_it_spans_but_not_the_columns(folder):
    rows = [["Sales"], ["region", "id", "q1", "q2"], ["north", 1, 5, 6], [None, 2, 7], [None, 3, 8, 9]]
    result = folder.load(merged(rows, "A1:D1", "A3:A4", "C4:D4"), "t.xlsx", chunk_rows=1, crashing=True)
    assert [list(row.values()) for row in result.rows] == [["north", 1, 5, 6], ["north", 2, 7, None], [None, 3, 8, 9]]


def test_a_range_picks_cells_and_a_header_names_them(folder):
    data = merged([["Notes"], ["x", "a", "b", "=1"], ["x", "n", 1, "y"], ["x", None, 2], ["x", "sum", 3]], "B3:B4")
    assert folder.load(data, "t.xlsx", range="B2:C4").rows == [{"a": "n", "b": 1}, {"a": "n", "b": 2}]
    assert folder.load(data, "t.xlsx", range="C3:C", header=("n",)).column("n") == [1, 2, 3]


@pytest.mark.parametrize(
    "notes",
    [
        [["Report"], ["Made by", "Ann"], ["Region", "north", "final"]],
        [["Report"], ["Made", 2026], ["Checked", "by", 3]],
        [["Staff"], ["Internal", None, None, "draft"], ["Ask", "Ann", None, "first"]],
    ],
)
@pytest.mark.parametrize("row", [[1, "Ada", "Rome", 3], ["a", "b", "c", "d"], ["a", "b", None, None]])
def test_a_note_that_grows_toward_the_header_is_not_taken_for_it(folder, notes, row):
    data = workbook(data=[*notes, ["id", "name", "city", "total"], row, row])
    try:
        assert folder.load(data, "t.xlsx").column("id") == [row[0]] * 2
    except SyncError as doubt:
        assert "`skip_rows`" in doubt.message
    assert folder.load(data, "t.xlsx", skip_rows=3).column("id") == [row[0]] * 2


def test_a_cell_whose_style_is_missing_is_read(folder):
    assert folder.load(edited(workbook(data=[["a"], [7]]), b'r="A2"', b'r="A2" s="99"'), "t.xlsx").rows == [{"a": 7}]


def ods(*rows):
    spaces = "".join(
        f' xmlns:{it}="urn:oasis:names:tc:opendocument:xmlns:{it}:1.0"' for it in ("office", "table", "text")
    )
    table = f'<table:table table:name="data">{"".join(rows)}</table:table>'
    body = f"<office:body><office:spreadsheet>{table}</office:spreadsheet></office:body>"
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f"<office:document-content{spaces}>{body}</office:document-content>")
    return saved.getvalue()


def ods_row(*cells, times=1):
    return f'<table:table-row table:number-rows-repeated="{times}">{"".join(cells)}</table:table-row>'


def ods_cell(value, kind="string", more=""):
    attribute = "value" if kind == "float" else f"{kind}-value"
    return f'<table:table-cell office:value-type="{kind}" office:{attribute}="{value}" {more}/>'


def test_an_ods_sheet_is_read_as_an_xlsx_one_is(folder):
    gap, north = "<table:table-cell/>", ods_cell("north", more='table:number-rows-spanned="2"')
    data = ods(
        ods_row(gap, times=2),
        ods_row(gap, *map(ods_cell, ("region", "total", "on"))),
        ods_row(gap, north, ods_cell(0.1 + 0.7, "float"), ods_cell("2026-03-04", "date")),
        ods_row(gap, "<table:covered-table-cell/>", ods_cell(3, "float")),
    )
    rows = [
        {"region": "north", "total": Decimal("0.8"), "on": "2026-03-04"},
        {"region": "north", "total": 3, "on": None},
    ]
    assert folder.load(data, "t.ods").rows == rows
    assert folder.load(data, "t.ods", range="C3:C4").rows == [{"total": Decimal("0.8")}]
    with pytest.raises(SyncError, match="damaged"):
        folder.load(data[:-50], "t.ods")


def test_a_small_file_that_expands_past_the_memory_limit_fails(folder, monkeypatch):
    monkeypatch.setattr(calamine, "MAX_MEMORY_BYTES", 150 * 2**20)
    row = ods_row(ods_cell(1, "float", 'table:number-columns-repeated="100"'), times=500_000)
    with pytest.raises(SyncError) as failure:
        folder.load(ods(row), "t.ods")
    assert failure.value.code == "limit_exceeded"


def xls(*numbers):
    """A workbook of one column of numbers: BIFF8 records, in a compound file of 512-byte sectors."""

    def record(kind, body=b""):
        return struct.pack("<HH", kind, len(body)) + body

    def start(kind):
        return record(0x809, struct.pack("<HH12x", 0x600, kind))

    def entry(name, kind, child, first, size):
        encoded = f"{name}\0".encode("utf-16-le")
        return struct.pack("<64sHBBiii36xiQ", encoded, len(encoded), kind, 1, -1, -1, child, first, size)

    cells = b"".join(record(0x203, struct.pack("<HHHd", row, 0, 0, value)) for row, value in enumerate(numbers))
    book = start(0x5) + record(0x85, struct.pack("<IBBBB1s", 37, 0, 0, 1, 0, b"s")) + record(0xA)
    stream = (book + start(0x10) + cells + record(0xA)).ljust(4096, b"\0")
    head = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack(
        "<16x5H10x8i", 62, 3, 0xFFFE, 9, 6, 1, 1, 0, 4096, -2, 0, -2, 0
    )
    chains = struct.pack("<10i", -3, -2, *range(3, 10), -2)
    directory = entry("Root Entry", 5, 1, -2, 0) + entry("Workbook", 2, -1, 2, 4096)
    return (head + bytes(4)).ljust(512, b"\xff") + chains.ljust(512, b"\xff") + directory.ljust(512, b"\0") + stream


def test_an_xls_sheet_is_read(folder):
    assert folder.load(xls(1, 2.5), "t.xls", header=("n",)).column("n") == [1, Decimal("2.5")]
