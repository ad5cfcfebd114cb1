"""Types widen to the same one in any order."""

from functools import reduce
from itertools import combinations, permutations

from rowcall.connectors.shared.table_policy import ColumnSpec
from rowcall.records.column_types import KINDS, plain_name

NAMES = [
    *("int2", "integer", "bigint", "real", "float8", "numeric", "numeric(4,2)", "numeric(30)", "boolean", "uuid"),
    *("text", "character varying(3)", "char(5)", "character(9)", "json", "jsonb", "int4[]", "numeric(4,2)[]", "text[]"),
    *("date", "timestamp(0)", "timestamp", "timestamp(3) with time zone", "time(0)", "time", "interval", "tsvector"),
]
BATCHES = [(name, None) for name in NAMES] + [(None, kind) for kind in (*KINDS, None)]


def after(batches):
    column = reduce(lambda column, batch: column.taking(*batch), batches, ColumnSpec())
    return plain_name(column.type or "text"), column.origin


def test_the_order_of_batches_never_changes_a_columns_type():
    for some in combinations(BATCHES, 3):
        assert len(set(map(after, permutations(some)))) == 1, some
