"""CSV files with no header, other quotes, words for null or repeated headings."""

import csv
import io
import random

import pytest

from rowcall.records.errors import SyncError


def cells(result):
    assert not result.poison
    return [list(row.values()) for row in result.rows]


def test_quotes_can_be_plain_text(folder):
    result = folder.load('id\tnote\n1\t"Open\n2\tsize 12"\n3\t""\n', "t.tsv", quote="none")
    assert result.column("note") == ['"Open', 'size 12"', '""']


@pytest.mark.parametrize("separator", ",;\t")
def test_a_file_with_no_header_takes_the_names_given(folder, separator):
    content = "Ada,Rome\n\nBob,Oslo\nCy,Bern\n".replace(",", separator)
    result = folder.load(content, header=("name", "city"), chunk_rows=1, crashing=True)
    assert (result.column("name"), result.column("city")) == (["Ada", "Bob", "Cy"], ["Rome", "Oslo", "Bern"])
    assert folder.load(content, header=("name", "city"), skip_rows=1).column("name") == ["Bob", "Cy"]


@pytest.mark.parametrize(("content", "words"), [("a,b\n1,2\n", "starts with the names"), ("1,2,3\n", "no rows of 2")])
def test_names_that_do_not_fit_the_file_fail(folder, content, words):
    with pytest.raises(SyncError, match=words):
        folder.load(content, header=("a", "b"))


def test_an_escape_acts_only_before_what_needs_one(folder):
    content = 'id,note\n1,"say \\"hi\\""\n2,a\\,b\n3,C:\\new\n4,"x\\\\"\n5,two\\\nlines\n\\N,""\n'
    assert "`escape`" in folder.load(content).poison[0].description
    result = folder.load(content, escape="\\", types={"id": "int"}, chunk_rows=1, crashing=True)
    assert cells(result) == [[1, 'say "hi"'], [2, "a,b"], [3, "C:\\new"], [4, "x\\"], [5, "two\nlines"], [None, ""]]


@pytest.mark.parametrize(("quote", "escape"), [("'", None), ('"', "\\"), ("'", "\\")])
def test_any_text_comes_back_in_each_dialect(folder, monkeypatch, quote, escape):
    monkeypatch.setattr("rowcall.connectors.files.source.planning.MIN_SEGMENT_BYTES", 50)
    chance, text = random.Random(1), io.StringIO()
    rows = [[str(number), "".join(chance.choices("ab,'\"\\", k=chance.randrange(6)))] for number in range(300)]
    dialect = {"quotechar": quote, "escapechar": escape, "doublequote": not escape, "quoting": csv.QUOTE_ALL}
    csv.writer(text, **dialect).writerows([["id", "note"], *rows])
    assert cells(folder.load(text.getvalue(), quote=quote, escape=escape or "none", lanes=3, chunk_rows=7)) == rows


def test_unquoted_words_are_null_only_where_the_type_holds_no_words(folder):
    types = {"n": "int", "on": "date", "at": "time", "ok": "boolean", "kind": "some_enum"}
    assert cells(folder.load("n,on,at,ok,kind,t\n\\N,NULL,NA,N/A,NA,NA\n", types=types)) == [[None] * 4 + ["NA"] * 2]
    assert cells(folder.load("at,t\nNA,x\n", types=types)) == [[None, "x"]]
    assert cells(folder.load('n,t\n"NA","NA"\nNA,NA\n', types=types)) == [["NA", "NA"], [None, "NA"]]
    assert cells(folder.load("n,t\nNA,NA\n", types=types, null_values=())) == [["NA", "NA"]]


def test_chosen_words_are_null_in_every_column(folder):
    result = folder.load('n,t\n-999,-\n1,"-"\nNA,x\n', types={"n": "int"}, null_values=("-999", "-"))
    assert cells(result) == [[None, None], [1, "-"], ["NA", "x"]]
    assert cells(folder.load("n,t\n-999,x\n", types={"n": "int"}, null_values=("-999",))) == [[None, "x"]]


def test_a_repeated_heading_is_numbered(folder):
    assert " ".join(folder.load("a,b, b,b_3,b\n1,2,3,4,5\n").rows[0]) == "a b b_2 b_3 b_4"


def test_a_corrected_row_is_read_with_its_files_settings_and_folders(folder):
    settings = {"quote": "'", "header": ("n", "t"), "types": {"n": "int"}}
    [letter] = folder.load("1,a\n2\n3,c\n", "region=eu/t.csv", **settings).poison
    assert folder.source("gone").reread(b"NA,'a,b'", letter.reading) == {"n": None, "t": "a,b", "region": "eu"}
