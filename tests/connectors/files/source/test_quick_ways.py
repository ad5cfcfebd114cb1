"""Each quick way gives just what the careful way does."""

import json
from random import Random
from typing import get_args

import pytest

from rowcall.connectors.files.source.csv_records import Dialect, finished, is_blank
from rowcall.connectors.postgres.destination.catalog import ColumnType
from rowcall.connectors.postgres.destination.encoding import Encoder
from rowcall.connectors.postgres.destination.layout import Column, Layout
from rowcall.connectors.shared.tabular import locales
from rowcall.connectors.shared.tabular.columns import Converter, Kind, Typing, plain_rows
from rowcall.connectors.shared.tabular.locales import AmbiguousValue, Hints
from rowcall.records.columns import Columns, decoded, extended
from rowcall.records.errors import PermanentError
from rowcall.records.outcome import Batch

LINE_ENDS = ["\n", "\r\n", "\r"]
NUMBERS = ["0", "7", "-12", "1234", "9" * 18, None, "1.5", "-0.0", "7.0", "1234.567", "1.234", "0.1234567890123456789"]
TYPES = {"number": ["float8", "numeric", "numeric(9,2)"], "date": ["date", "timestamptz"]}
ODD_NUMBERS = ["-0", "007", "9" * 19, "1,5", "1,234", "1234,567", "1.234,5", "1e3", " 1", "", "1\0002", "٣", "-", "1."]


def some_csv(random, delimiter, width, rows, damage):
    def cell():
        if random.random() < 0.5:
            return random.choice(["a", "é", "1", "", "", " ", " b", "\\N", "c\t"])
        parts = ["a", '""', delimiter, delimiter * (width - 1), " ", *LINE_ENDS]
        return '"' + "".join(random.choices(parts, k=random.randrange(5))) + '"'

    text = "".join(delimiter.join(cell() for _ in range(width)) + random.choice(LINE_ENDS) for _ in range(rows))
    while random.random() < damage:
        at = random.randrange(len(text) + 1)
        text = text[:at] + random.choice(['"', '""', "", "\n", "\0", " ", delimiter]) + text[at + random.randrange(2) :]
    return text


def test_regular_rows_are_the_careful_records():
    random, taken = Random(1), 0
    for _ in range(20_000):
        dialect, width = Dialect(random.choice(",;\t§ \\t"), spaced=random.random() < 0.2), random.randint(1, 3)
        lines = some_csv(random, dialect.delimiter, width, random.randint(1, 3), 0.4).encode().splitlines(keepends=True)
        if found := dialect.regular_rows(lines, width):
            all_records = dialect.records(lines, more=True, width=width)
            records = [cells for start, _, cells in all_records if start < found.lines]
            assert not any(cells is None or is_blank(cells) for cells in records), lines
            assert list(map(list, zip(*found.columns(width), strict=True))) == list(map(finished, records)), lines
            assert found.rows == len(records), lines
            taken += 1
    assert taken > 5000


@pytest.mark.parametrize("text", ['a,"x\n,\ny,"\n', 'a,"x\r,\ny,"\n', 'a,"x\r\n,\r\ny,"\r\n'])
def test_rows_between_stray_quotes_are_not_regular(text):
    assert Dialect(",").regular_rows(text.encode().splitlines(keepends=True), 2) is None


def test_files_give_the_same_rows_poison_and_places(folder, monkeypatch):
    def read(chunk_rows, types):
        try:
            result = folder.read("data.csv", chunk_rows=chunk_rows, types=types, delimiter=",", skip_rows=0)
        except PermanentError as error:
            return str(error)
        return result.rows, [(letter.position, letter.description, letter.body) for letter in result.poison]

    random = Random(2)
    for _ in range(150):
        body = some_csv(random, ",", 3, 12, 0.5) + random.choice(["", "", "1,234,1\n", '1,1,"1,234"\n'])
        folder.write("data.csv", "a,b,c\n" + body)
        options = random.choice([1, 3, 7, 5000]), random.choice([{}, {"b": "jsonb"}, {"c": "numeric"}])
        quick = read(*options)
        with monkeypatch.context() as patch:
            patch.setattr(Dialect, "regular_rows", lambda *_: None)
            assert quick == read(*options), body


def some_numbers(random):
    pool = random.choice([NUMBERS[:6], NUMBERS, NUMBERS + ODD_NUMBERS, ["1,5", "2", "1,234", "-0,25", None]])
    return random.choices(pool, k=random.randint(1, 4))


def converted(cells, **typing):
    try:
        return Converter(Typing(**typing), lambda: typing["hints"]).column("n", list(cells))
    except AmbiguousValue as doubt:
        return [str(doubt)]


def test_plain_numbers_are_the_careful_ones(monkeypatch):
    random = Random(3)
    shown = [Hints.NONE, Hints.DECIMAL_POINT, Hints.DECIMAL_COMMA, Hints.COMMA_IN_TEXT]
    for _ in range(5000):
        cells, given = some_numbers(random), random.choice([{}, {}, {"decimal": "."}, {"decimal": ","}])
        hints = random.choice(shown) | random.choice(shown)
        typing = {"kinds": {"n": random.choice(["whole", "number"])}, "hints": hints, **given}
        quick = decoded(converted(cells, **typing))
        with monkeypatch.context() as patch:
            patch.setattr(locales, "plain_numbers", lambda *_, **__: None)
            assert repr(quick) == repr(converted(cells, **typing)), (cells, typing)


def test_typed_cells_stay_whole_lines_only_where_converting_would_change_nothing():
    others = [
        "t",
        "TRUE",
        "False",
        "no",
        "tRue",
        "2026-01-02",
        "2026-01-02 ",
        "2026-1\t",
        "3/14/2026",
        "é",
        "a\\",
        "[1]",
    ]
    random, taken = Random(5), set()
    for _ in range(10_000):
        kind, cell = random.choice(get_args(Kind)), random.choice([*NUMBERS, *ODD_NUMBERS, *others])
        given = random.choice([{}, {"decimal": ","}, {"decimal": "."}, {"thousands": "."}, {"date_format": "%Y-%d-%m"}])
        typing = {"kinds": {"n": kind}, "hints": random.choice([Hints.NONE, Hints.DECIMAL_COMMA]), **given}
        line = "x;" + ("" if cell is None else f'"{cell}"')
        found, types = Dialect(";").regular_rows([line.encode()], 2), {"n": random.choice(TYPES.get(kind, [""]))}
        if found and cell and (rows := plain_rows(Typing(**typing), ["x", "n"], types)(found.text, found.rows)):
            assert repr([rows[0]["n"]]) == repr(decoded(converted([cell], **typing))), (cell, typing)
            taken.add(kind)
    assert taken == {"text", "whole", "number", "date", "boolean", "other"}


def test_numbers_as_text_are_sent_or_refused_as_their_values_are():
    def encoded(rows, column):
        encoder = Encoder(Batch(rows=rows, position=0), required=())
        return encoder.kinds, encoder.encode(Layout(columns={"n": column})), encoder.refusals

    names = [("int4", -1), ("numeric", -1), ("numeric", (10 << 16) + 6), ("float4", -1), ("float8", -1), ("money", -1)]
    targets = [Column(name="n", fixed=ColumnType(f"{name}({modifier})", name, modifier)) for name, modifier in names]
    targets += [Column(name="n", kind=kind) for kind in ("numeric", "text", "jsonb")]
    random, forms = Random(4), set()
    for _ in range(3000):
        halves = [converted(some_numbers(random), kinds={"n": "number"}, hints=Hints.DECIMAL_POINT) for _ in "ab"]
        plain = [{"n": value} for half in halves for value in decoded(half)]
        rows = extended(*(Columns({"n": half}, len(half)) for half in halves))[1:]
        forms.add(getattr(rows.columns["n"], "type", None))
        target = random.choice(targets)
        assert encoded(rows, target) == encoded(plain[1:], target)
    assert forms == {None, "numeric", "bigint"}


def test_json_lines_as_columns_are_the_same_rows_and_poison(folder):
    usual = [json.dumps({"id": number, "tags": [number / 4], "name": "é"}).encode() for number in range(50)]
    odd = [
        b"",
        b"[]",
        b'{"id": 1} {"id": 2}',
        b'{"id":\n1}',
        b'{"new": 1}',
        b"{}",
        b'{"id": 1, "id": 2}',
        b'{"id": [1]}',
    ]
    values = [
        b"null",
        b'["\xff"]',
        b'["\\ud800"]',
        b"[Infinity]",
        b"[1E+9999999999999999999]",
        b"[" * 2000 + b"]" * 2000,
    ]
    for line in [*odd, *(b'{"tags": %s}' % value for value in values)]:
        folder.write("data.jsonl", b"\n".join([*usual, *usual[:20], line, *usual, *usual]))
        quick, careful = (folder.read("data.jsonl", chunk_rows=50, takes_columns=takes) for takes in (True, False))
        assert (quick.rows, quick.poison) == (careful.rows, careful.poison), line
    source = folder.source("data.jsonl")
    assert any(isinstance(chunk.rows, Columns) for chunk in source.read(source.plan(1)[0], 50))
