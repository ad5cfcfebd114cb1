"""Datasette, which pages by token, by URL and by Link header, and can filter by key."""

import pytest

from support.probing import read_as_probed
from support.verdicts import assert_failed, assert_whole

OBJECTS = {"params": {"_shape": "objects", "_size": "max"}, "records": "rows"}
COUNTED = OBJECTS | {"total": "filtered_table_rows_count"}
READS = {
    "cursor": COUNTED | {"paginate": {"type": "cursor", "next": "next", "param": "_next"}},
    "next_url": COUNTED | {"paginate": {"type": "next_url", "next": "next_url"}},
    "link": {"params": {"_shape": "array"}, "paginate": {"type": "link"}},
    "keyset": OBJECTS | {"paginate": {"type": "keyset", "field": "id", "param": "id__gt"}},
}


@pytest.fixture
def table(datasette_url):
    return {"type": "http", "url": datasette_url, "path": "/shop/orders.json"}


@pytest.mark.parametrize("read", READS)
def test_every_row_arrives(project, table, orders, read):
    project.define(table | READS[read], mode="upsert", key=["id"])
    assert_whole(project, project.run(), orders)


def test_its_first_page_is_not_taken_for_the_whole(project, table):
    project.define(table | OBJECTS | {"paginate": {"type": "none"}})
    assert_failed(project, project.run_to_failure(), "unproven_end")


def test_the_block_that_probe_prints_reads_every_row(project, datasette_url, orders):
    _, receipt = read_as_probed(project, f"{datasette_url}/shop/orders.json")
    assert_whole(project, receipt, orders)
    assert receipt["proof"]["source_total"] == len(orders)
