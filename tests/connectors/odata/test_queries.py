"""What an OData service is asked."""

from datetime import UTC, datetime
from decimal import Decimal
from urllib.parse import unquote

import pytest

from rowcall import UsageError
from support.odata import refusal
from support.paged_sources import first_page, sync_of

SINCE = datetime(2030, 1, 2, 3, 4, 5, 900_000, tzinfo=UTC)


@pytest.mark.parametrize(
    ("template", "value", "sent"),
    [
        ("name eq '{p}'", "x' or name ne '", "name eq 'x'' or name ne '''"),
        ("name eq {p}", "1 or true", "name eq '1 or true'"),
        ("name eq 'O''{p}' or name eq {p}", "a'&$top=1", "name eq 'O''a''&$top=1' or name eq 'a''&$top=1'"),
        ("name eq '{p}'", "{p}", "name eq '{p}'"),
        ("at ge {p}", "2030-01-02T03:04:05+01:00", "at ge 2030-01-02T03:04:05+01:00"),
        ("id eq {p}", 7, "id eq 7"),
        ("open eq {p}", True, "open eq true"),
        ("name eq {p}", None, "name eq null"),
    ],
)
def test_a_parameter_stays_one_literal(project, service, template, value, sent):
    for keys in ({"params": {"$filter": template}}, {"url": f"{service.url}/Parts?$filter={template}"}):
        project.define(service.source(**keys), parameters={"p": value})
        first_page(project)
        assert service.requests[-1].query == {"$filter": sent, "$count": "true"}
        assert "?$filter=" in service.requests[-1].target


def test_a_parameter_stays_one_key_in_the_path(project, service):
    project.define(service.source(url=service.url + "/Makers('{p}')/Parts"), parameters={"p": "O'Neil"})
    first_page(project)
    assert unquote(service.requests[-1].path) == "/Makers('O''Neil')/Parts"


@pytest.mark.parametrize(
    ("version", "since", "refused", "bound"),
    [
        ("4.0", SINCE, None, "2030-01-02T03:04:04Z"),
        ("4.0", SINCE, "T03", "2030-01-02"),
        ("4.01", Decimal("7.5"), None, "6"),
        ("2", SINCE, None, "datetime'2030-01-02T03:04:04'"),
        ("2", SINCE, "datetime'", "datetimeoffset'2030-01-02T03:04:04Z'"),
    ],
)
def test_an_increment_is_a_filter_in_the_services_syntax(project, service, version, since, refused, bound):
    service.version = version
    service.interfere = lambda request: refused and refused in request.query["$filter"] and refusal(400)
    project.define(service.source(params={"$filter": "a or b"}), key=["id"], incremental={"field": "Audit.At"})
    page = first_page(project, since)
    assert service.requests[-1].query["$filter"] == f"(a or b) and (Audit/At ge {bound} or Audit/At eq null)"
    assert page.clock


def test_a_service_that_refuses_the_increment_is_read_in_full(project, service, caplog):
    service.interfere = lambda request: "null" in request.query["$filter"] and refusal(400)
    project.define(service.source(params={"$filter": "a"}), key=["id"], incremental={"field": "At"})
    assert first_page(project, SINCE).rows == service.rows[:20]
    assert "odata.option_refused" in caplog.text


def test_a_named_version_and_no_count_are_taken_as_given(project, service):
    service.version = "2"
    project.define(service.source(version=2, count=False))
    first_page(project)
    assert [request.query for request in service.requests] == [{}]


@pytest.mark.parametrize(
    ("keys", "sync_keys", "complaint"),
    [
        ({"params": {"$top": 1000}}, {}, "cut the read short"),
        ({"url": "https://shop.example/Parts?%24skip=5"}, {}, "cut the read short"),
        ({"params": {"$filter": "name eq '{nmae}'"}}, {}, "not declared"),
        ({"params": {"$search": "blue {p}"}}, {"parameters": {"p": "a OR b"}}, "read as syntax"),
        ({}, {"incremental": {"field": "a or b"}}, "name a property"),
        ({}, {"incremental": {"field": "At", "param": "since"}}, "takes no `incremental.param`"),
    ],
)
def test_unsound_settings_are_refused(project, service, keys, sync_keys, complaint):
    project.define(service.source(**keys), key=["id"], **sync_keys)
    with pytest.raises(UsageError, match=complaint):
        sync_of(project)
