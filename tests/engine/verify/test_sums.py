"""The ranges and groups in which Postgres sums a table's rows."""

from contextlib import contextmanager
from itertools import pairwise

import msgspec
import pytest

from rowcall.connectors.postgres.checksums import PostgresChecksums, _hash
from rowcall.connectors.postgres.client import read_only
from rowcall.connectors.shared.databases import Interrupter
from rowcall.engine.verify.sums import summed
from rowcall.records.checksums import KeyRange


def checksums(database, table):
    @contextmanager
    def opened():
        with read_only(database.url, Interrupter(), TimeZone="UTC") as conn:
            yield conn, "true"

    return PostgresChecksums(table, opened)


@pytest.mark.parametrize(
    ("kind", "key"),
    [("bigint", "n"), ("text", "(ARRAY['å', 'Z', 'a', $$'%\\$$])[1 + n % 4] || n"), ("uuid", "md5(n::text)::uuid")],
)
def test_ranges_cover_every_row_and_only_the_group_that_differs_is_fetched(copy, kind, key):
    make = (
        f"CREATE TABLE {{t}} AS SELECT CASE WHEN n > 1 THEN ({key})::{kind} END AS id, n FROM generate_series(1, 999) n"
    )
    copy.at_source(make)
    copy.damage(f"{make}; UPDATE {{t}} SET n = -n WHERE n = 500")
    source, held = (checksums(database, copy.project.table) for database in (copy.origin, copy.project.warehouse))
    agreeing, fetched, bounds = 0, [], source.bounds("id", 4)
    for after, through in pairwise([None, *bounds, None]):
        each = KeyRange(types={"id": kind, "n": "integer"}, key=("id",), after=after, through=through, groups=64)
        differing, rows = summed(source, each, held, each)
        agreeing += rows
        if differing:
            chunks = held.fetch(msgspec.structs.replace(each, differing=differing), 100)
            fetched += [row["n"] for chunk in chunks for row in chunk.rows]
    assert (len(bounds), agreeing + len(fetched)) == (3, 999)
    assert -500 in fetched and len(fetched) < 60


def test_no_two_rows_that_differ_have_one_hash(copy):
    values = {
        "bigint": ["0", "1", "4294967296", "4294967297", "-1"],
        "double precision": ["0", "5.5", "-5.5"],
        "real": ["0", "5.5"],
        "text": ["''", "'a'"],
        "character varying(3)": ["''", "'a'"],
        "numeric": ["5.5", "-5.5"],
        "interval": ["'1 mon'", "'30 days'"],
        "boolean": ["false", "true"],
    }
    types = {f"c{nth}": kind for nth, kind in enumerate(values)}
    columns = (f"unnest(ARRAY[NULL, {', '.join(values[kind])}]::{kind}[]) {name}" for name, kind in types.items())
    copy.at_source(f"CREATE TABLE {{t}} AS SELECT * FROM {', '.join(columns)}")
    [found] = copy.at_source(f"SELECT count(*), count(DISTINCT {_hash(types, 1)}) AS hashes FROM {{t}} s")
    assert found["hashes"] == found["count"] == 6 * 4 * 3**6
