"""Lines of COPY's text are shaped as their rows would be."""

from hypothesis import given, settings
from hypothesis import strategies as st

from rowcall.engine.transform.steps import Fields
from rowcall.records.batches import renamed
from rowcall.records.columns import TextRows
from rowcall.records.copy_text import ABSENT, NULL, CopyCells, escaped
from rowcall.records.expressions import Expression

TEXTS = st.text("\\N\t\n\r É", max_size=3).map(lambda text: escaped([text])[0])
CELLS = {
    "id": ("bigint", st.integers(-9, 9).map(str)),
    "name": ("text", TEXTS | st.just(NULL)),
    "doc": ("jsonb", st.sampled_from(["null", NULL, '{"a": "x", "b": 1}', '{"a": "\\\\u0000"}', '{"a": 2}'])),
    "note": ("text", TEXTS | TEXTS | st.just(ABSENT)),
}
EXPRESSIONS = [*CELLS, "lacking", "lower(name)", "sha256(note)", "doc.a", "''", "length(name)"]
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
