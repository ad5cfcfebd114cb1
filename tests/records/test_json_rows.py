"""JSON that is made straight from COPY's text must be that of the rows, byte for byte."""

from hypothesis import given, settings
from hypothesis import strategies as st

from rowcall.records.columns import TextRows
from rowcall.records.copy_text import NULL, CopyCells, escaped
from rowcall.records.json_rows import JsonRows, with_json
from rowcall.records.rows import encoder, to_json

TEXTS = st.lists(st.sampled_from([*'"\\Nv:%b,}\t\n\ré😀\x7f', "\\N", '"\\N"', "%b"]), max_size=5).map("".join)
CELLS = {
    "text": TEXTS,
    "jsonb": st.dictionaries(TEXTS, TEXTS | st.none(), max_size=2).map(to_json),
    "numeric": st.sampled_from(["0", "-0", "0.0", "-0.50", "0.0000001", "0.000001", "1e+20", "NaN", "12", "-3.10"]),
    "boolean": st.sampled_from(["t", "f"]),
    "timestamp with time zone": st.sampled_from(
        ["2024-03-22 12:55:14+00", "2024-03-22 12:55:14.5+05:30", "0044-03-15 12:00:00-02 BC", "-infinity"]
    ),
}


def test_lines_give_the_bytes_that_their_dicts_do():
    forms_met = set()

    @settings(derandomize=True, max_examples=200, deadline=None, database=None)
    @given(
        st.lists(TEXTS, min_size=len(CELLS), max_size=len(CELLS), unique=True),
        st.lists(st.tuples(*(st.none() | cells for cells in CELLS.values())), min_size=1, max_size=3),
    )
    def agree(names, cells):
        lines = ["\t".join(NULL if it is None else escaped([it])[0] for it in row).encode() for row in cells]
        rows = TextRows.of(lines, {name: CopyCells.of([], kind) for name, kind in zip(names, CELLS, strict=True)})
        made = with_json(rows)
        forms_met.add(type(made))
        assert list(made[1:]) == list(rows)[1:]
        assert not isinstance(made, JsonRows) or made.array == encoder.encode(list(rows))

    agree()
    assert JsonRows in forms_met


def test_a_rare_control_character_leaves_the_rows_as_dicts():
    for cell, value in ((b"a\x01", "a\x01"), (b"a\\v", "a\v")):
        assert with_json(TextRows.of([cell], {"note": CopyCells.of([], "text")})) == [{"note": value}]
