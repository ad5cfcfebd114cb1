"""Lines of COPY's text are shaped as their rows would be."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowcall.config.sync import Shaping
from rowcall.engine.transform.naming import Names, Naming
from rowcall.engine.transform.steps import Fields
from rowcall.records.batches import renamed
from rowcall.records.columns import TextRows
from rowcall.records.copy_text import ABSENT, NULL, CopyCells, escaped
from rowcall.records.expressions import Expression
from rowcall.records.rows import to_json

TEXTS = st.text("\\N\t\n\r É", max_size=3).map(lambda text: escaped([text])[0])
CELLS = {
    "id": ("bigint", st.integers(-9, 9).map(str)),
    "name": ("text", TEXTS | st.just(NULL)),
    "doc": ("jsonb", st.sampled_from(["null", NULL, '{"a": "x", "b": 1}', '{"a": "\\\\u0000"}', '{"a": 2}'])),
    "note": ("text", TEXTS | TEXTS | st.just(ABSENT)),
}
EXPRESSIONS = [*CELLS, "lacking", "lower(name)", "sha256(note)", "doc.a", "''", "length(name)", "id > `0`", "`1.50`"]
LOWER = {name.upper(): name for name in (*CELLS, "new", "other")}


def test_columns_drop_add_and_names_give_the_same_rows():
    stayed_lines = set()

    @settings(derandomize=True, max_examples=400, deadline=None, database=None)
    @given(
        st.lists(st.tuples(*(cells for _, cells in CELLS.values())), min_size=1, max_size=3),
        st.sampled_from([1, 1, 1, 5000]),
        st.sampled_from(["columns", "add"]),
        st.dictionaries(st.sampled_from(["name", "new", "other"]), st.sampled_from(EXPRESSIONS), max_size=3),
        st.lists(st.sampled_from([*CELLS, "doc.b"]), unique=True),
    )
    def agree(cells, copies, setting, made, drop):
        forms = {field: CopyCells.of([], kind) for field, (kind, _) in CELLS.items()}
        rows = TextRows.of(["\t".join(row).encode() for row in cells] * copies, forms)
        expressions = {name: Expression(text) for name, text in made.items()}
        step = Fields(setting, expressions, drop if setting == "add" else [], is_last=True)

        shaped = step.apply(rows)
        if isinstance(shaped, TextRows):
            stayed_lines.add((setting, bool(made)))
            shaped = renamed(renamed(shaped, {it: it.upper() for it in shaped.fields}), LOWER)

        expected = step.apply(list(rows[: len(cells)]))
        assert len(shaped) == len(rows)
        assert [dict(row) for row in shaped[-len(cells) :]] == expected

    agree()
    assert stayed_lines == {("columns", True), ("add", True), ("add", False)}


def test_flatten_gives_the_same_rows():
    stayed_lines = []
    leaves = st.sampled_from([None, 1, 2**63, Decimal("1.50"), Decimal("1E+3"), "a\\\t", "\0", True, [], {}, {"c": 1}])
    documents = st.dictionaries(st.sampled_from("ab"), leaves) | st.lists(leaves, max_size=1) | leaves
    row = st.tuples(CELLS["note"][1], st.just(NULL) | documents.map(lambda value: escaped([to_json(value)])[0]))

    def exactly(rows):
        return [sorted(map(repr, row.items())) for row in rows]

    def flattened(batches, depth):
        names = Names("", Shaping(key=(), flatten=depth), None)
        names.known = {}
        return [Naming(names, depth).apply(rows) for rows in batches]

    @settings(derandomize=True, max_examples=500, deadline=None, database=None)
    @given(st.lists(st.lists(row, min_size=1, max_size=3), max_size=2), st.integers(1, 2))
    def agree(batches, depth):
        forms = {"note": CopyCells.of([], "text"), "doc": CopyCells.of([], "jsonb")}
        lines = [TextRows.of(["\t".join(row).encode() for row in rows], forms) for rows in batches]

        for shaped, expected in zip(flattened(lines, depth), flattened(map(list, lines), depth), strict=True):
            stayed_lines.append(isinstance(shaped, TextRows))
            assert exactly(shaped) == exactly(expected)

    agree()
    assert stayed_lines.count(True) > 50


@pytest.mark.parametrize("space", " \t\n\r")
def test_flatten_finds_an_object_that_begins_with_space_among_lists(space):
    names = Names("", Shaping(key=(), flatten=1), None)
    names.known = {}
    lines = [cell.encode() for cell in escaped(["[]", space + '{"a": 1}'])]

    shaped = Naming(names, 1).apply(TextRows.of(lines, {"doc": CopyCells.of([], "json")}))

    assert list(shaped) == [{"doc": []}, {"doc__a": 1}]
