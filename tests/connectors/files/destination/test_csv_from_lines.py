"""CSV that is made straight from COPY's text must be that of the rows, byte for byte."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowcall.connectors.files.destination.csv_format import Csv
from rowcall.records.columns import TextRows
from rowcall.records.copy_text import NULL, CopyCells, escaped
from rowcall.records.rows import to_json

PIECES = [*'"\\Nn,;%b\t\n\r\f =+-@1é😀\ufeff\xa0\x85\x1f\u1680\u2003\u3000', "\\N", "plain"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
CELLS = {
    "text": TEXTS,
    "character varying(9)": st.sampled_from(["a", "a,b", 'say "so"', "two\nlines"]),
    "jsonb": (st.dictionaries(TEXTS, TEXTS | st.none(), max_size=2) | TEXTS).map(to_json),
    "numeric": st.sampled_from(["0", "-0", "-0.50", "0.0000001", "1e+20", "NaN", "-Infinity", "12", "-3.10"]),
    "bigint": st.integers().map(str),
    "boolean": st.sampled_from(["t", "f"]),
    "interval": st.sampled_from(["P1D", "-P1D"]),
    "timestamp with time zone": st.sampled_from(
        ["2024-03-22 12:55:14+00", "2024-03-22 12:55:14.5+05:30", "0044-03-15 12:00:00-02 BC", "-infinity"]
    ),
}


@pytest.mark.parametrize("spreadsheet_safe", [True, False])
@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    st.lists(st.tuples(*(st.none() | cells for cells in CELLS.values())), min_size=1, max_size=3),
    st.sampled_from(["text", "json"]),
)
def test_lines_give_the_bytes_that_their_dicts_do(spreadsheet_safe, cells, declared):
    lines = ["\t".join(NULL if it is None else escaped([it])[0] for it in row).encode() for row in cells]
    rows = TextRows.of(lines, {kind: CopyCells.of([], kind) for kind in CELLS})
    types = {kind: kind for kind in CELLS} | {"text": declared}
    csv = Csv([], delimiter=",", spreadsheet_safe=spreadsheet_safe)
    assert csv.encode(rows, types, b"") == csv.encode(list(rows), types, b"")


def test_no_line_is_lost_or_cut_where_a_long_text_is_taken_in_parts():
    notes = ["x" * (number * 997 % 5000) + "," * (number % 2) for number in range(1, 200)]
    rows = TextRows.of([note.encode() for note in notes], {"note": CopyCells.of([], "text")})
    csv = Csv([], delimiter=",", spreadsheet_safe=True)
    assert len(list(rows.in_parts())) > 3
    assert csv.encode(rows, {}, b"") == csv.encode([{"note": note} for note in notes], {}, b"")
