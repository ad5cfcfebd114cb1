import json
import random
from decimal import Decimal

import pytest

from rowcall.connectors.files.source import planning, text
from rowcall.records.columns import Columns
from rowcall.records.errors import SyncError


def random_value(chance, depth=0):
    makers = [
        lambda: chance.choice([None, True, -1, 10**30]),
        lambda: "".join(chance.choices('a"\\é😀\n]},', k=chance.randrange(30))),
        lambda: [random_value(chance, depth + 1) for _ in range(chance.randrange(3))],
        lambda: {f"k{n}": random_value(chance, depth + 1) for n in range(chance.randrange(3))},
    ]
    return chance.choice(makers[: 4 if depth < 3 else 2])()


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
def test_any_values_are_read_exactly_however_the_file_is_cut_or_interrupted(folder, monkeypatch, name, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(text, "BLOCK_BYTES", chance.choice([5, 17, 4096]))
    monkeypatch.setattr(planning, "MIN_SEGMENT_BYTES", 50)
    values = [{"v": random_value(chance)} if chance.random() < 0.8 else 10**number for number in range(40)]
    lines = [json.dumps(value, ensure_ascii=chance.random() < 0.5) for value in values]
    end = chance.choice(["\n", "\r\n", "\r"])
    content = chance.choice(["", "\ufeff"]) + (f"[{f',{end}'.join(lines)}]" if name == "t.json" else end.join(lines))
    result = folder.load(content, name, lanes=3, chunk_rows=chance.choice([1, 7]), crashing=chance.random() < 0.5)
    assert result.rows == [value for value in values if isinstance(value, dict)]
    assert result.parked == [(at, "malformed", line.encode()) for at, line in enumerate(lines, 1) if line.isdigit()]


@pytest.mark.parametrize(
    ("content", "rows"),
    [("", []), (" [\n] ", []), ('{\n "a": 0.10\n}\n', [{"a": Decimal("0.10")}]), ('{"a":1}\n{}', [{"a": 1}, {}])],
)
def test_a_json_file_may_be_empty_or_hold_objects_with_no_array(folder, content, rows):
    assert folder.load(content, "t.json").rows == rows


def test_a_json_array_cut_anywhere_fails(folder):
    whole = '[{"a": "x\\u00e9", "b": [1.5, true]}, {"a": null} ]'
    for length in range(1, len(whole)):
        with pytest.raises(SyncError, match=r"t\.json is cut short") as failure:
            folder.load(whole[:length], "t.json")
        assert failure.value.code == "bad_file"


@pytest.mark.parametrize("content", ["[{},\n]", "[{}\n{}]", "[{}]\n[{}]", '[{},\n{"a" 1}' + ", {}" * 20 + "]"])
def test_broken_json_fails_with_its_line(folder, content):
    with pytest.raises(SyncError, match=r"t\.json .* at line 2"):
        folder.load(content, "t.json")


def test_equal_bad_items_on_one_line_have_different_positions(folder):
    assert [letter.position["item"] for letter in folder.load("[1,{},1]", "t.json").poison] == [1, 3]


def test_a_line_that_is_not_utf8_is_parked_with_advice_and_blank_lines_are_no_rows(folder):
    result = folder.load(b'{"a":1}\n \n{"a":"\xe9"}\r\n', "t.ndjson")
    assert (result.rows, result.parked) == ([{"a": 1}], [(3, "malformed", b'{"a":"\xe9"}')])
    assert "`encoding`" in result.poison[0].description


@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
def test_utf16_is_read_only_when_named(folder, name):
    content = '{"a":"é"}\n'.encode("utf-16")
    with pytest.raises(SyncError, match="`encoding`"):
        folder.load(content, name)
    assert folder.load(content, name, encoding="utf-16").rows == [{"a": "é"}]


def test_a_corrected_envelope_is_read_as_an_envelope(folder):
    [letter] = folder.load("{}", "t.jsonl", format="envelopes").poison
    corrected = b'{"format": "JSONCompactEachRow", "columns": ["a"], "row": [1]}'
    assert folder.source("gone").reread(corrected, letter.reading) == {"a": 1}


@pytest.mark.parametrize(
    "odd",
    [
        "[]",
        "{}",
        '{"new": 1}',
        '{"id": 1, "id": 2}',
        '{"name": "a\tb"}',
        '{"name": "\\ud800"}',
        '{"tags": [Infinity]}',
        '{"tags": [1E+9999999999999999999]}',
        '{"tags":\r\n[\t"a\\n",\r\n{"b": null}]}',
        '{"tags": %s}' % ("[" * 600 + "]" * 600),
    ],
    ids=lambda odd: odd[:30],
)
def test_an_array_as_columns_is_the_same_rows_and_poison(folder, odd):
    usual = [json.dumps({"id": number, "tags": [number / 4], "name": "é"}, indent=1) for number in range(50)]
    folder.write("t.json", "[" + ",\r\n".join([*usual, *usual[:20], odd, *usual, *usual]) + "]")
    quick, careful = (folder.read("t.json", chunk_rows=50, takes_columns=takes) for takes in (True, False))
    assert (quick.rows, quick.poison) == (careful.rows, careful.poison)
    assert len(quick.rows) + len(quick.poison) == 171
    source = folder.source("t.json")
    assert any(isinstance(chunk.rows, Columns) for chunk in source.read(source.plan(1)[0], 50))


WRAPPED = '{"type": "x", "meta": {"items": 1}, "data": {"n": [1], "items": [{"a": 1}, {"a": 2}], "z": {}}, "end": 1}'


def test_records_leads_to_the_list_inside_a_document(folder):
    assert folder.load(WRAPPED, "t.json", records="data.items", chunk_rows=1, crashing=True).column("a") == [1, 2]
    whole = folder.load(WRAPPED, "t.json")
    assert (len(whole.rows), "`records` to `data.items`" in whole.notices["records"]) == (1, True)
    for length in range(1, len(WRAPPED)):
        with pytest.raises(SyncError) as failure:
            folder.load(WRAPPED[:length], "t.json", records="data.items")
        assert failure.value.code == "bad_file"


@pytest.mark.parametrize(
    ("records", "words"),
    [
        ("items", "in its place `type`, `meta`, `data`, `end`"),
        ("meta.items", "other than a list"),
        ("type.a", "no object"),
    ],
)
def test_records_that_leads_to_no_list_says_what_is_there(folder, records, words):
    with pytest.raises(SyncError, match=words):
        folder.load(WRAPPED, "t.json", records=records)


@pytest.mark.parametrize("chunk_rows", [1, 50])
def test_typed_text_is_read_as_in_csv_and_plain_text_is_left_alone(folder, chunk_rows):
    plain, types = {"on": "2026-01-02", "total": "12", "note": "1,5"}, {"on": "date", "total": "numeric"}
    rows = [*[plain] * 50, {"on": "03.04.2026"}, *[plain] * 50, {"on": "25.03.2026", "total": "1.234,5"}, 7]
    result = folder.load(json.dumps(rows), "t.json", types=types, chunk_rows=chunk_rows)
    rows[50], rows[101] = {"on": "2026-04-03"}, {"on": "2026-03-25", "total": Decimal("1234.5")}
    assert result.rows == rows[:-1]
    assert folder.source("gone").reread(b'{"on": "01.02.2026"}', result.poison[0].reading) == {"on": "2026-02-01"}
    with pytest.raises(SyncError, match="`date_format`"):
        folder.load('{"on": "03/04/2026"}', "t.jsonl", types=types)
