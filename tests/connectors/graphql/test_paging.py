"""Each way in which a GraphQL server gives fewer rows ends whole, or fails."""

from base64 import b64decode, b64encode
from datetime import timedelta

import pytest

from rowcall.connectors.testing import Reply
from rowcall.records.errors import TransientError
from support.paged_sources import first_page
from support.verdicts import assert_failed, assert_steady_rows_arrived_once, assert_whole

FAULTS = {
    "errors_beside_data": lambda connection, document: document.update(errors=[{"message": "x", "path": ["shop"]}]),
    "null_node": lambda connection, document: connection["edges"][3].update(node=None),
    "empty_node": lambda connection, document: connection["edges"][3].update(node={}),
    "null_edge": lambda connection, document: connection["edges"].append(None),
    "null_list": lambda connection, document: connection.update(edges=None),
    "null_connection": lambda connection, document: document["data"]["shop"].update(parts=None),
    "null_data": lambda connection, document: document.update(data=None),
    "no_page_info": lambda connection, document: connection.pop("pageInfo"),
    "null_has_next": lambda connection, document: connection["pageInfo"].update(hasNextPage=None),
    "no_cursor": lambda connection, document: connection.update(edges=[], pageInfo={"hasNextPage": True}),
}


def variables(request):
    return request.json["variables"]


def error(message="private words", *, status=200, headers=(), beside=None, **fields):
    return Reply({"errors": [{"message": message} | fields]} | (beside or {}), status, list(headers))


def test_a_connection_is_read_whole_and_counted(project, server):
    project.define(server.source())
    receipt = project.run()
    assert_whole(project, receipt, server.rows)
    assert receipt["proof"] == {"ended_by": "has_more", "source_total": 55, "checks": ["total"]}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_unsound_page_is_asked_for_again_and_then_fails(project, server, fault):
    server.counts = False
    server.edit = lambda request, *parts: request.number > 1 and FAULTS[fault](*parts)
    project.define(server.source())
    assert_failed(project, project.run_to_failure(), "bad_reply")
    assert len(server.requests) == 4


def test_errors_that_pass_lose_nothing(project, server):
    server.edit = lambda request, *parts: request.number == 2 and FAULTS["errors_beside_data"](*parts)
    project.define(server.source())
    assert_whole(project, project.run(), server.rows)


def test_an_empty_page_with_a_cursor_is_no_end(project, server):
    empty = {"nodes": [], "pageInfo": {"hasNextPage": True, "endCursor": "start"}}
    server.interfere = lambda request: request.number == 1 and Reply({"data": {"shop": {"parts": empty}}})
    project.define(server.source())
    assert_whole(project, project.run(), server.rows)


def test_an_end_below_the_total_count_fails(project, server):
    server.edit = lambda request, connection, _: connection["pageInfo"].update(hasNextPage=request.number < 2)
    project.define(server.source())
    assert_failed(project, project.run_to_failure(), "count_mismatch")


def test_a_server_that_ignores_the_cursor_fails(project, server):
    server.interfere = lambda request: variables(request).update(after=None)
    project.define(server.source())
    assert_failed(project, project.run_to_failure(), "no_progress")


@pytest.mark.parametrize(("offsets", "deleted"), [(True, 3), (False, 19)], ids=["offset", "stale_cursor"])
def test_a_delete_during_the_read_loses_and_doubles_no_row(project, server, offsets, deleted):
    ever, server.offsets = list(server.rows), offsets

    def delete_once(request):
        if variables(request)["after"] and server.rows == ever:
            del server.rows[deleted]

    server.interfere = delete_once
    project.define(server.source())
    assert_steady_rows_arrived_once(project, project.run(), server.rows, ever)


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (
            lambda rows: b64encode(b"arrayconnection:%d" % (rows - 1)).decode(),
            lambda text: int(b64decode(text)[16:]) + 1,
        ),
        (lambda rows: b64encode(b"%d" % rows).decode().rstrip("="), lambda text: int(b64decode(text + "=="))),
        (str, int),
    ],
    ids=["index", "count", "plain"],
)
def test_offset_cursors_are_joined_though_the_count_stays_the_same(project, server, write, read):
    ever = [*server.rows, {"id": 9000, "name": "new"}]

    def answer(request):
        start = read(after) if (after := variables(request)["after"]) else 0
        if start > 30:
            server.rows = ever[1:]
        info = {"hasNextPage": start + 20 < len(server.rows), "endCursor": write(start + 20)}
        return Reply({"data": {"shop": {"parts": {"nodes": server.rows[start : start + 20], "pageInfo": info}}}})

    server.interfere = answer
    project.define(server.source(), key=["id"])
    receipt = project.run()
    assert_steady_rows_arrived_once(project, receipt, ever[1:-1], ever)
    assert receipt["proof"]["checks"] == ["seams"]


@pytest.mark.parametrize("sign", [{"pageInfo": {"hasNextPage": True}}, {"totalCount": 2}])
def test_a_cut_nested_connection_fails(project, server, sign):
    server.rows[30]["name"] = {"nodes": [{"n": 1}]} | sign
    project.define(server.source())
    receipt = project.run_to_failure()
    assert_failed(project, receipt, "unproven_end")
    assert "`name`" in receipt["error"]["message"]


def test_whole_nested_connections_and_an_edges_own_fields_are_kept(project, server):
    server.rows = [{"id": 1, "tags": {"nodes": [1], "totalCount": 1, "pageInfo": {"hasNextPage": False}}}]
    server.edit = lambda request, connection, _: connection["edges"][0].update(role="owner")
    project.define(server.source())
    assert first_page(project).rows == [server.rows[0] | {"_edge": {"role": "owner"}}]


@pytest.mark.parametrize(
    ("limit", "refusal"),
    [
        (100, error(type="EXCESSIVE_PAGINATION", path=["shop"], beside={"data": {"shop": None}})),
        (250, error("first cannot exceed 250")),
        (25, error(extensions={"code": "MAX_COST_EXCEEDED"})),
        (100, error("zu viele", status=400)),
    ],
)
def test_a_refused_page_size_is_lowered_once(project, server, limit, refusal):
    server.interfere = lambda request: variables(request)["first"] > limit and refusal
    project.define(server.source())
    assert_whole(project, project.run(), server.rows)
    assert variables(server.requests[-1])["first"] == limit


@pytest.mark.parametrize("status", [502, 504])
def test_a_page_that_times_out_is_asked_for_smaller(project, server, status):
    server.interfere = lambda request: variables(request)["first"] > 50 and Reply({"message": "Too slow"}, status)
    project.define(server.source(page_size=100))
    assert_whole(project, project.run(), server.rows)


SPENT = [("Date", "Tue, 01 Jan 2030 00:00:00 GMT"), ("X-RateLimit-Remaining", "0"), ("X-RateLimit-Reset", "1893456090")]
COST = {"requestedQueryCost": 502, "throttleStatus": {"currentlyAvailable": 2, "restoreRate": 50.0}}


@pytest.mark.parametrize(
    ("reply", "seconds"),
    [
        (error(type="RATE_LIMITED", headers=SPENT), 90),
        (error(type="RATE_LIMIT", headers=[("Retry-After", "7")]), 7),
        (Reply({"message": "You have exceeded a secondary rate limit."}, 403), 60),
        (error(extensions={"code": "THROTTLED"}, beside={"extensions": {"cost": COST}}), 10),
    ],
)
def test_throttling_asks_for_the_servers_wait(project, server, reply, seconds):
    server.interfere = lambda request: reply
    project.define(server.source())
    with pytest.raises(TransientError) as raised:
        first_page(project)
    assert (raised.value.code, raised.value.retry_after) == ("rate_limited", timedelta(seconds=seconds))


def test_a_throttled_read_goes_on(project, server):
    server.interfere = lambda request: request.number % 2 and error(extensions={"code": "THROTTLED"})
    project.define(server.source())
    assert_whole(project, project.run(), server.rows)


@pytest.mark.parametrize(
    ("reply", "code", "cause"),
    [
        (Reply({"message": "private"}, 401), "auth_failed", "Check `auth`"),
        (error(extensions={"code": "UNAUTHENTICATED"}), "auth_failed", "does not accept the credentials"),
        (error(type="INSUFFICIENT_SCOPES"), "auth_failed", "lack a scope"),
        (error(extensions={"code": "ACCESS_DENIED"}, beside={"data": {"shop": None}}), "auth_failed", "lack a scope"),
        (error("No 'name' on 'private'", locations=[{"line": 1}]), "source_refused", "(about `name`)"),
        (error("No field 'rateLimit'", locations=[{"line": 1}]), "source_refused", "unknown field"),
        (error(type="NOT_FOUND", path=["shop"], beside={"data": {"shop": None}}), "source_refused", "NOT_FOUND"),
        (error(type="INVALID_CURSOR_ARGUMENTS"), "source_shifted", "cursor has expired"),
        (error(type="MAX_NODE_LIMIT_EXCEEDED"), "limit_exceeded", "`page_size`"),
        (Reply({"errors": "private"}, 402), "source_refused", "account"),
        (Reply(b"<p>private", 404), "source_refused", "`url`"),
    ],
)
def test_a_refusal_names_its_cause(project, server, reply, code, cause):
    server.interfere = lambda request: variables(request)["after"] and reply
    project.define(server.source(auth={"type": "bearer", "token": "private-token"}))
    receipt = project.run_to_failure()
    assert_failed(project, receipt, code)
    assert cause in receipt["error"]["message"]
    assert "private" not in receipt["error"]["message"]
