import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowcall.connectors.postgres.destination.catalog import ColumnType
from rowcall.connectors.postgres.destination.exactness import all_are_plain, checker

NUMBERS = st.from_regex(r"-?[0-9]{1,17}(\.[0-9]{0,9})?", fullmatch=True)
MOMENTS = st.from_regex(r"2026-03-04([T ]10:15:[0-6]0(\.[0-9]{1,8})?(Z|\+00|\+00:00|-05:30)?)?", fullmatch=True)


@pytest.mark.parametrize(
    ("name", "modifier", "texts"),
    [
        ("int8", -1, NUMBERS),
        ("numeric", (12 << 16) + 2 + 4, NUMBERS),
        ("float4", -1, NUMBERS),
        ("float8", -1, NUMBERS),
        ("varchar", 3 + 4, st.text("a ", max_size=5)),
        ("date", -1, MOMENTS),
        ("timestamp", 3, MOMENTS),
        ("timestamptz", -1, MOMENTS),
    ],
)
def test_the_quick_check_of_a_column_passes_only_what_the_check_of_each_value_would(name, modifier, texts):
    column_type, passed = ColumnType(sql=name, name=name, modifier=modifier), []

    @settings(derandomize=True, max_examples=150, deadline=None, database=None)
    @given(texts)
    def agree(text):
        if all_are_plain(column_type, [text]):
            passed.append(text)
            assert checker(column_type)(text) == text

    agree()
    assert passed
