import csv
import gzip
import io
import random

import pytest

from rowcall.connectors.files.source import planning, text
from rowcall.records.errors import SyncError
from rowcall.records.poison import Unreadable

PEOPLE = [{"id": "007", "name": "NA", "city": "Köln"}, {"id": "2", "name": "Bo", "city": "Oslo"}]
PLAIN = "id,name,city\n007,NA,Köln\n2,Bo,Oslo\n"
ORDINARY = {
    "plain": PLAIN,
    "bom": "\ufeff" + PLAIN,
    "bom before a quote": '\ufeff"id"' + PLAIN[2:],
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "doubled cr": PLAIN.replace("\n", "\r\r\n"),
    "no last line end": PLAIN.rstrip(),
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "pipes": PLAIN.replace(",", "|"),
    "spaces after commas": PLAIN.replace(",", ", "),
    "declared separator": "sep=^\n" + PLAIN.replace(",", "^"),
    "blank rows": "\n;;\n" + PLAIN.replace(",", ";").replace("\n", "\n;;;\n  \n"),
    "title": "People\n" + PLAIN,
    "title and gap": "People, by city\nMade 2026-03-04\n\n" + PLAIN,
    "title with a comma": "People, by city\n" + PLAIN,
    "title above semicolons": "People, by city\n" + PLAIN.replace(",", ";"),
    "padded title": "People,,\n,,\n" + PLAIN,
    "labels above": "Account:,12345\nOwner:,Ann\n" + PLAIN,
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "trailing separator in the header": PLAIN.replace("\n", ",\n", 1),
    "trailing separator in the rows": PLAIN.replace("n\n", "n,\n").replace("o\n", "o,\n"),
    "margin": "".join(f",{line}\n" for line in PLAIN.splitlines()),
    "spaces in the header": PLAIN.replace("id,name,city", " id,name , city "),
    "all quoted": "".join('"' + line.replace(",", '";"') + '"\n' for line in PLAIN.splitlines()),
}


@pytest.mark.parametrize("form", ORDINARY)
def test_ordinary_files_give_the_same_rows(folder, form):
    result = folder.load(ORDINARY[form])
    assert (result.rows, result.poison) == (PEOPLE, [])


@pytest.mark.parametrize("content", ["", "\ufeff", "\n\n", "a,b\n", "a;b", "a\n", "Title\n\na,b\n"])
def test_an_empty_file_or_a_lone_header_has_no_rows(folder, content):
    result = folder.load(content)
    assert (result.rows, result.poison) == ([], [])


@pytest.mark.parametrize("values", [["Ann", "Bo"], ["a b", "c;d", "e", "f"], ["1", "2"], ["10:30", "11:00"]])
def test_a_real_one_column_file_works(folder, values):
    assert folder.load("\n".join(["name", *values])).column("name") == values


@pytest.mark.parametrize(
    ("content", "setting"),
    [
        ("a,b;c\n1,2;3\n4,5;6\n", "delimiter"),
        ("a^b\n1^2\n", "delimiter"),
        ("amount\n1,5\n2,5\n", "delimiter"),
        ("name\nSmith, John\nDoe, Jane\n", "skip_rows"),
        ("tags\na|b|c\nd|e|f\n", "skip_rows"),
        ("a,b\nc,d,e\nf,g,h\n", "skip_rows"),
    ],
)
def test_a_layout_with_two_readings_stops_and_names_the_setting(folder, content, setting):
    with pytest.raises(SyncError, match=f"data.csv.*`{setting}`"):
        folder.load(content)


def test_settings_settle_the_layout(folder):
    assert folder.load("a,b;c\n1,2;3\n", delimiter=";").rows == [{"a,b": "1,2", "c": "3"}]
    assert folder.load("a,b\nc,d,e\nf,g,h\n", skip_rows=1).rows == [{"c": "f", "d": "g", "e": "h"}]
    assert folder.load("amount\n1,5\n", delimiter="tab").rows == [{"amount": "1,5"}]


def test_decimal_commas_do_not_hide_the_semicolons(folder):
    assert folder.load("name;price, net\nx;1,5\ny;2,5\n").column("price, net") == ["1,5", "2,5"]


@pytest.mark.parametrize("cell", ["1", "x"])
@pytest.mark.parametrize("widths", [(3, 2, 4, 3), (2, 3), (4, 3), (1, 3, 3), (4, 4, 3), (2, 2, 3), (2, 4), (4,)])
def test_bad_first_rows_are_parked_and_never_taken_for_a_header(folder, widths, cell):
    lines = [",".join(f"{cell}{place}" for place in range(width)) for width in widths]
    result = folder.load("\r\n".join(["a,b,c", *lines]))
    assert [list(row) for row in result.rows] == [["a", "b", "c"]] * widths.count(3)
    bad = [(at + 2, "length_mismatch", lines[at].encode()) for at, width in enumerate(widths) if width != 3]
    assert result.parked == bad


def test_a_short_row_is_noticed_where_rows_end_in_a_separator(folder):
    result = folder.load("a,b,c,\n1,2,3,\n4,6,\n7,8,9,\n1,2,3,4\n1,2,,\n")
    assert result.column("c") == ["3", "9", None]
    assert [line for line, _, _ in result.parked] == [3, 5]


def test_a_column_without_a_name_is_given_one(folder):
    assert folder.load(",a\n0,x\n1,y\n").rows == [{"column_1": "0", "a": "x"}, {"column_1": "1", "a": "y"}]


def test_an_empty_cell_is_null_and_a_quoted_one_is_empty_text(folder):
    assert folder.load('a,b,c\n,"","x,"",y"\n').rows == [{"a": None, "b": "", "c": 'x,",y'}]


@pytest.mark.parametrize("chunk_rows", [1, 2, 5000])
@pytest.mark.parametrize("later", ["4,d,z", '4,"d",z', '4,d",z'])
def test_a_stray_quote_costs_only_its_own_line(folder, later, chunk_rows):
    result = folder.load(f'id,a,b\n1,5" disk,w\n2,"b,x\n3,c,y\n{later}\n', chunk_rows=chunk_rows)
    assert result.column("id") == ["1", "3", "4"]
    assert result.parked == [(3, "malformed", b'2,"b,x')]


def test_a_bad_row_of_several_lines_is_parked_whole(folder):
    result = folder.load('a,b,c\n1,"two\nlines"\n1,2,3\n4,5\n')
    assert result.parked == [(2, "length_mismatch", b'1,"two\nlines"'), (5, "length_mismatch", b"4,5")]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_are_read_only_when_named(folder, encoding):
    content = (PLAIN + "é,è\n").encode(encoding)
    with pytest.raises(SyncError, match=r"data\.csv.*`encoding`"):
        folder.load(content)
    result = folder.load(content, encoding=encoding, chunk_rows=1, crashing=True)
    assert result.rows == PEOPLE
    assert result.parked == [(4, "length_mismatch", "é,è".encode(encoding.replace("16-le", "16")).lstrip(b"\xff\xfe"))]


@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        pytest.param('a,"b\n1,2\n', "bad_file", "stray quote", id="open quote"),
        pytest.param(",".join(f"c{n}" for n in range(1501)), "limit_exceeded", "1,500 columns", id="wide"),
        pytest.param("a,b\n1," + "x" * 2**24 + "\n", "limit_exceeded", "Line 2", id="long"),
    ],
)
def test_a_file_that_cannot_be_a_table_fails_and_says_why(folder, content, code, words):
    with pytest.raises(SyncError, match=words) as failure:
        folder.load(content)
    assert failure.value.code == code
    assert "data.csv" in failure.value.message


def test_a_corrected_row_is_read_as_its_file_was(folder):
    types = {"on": "date", "sum": "numeric"}
    [letter] = folder.load("on;sum;note\n25/03/2026;1,5;x\n01/01/2026;2\n", types=types).poison
    reread = folder.source("gone.csv").reread
    assert reread(b'03/04/2026;2,000;"a;b"\n', letter.reading) == {"on": "2026-04-03", "sum": 2, "note": "a;b"}
    still_bad = {letter.body: "length_mismatch", b"": "empty_envelope", b'1;"2;3': "malformed", b";1.234;": "malformed"}
    for body, reason in still_bad.items():
        with pytest.raises(Unreadable) as fault:
            reread(body, letter.reading)
        assert fault.value.reason == reason


def random_table(chance, alphabet):
    """The text, the rows in it, and the lines on which its rows of the wrong length start."""
    delimiter, line_end = chance.choice(",;\t|"), chance.choice(["\n", "\r\n", "\r"])
    lines, rows, bad_lines = [delimiter.join(["id", "a", "b"]) + line_end], [], []
    for number in range(chance.randrange(5, 80)):
        cells = [str(number), *("".join(chance.choices(alphabet, k=chance.randint(1, 5))) for _ in range(2))]
        if number > 3 and chance.random() < 0.1:
            bad_lines.append(len("".join(lines).encode().splitlines()) + 1)
            cells = [str(number), "short"]
        else:
            rows.append(dict(zip(["id", "a", "b"], cells, strict=True)))
        csv.writer(written := io.StringIO(), delimiter=delimiter).writerow(cells)
        lines.append(written.getvalue().removesuffix("\r\n") + line_end * chance.choice([1, 1, 1, 2]))
    return "".join(lines), rows, bad_lines


@pytest.mark.parametrize("seed", range(60))
def test_any_table_is_read_exactly_however_it_is_cut_or_interrupted(folder, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(text, "BLOCK_BYTES", chance.choice([5, 17, 64, 4096]))
    monkeypatch.setattr(planning, "MIN_SEGMENT_BYTES", 50)
    one_line = ["x", "é", "😀", " ", ",", ";", "\t", "|", '"', "\u2028", "\x0b"]
    content, rows, bad_lines = random_table(chance, chance.choice([["x", "é"], one_line, [*one_line, "\n", "\r\n"]]))
    name, data = chance.choice([("t.csv", content)] * 3 + [("t.CSV.GZ", gzip.compress(content.encode()))])
    result = folder.load(data, name, lanes=4, chunk_rows=chance.choice([1, 3, 50]), crashing=chance.random() < 0.5)
    assert result.rows == rows
    assert [line for line, _, _ in result.parked] == bad_lines


def test_a_large_file_is_split_only_before_its_first_stray_quote(folder, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    monkeypatch.setattr(planning, "MIN_SEGMENT_BYTES", 50)
    rows = '1,"x, y"\n' * 200
    folder.write("simple.csv", "a,b\n" + rows)
    folder.write("tall.csv", 'a,b\n1,"x\ny"\n' + rows)
    assert len(folder.source("simple.csv").plan(4)) == 4
    assert len(folder.source("simple.csv", keeps_order=True).plan(4)) == 1
    assert len(folder.source("tall.csv").plan(4)) == 4
    folder.write("stray.csv", "a,b\n" + rows[:90] + '1,"x\n' + rows)
    assert len(folder.source("stray.csv").plan(4)) == 1


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_correction_keeps_its_accents_as_text_or_in_the_encoding_of_its_file(folder, encoding):
    [letter] = folder.load("id;name\n1;a\n2\n".encode(encoding), encoding=encoding).poison
    for body in ("2;Jörg".encode(), "2;Jörg".encode(encoding)):
        assert folder.source("gone.csv").reread(body, letter.reading) == {"id": "2", "name": "Jörg"}


def test_a_file_marked_as_utf8_is_not_read_in_another_encoding(folder):
    with pytest.raises(SyncError, match=r"marked as UTF-8.*`encoding`"):
        folder.load("\ufeff" + PLAIN, encoding="cp1252")


def test_gzip_under_a_plain_name_is_not_blamed_on_the_encoding(folder):
    with pytest.raises(SyncError, match=r"gzip.*\.gz"):
        folder.load(gzip.compress(PLAIN.encode()))
