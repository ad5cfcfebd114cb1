"""Diff one table of two Postgres databases with reladiff, and fail unless so many keys differ."""

import json
import sys

from psycopg2.extensions import parse_dsn
from reladiff import connect_to_table, diff_tables

THREADS = 2  # At each end.


def side(url, table):
    given = parse_dsn(url)
    database = {"driver": "postgresql", "database": given.pop("dbname"), **given}
    return connect_to_table(database, table, "id", thread_count=THREADS)


source, destination, table, columns, expected = sys.argv[1:]
others = tuple(name for name in json.loads(columns) if name != "id")
ends = side(source, table), side(destination, table)
keys = {
    row[0] for _, row in diff_tables(*ends, extra_columns=others, algorithm="hashdiff", max_threadpool_size=THREADS)
}
if len(keys) != int(expected):
    sys.exit(f"{len(keys)} keys differ, and {expected} should.")
