"""A Relay server that others wrote."""

import sys
from pathlib import Path

import pytest

from support.paged_sources import running_site
from support.verdicts import assert_failed, assert_whole

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    site = Path(__file__).with_name("strawberry_site.py")
    with running_site([sys.executable, site], tmp_path_factory.mktemp("strawberry") / "log") as address:
        yield address


def selecting(url, fields):
    query = (
        "query ($first: Int!, $after: String, $above: Int! = 0) { parts(first: $first, after: $after, above: $above) "
        f"{{ edges {{ node {{ id: size {fields} }} }} pageInfo {{ hasNextPage endCursor }} }} }}"
    )
    return {"type": "graphql", "url": url, "query": query, "connection": "parts"}


@pytest.mark.parametrize("above", [0, 30, 230])
def test_every_row_arrives_with_the_default_page_size(project, url, above):
    project.define(selecting(url, ""), parameters={"above": 0})
    assert_whole(project, project.run(parameters={"above": above}), [{"id": n} for n in range(above + 1, 231)])


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ("price", "bad_reply", "with errors"),
        ("colour", "source_refused", "`colour`"),
        ("spares(first: 2) { edges { node { size } } pageInfo { hasNextPage } }", "unproven_end", "`spares`"),
    ],
)
def test_a_partial_or_refused_query_fails(project, url, fields, code, cause):
    project.define(selecting(url, fields))
    receipt = project.run_to_failure()
    assert_failed(project, receipt, code)
    assert cause in receipt["error"]["message"]
    assert "private" not in receipt["error"]["message"]
