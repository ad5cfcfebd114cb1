"""Django REST Framework, which serves at most 70 rows a page whatever is asked for."""

import pytest

from support.verdicts import assert_failed, assert_whole

PAGES = {"type": "page", "size": 500, "size_param": "page_size"}
NEXT_URL = {"type": "next_url", "next": "next"}
READS = {
    "offsets": {"path": "/offsets", "total": "count", "paginate": {"type": "offset", "size": 500}},
    "offsets_without_total": {"path": "/offsets", "paginate": {"type": "offset", "size": 500}},
    "offsets_by_link": {"path": "/offsets", "total": "count", "params": {"limit": 500}, "paginate": NEXT_URL},
    "pages": {"path": "/pages", "total": "count", "paginate": PAGES},
    "pages_to_a_404": {"path": "/pages", "paginate": PAGES | {"end_status": 404}},
    "cursors": {"path": "/cursors", "paginate": NEXT_URL},
}


@pytest.fixture
def site(rest_framework_url):
    return {"type": "http", "url": rest_framework_url, "records": "results"}


@pytest.mark.parametrize(("mode", "key"), [("append", None), ("upsert", ["id"])], ids=["append", "upsert"])
@pytest.mark.parametrize("read", READS)
def test_every_row_arrives(project, site, orders, read, mode, key):
    project.define(site | READS[read], mode=mode, key=key)
    assert_whole(project, project.run(), orders)


def test_its_404_past_the_last_page_is_not_trusted_without_a_total(project, site):
    project.define(site | {"path": "/pages", "paginate": PAGES})
    assert_failed(project, project.run_to_failure(), "unproven_end")


def test_the_wrong_paginator_fails(project, site):
    project.define(site | {"path": "/cursors", "paginate": {"type": "offset", "size": 500}})
    assert_failed(project, project.run_to_failure(), "no_progress")
