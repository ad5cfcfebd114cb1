from datetime import UTC, datetime, timedelta, timezone

from hypothesis import example, given, settings
from hypothesis import strategies as st

from rowcall.connectors.shared.driver_values import plain
from rowcall.connectors.sql.source.dialect import Column
from rowcall.records.columns import decoded

ZONES = st.sampled_from([None, None, UTC, timezone(timedelta(seconds=-1172))])
KINDS = (st.floats(), st.floats(-1e9, 1e9), st.datetimes(), st.datetimes(timezones=ZONES))


@settings(derandomize=True, deadline=None, database=None)
@given(st.one_of(*(st.lists(st.none() | kind, max_size=4) for kind in KINDS)), st.booleans())
@example([-0.0, 1.0], True)
@example([5.0, 0.00001, 0.0000012, 1e15, None], False)
@example([datetime(1, 1, 1), datetime(2026, 3, 4, microsecond=500)], False)
def test_a_whole_column_is_converted_as_each_of_its_values_would_be(values, is_double):
    column = Column("double precision") if is_double else Column()

    assert repr(decoded(column.converted(values))) == repr(list(map(plain, values)))
