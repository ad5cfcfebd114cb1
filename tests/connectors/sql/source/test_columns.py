from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

from hypothesis import example, given, settings
from hypothesis import strategies as st

from rowcall.connectors.shared.driver_values import plain
from rowcall.connectors.sql.source.columns import Column, RowMaker
from rowcall.records.batches import text_of
from rowcall.records.columns import decoded, extended

ZONES = st.sampled_from([None, None, UTC, timezone(timedelta(seconds=-1172))])
TEXTS = st.lists(st.sampled_from([*"\\Nn\t\n\r\0\b\ud800é😀", "\\N", "null"]), max_size=3).map("".join)
KINDS = (
    st.floats(),
    st.floats(-1e9, 1e9),
    st.datetimes(),
    st.datetimes(timezones=ZONES),
    st.integers(),
    st.booleans(),
    st.binary(max_size=2),
    st.decimals(allow_nan=False),
    st.decimals(-10, 10, places=2),
    st.integers() | st.floats(-9, 9),
    st.integers(0, 1) | st.booleans() | TEXTS,
    TEXTS,
)


@settings(derandomize=True, max_examples=600, deadline=None, database=None)
@given(st.one_of(*(st.lists(st.none() | kind, max_size=4) for kind in KINDS)), st.booleans())
@example([-0.0, 1.0], True)
@example([5.0, 0.00001, 0.0000012, 1e15, None], False)
@example([2**63, None], False)
@example([Decimal(5), Decimal("-0.00"), Decimal("NaN")], False)
@example([datetime(1, 1, 1), datetime(2026, 3, 4, microsecond=500)], False)
def test_a_whole_column_is_converted_as_each_of_its_values_would_be(values, is_double):
    column = Column("double precision") if is_double else Column()

    assert repr(column.converted(values)) == repr(decoded(column.as_cells(values))) == repr(list(map(plain, values)))


def test_rows_stay_lines_where_a_column_is_null_for_a_while():
    maker = RowMaker({"id": Column(), "note": Column()}, takes_columns=True)

    rows = extended(maker.rows([(1, "a\tb")]), maker.rows([(2, None)]))

    assert text_of(rows).text == b"1\ta\\tb\n2\t\\N\n"
