"""Whatever is written reads back equal, with readers that share no code with the writer."""

import json
import tempfile
from decimal import Decimal
from unittest import mock

import pyarrow.parquet as pq
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from .direct import Target

TEXTS = st.text(st.characters(codec="utf-8") | st.sampled_from("\",;\t\r\n\0\ufeff\\=-' "), max_size=6)
DECIMALS = st.builds(lambda n, places: Decimal(f"{n}e{-places}"), st.integers(-(10**45), 10**45), st.integers(-3, 40))
NUMBERS = st.integers() | DECIMALS
SCALARS = st.none() | st.booleans() | NUMBERS | TEXTS
ANYTHING = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(TEXTS, SCALARS, max_size=2)
FIELDS = {"text": TEXTS, "": st.booleans(), 'a,"b"\n': st.integers(), "number": NUMBERS, "any": ANYTHING}
ROWS = st.fixed_dictionaries({"id": st.integers(0, 9)}, optional={n: st.none() | kind for n, kind in FIELDS.items()})
SHUFFLED = ROWS.flatmap(lambda row: st.permutations(list(row.items())).map(dict))
RUNS = st.lists(st.lists(st.lists(SHUFFLED, max_size=3), max_size=3), min_size=1, max_size=2)


def parsed(text):
    return json.loads(text, parse_float=Decimal)


def is_same(cell, value, *, is_json):
    if isinstance(cell, str) and (is_json or not isinstance(value, str)):
        cell = parsed(cell)
    return cell == value and isinstance(cell, bool) == isinstance(value, bool)


@pytest.mark.parametrize("extension", ["csv", "jsonl.gz", "parquet"])
@seed(4)
@settings(max_examples=60, deadline=None, database=None)
@given(runs=RUNS)
def test_what_is_written_reads_back_equal(extension, runs):
    with tempfile.TemporaryDirectory() as folder, mock.patch("os.fsync"):  # Only for speed.
        target, sent = Target(folder, f"out.{extension}", spreadsheet_safe=False), []
        for batches in runs:
            refused = {id(refusal.row) for refusal in target.run(*batches)}
            assert not refused or (extension == "parquet" and sent), "only an old column's type may refuse these"
            sent += [row for batch in batches for row in batch if id(row) not in refused]
        found = target.rows()
        if extension == "jsonl.gz":
            assert found == sent
            return
        schema = pq.read_schema(target.path) if extension == "parquet" else []
        json_columns = {field.name for field in schema if field.metadata == {b"rowcall.type": b"jsonb"}}
    names = list(dict.fromkeys(name for row in sent for name in row))
    for got, row in zip(found, sent, strict=True):
        assert list(got) == names
        for name, cell in got.items():
            if row.get(name) is None:
                assert cell == ("" if extension == "csv" else None)
            else:
                assert is_same(cell, row[name], is_json=name in json_columns)
