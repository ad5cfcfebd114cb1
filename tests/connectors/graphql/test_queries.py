"""What a GraphQL server is asked."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from rowcall import UsageError
from support.paged_sources import first_page, sync_of
from support.relay import QUERY

SINCE = datetime.fromisoformat("2030-01-01T01:00:05.9+01:00")


def declaring(variables):
    return QUERY.replace("$after: String", f"$after: String, {variables}")


def test_parameters_are_variables(project, server):
    query = declaring("$owner: String!, $where: Filter")
    source = server.source(query=query, variables={"where": {"size": "{size}", "tags": ["a"]}}, page_size=5)
    project.define(source, parameters={"owner": '") { x', "size": 3})
    first_page(project)
    variables = {"first": 5, "after": None, "owner": '") { x', "where": {"size": 3, "tags": ["a"]}}
    assert server.requests[0].json == {"query": query, "variables": variables}


def test_last_may_stand_in_a_filter_or_a_nested_connection(project, server):
    query = QUERY.replace("after: $after", "after: $after, name: {last: $last}").replace("id name", "tags(last: 1)")
    project.define(server.source(query=query.replace("$after: String", "$after: String, $last: String")))
    assert first_page(project).rows


@pytest.mark.parametrize(
    ("since", "form", "sent"),
    [
        (None, "iso", None),
        (SINCE, "iso", "2030-01-01T00:00:04Z"),
        (SINCE, "epoch", 1893456004),
        (SINCE, "epoch_ms", 1893456004000),
        (Decimal(7), "number", 6),
        (Decimal("-7.5"), "number", -9),
        (datetime.min.replace(tzinfo=UTC), "iso", None),
    ],
)
def test_an_increment_starts_just_before_its_bound(project, server, since, form, sent):
    incremental = {"field": "at", "param": "since", "format": form}
    project.define(server.source(query=declaring("$since: Time")), key=["id"], incremental=incremental)
    assert first_page(project, since).clock
    assert server.requests[0].json["variables"].get("since") == sent


@pytest.mark.parametrize(
    ("keys", "sync_keys", "complaint"),
    [
        ({"query": QUERY.replace("first: $first", "first: 10")}, {}, "must declare `$first`"),
        ({"query": QUERY.replace(", after: $after", " # after: $after\n")}, {}, "must declare `$after`"),
        ({"query": QUERY.replace("first: $first", "last: $first")}, {}, "pages backwards"),
        ({"query": QUERY.replace("after: $after", "before: $after")}, {}, "pages backwards"),
        ({"query": QUERY.replace("first: $first", "last: 5, first: $first")}, {}, "pages backwards"),
        ({"query": QUERY.replace("String", "String!")}, {}, "be null"),
        ({"query": QUERY.replace("hasNextPage", "")}, {}, "must select `pageInfo"),
        ({"query": declaring("$owners: [ID!]!")}, {}, "needs a value for `$owners`"),
        ({"variables": {"first": 5}}, {}, "`page_size`"),
        ({"variables": {"onwer": "a"}}, {}, "declares no `$onwer`"),
        ({}, {"incremental": {"field": "at", "param": "since"}}, "name a variable"),
    ],
)
def test_unsound_settings_are_refused(project, server, keys, sync_keys, complaint):
    project.define(server.source(**keys), key=["id"], **sync_keys)
    with pytest.raises(UsageError) as refused:
        sync_of(project)
    assert complaint in str(refused.value)
