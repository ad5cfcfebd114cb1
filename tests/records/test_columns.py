"""Rows that are decoded straight into columns must be the rows that plain decoding gives."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowcall.connectors.http.source import RecordsDecoder
from rowcall.connectors.testing import Reply
from rowcall.records.batches import values_of
from rowcall.records.columns import Columns, TextRows, extended
from rowcall.records.copy_text import CopyCells
from rowcall.records.identity import identities
from rowcall.records.rows import parse_json
from support.shop import counts

LESSON = [{"id": 0, "name": 0.5, "extra": {"deep": [1]}}] * 50
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2)
)
NUMBERS = st.integers() | st.floats(allow_nan=False, allow_infinity=False)


def body(rows, **style):
    return json.dumps({"result": {"rows": rows, "more": 1.5}}, **style).encode()


def taught(lesson=LESSON):
    decoder = RecordsDecoder(["result", "rows"], watched=["id"])
    decoder.decode(body(lesson))
    return decoder


@st.composite
def pages(draw):
    """Most fields keep to one type, as an API's do."""
    kinds = [
        st.text(),
        st.text("\\N\t\n\r\0\1 é", max_size=3),
        st.integers(),
        st.booleans(),
        st.none(),
        NUMBERS,
        VALUES,
    ]
    fields = {name: draw(st.sampled_from(kinds)) | st.none() for name in ("id", "name", "extra")}
    page = st.lists(st.fixed_dictionaries({}, optional=fields), min_size=1, max_size=4)
    return draw(page), draw(page)


def exactly(rows):
    return [sorted(map(repr, row.items())) for row in rows]


@pytest.mark.parametrize("sparse", [0, 2], ids=["dense", "sparse"])
def test_columns_are_the_same_rows(sparse, monkeypatch):
    monkeypatch.setattr("rowcall.connectors.shared.json_columns._SPARSE", sparse)
    forms = set()

    @settings(derandomize=True, max_examples=300, deadline=None, database=None)
    @given(pages(), st.sampled_from([None, "\t"]), st.booleans())
    def agree(both, indent, has_seen_them):
        first, second = both
        decoder = taught((first + second) * 25 if has_seen_them else LESSON)
        document, columns, _ = decoder.decode(body(first, indent=indent))
        plain = parse_json(body(first + second))["result"]["rows"]

        assert document == {"result": {"rows": [], "more": 1.5}}
        columns = extended(columns, decoder.decode(body(second))[1])
        forms.add(type(columns))
        for key in ([], ["id"], ["id", "extra"]):
            assert identities(columns, key) == identities(plain, key)
        assert exactly([*columns[1:], columns[-1], *columns]) == exactly([*plain[1:], plain[-1], *plain])

    agree()
    assert forms == {list, Columns, TextRows}


def test_a_new_field_is_never_left_out():
    assert list(taught().decode(body([{"id": 1, "new": 2}]))[1]) == [{"id": 1, "new": 2}]


def test_rows_with_few_of_many_fields_stay_lines():
    rows = [{"id": number, f"field_{number % 30}": [number]} for number in range(60)]
    decoder = taught(rows)

    found = decoder.decode(body(rows[:2]))[1]

    assert (type(found), list(found)) == (TextRows, rows[:2])
    assert list(decoder.decode(body([{"id": 1, "new": 2}]))[1]) == [{"id": 1, "new": 2}]


def test_awkward_values_arrive_or_fail_alike_on_any_page(project, shop):
    extras = [None, {"a": 'tab\t "quote" \\ \n é'}, [], "text", 7, {"a": "\0"}, {"a": "\ud800"}, [1.5, None]]
    awkward = [{"extra": extra} for extra in extras] + [{}, {"name": {"now": "nested"}}, {"name": "\0"}]

    def page(request):
        number = int(request.query.get("cursor", 0))
        rows = [row | {"id": id} for id, row in enumerate(pages[number], 1000 * number)]
        return Reply(
            json.dumps({"data": rows, "next": str(number + 1) if number + 1 < len(pages) else None}, indent=1).encode()
        )

    def delivered(first):
        return [row | {"id": 0} for row in project.rows() if first <= row["id"] < first + 1000]

    shop.intercept = page
    # The last page is alone in its batch, since the one before fills a batch.
    pages = [awkward, LESSON, [{"name": "x" * 4000}] * 1000, awkward]
    project.define(shop.source())
    assert counts(project.run())["failed"] == 6
    assert delivered(0) == delivered(3000)
    assert len(delivered(0)) == len(awkward) - 3


def test_a_value_that_is_nested_too_deeply_is_left_to_the_plain_way():
    assert taught().decode(body([{"extra": "deep"}]).replace(b'"deep"', b"[" * 300 + b"]" * 300)) is None


def test_asking_for_every_column_of_wide_lines_takes_few_passes_over_them(monkeypatch):
    passes, cells = [], TextRows._cells
    monkeypatch.setattr(TextRows, "_cells", lambda *arguments: passes.append(1) or cells(*arguments))
    forms = {f"c{n}": CopyCells.of([], "bigint") for n in range(100)}
    rows = TextRows.of([b"\t".join(b"%d" % n for n in range(100))] * 2, forms)

    assert [values_of(rows, field) for field in forms] == [[n, n] for n in range(100)]
    assert len(passes) < 5


def test_a_match_holds_for_joined_lines_only_if_both_had_it():
    def lines(*cells):
        return TextRows.of(list(cells), {"n": CopyCells.of([], "text")})

    digits, short = {"n": r"\d++"}, {"n": r"[^\t\n]{1,2}+"}
    first = lines(b"12", b"\\N")

    assert first.all_match(digits, short)
    assert not any(lines(cell).all_match(digits, short) for cell in (b"123", b"1x"))
    assert not extended(first, lines(b"x")).all_match(digits)
