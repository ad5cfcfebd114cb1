"""Session tokens from a login, and further parameters for a token endpoint."""

from urllib.parse import parse_qsl

import pytest

from rowcall.connectors.testing import LoopbackServer, Reply
from support.verdicts import assert_whole

PASSWORD = "open-sesame"


@pytest.fixture
def login(api):
    """Each login's token lasts for six requests."""

    def answer(request):
        if request.json["password"] != PASSWORD:
            return Reply({"echo": request.json}, 401)
        return Reply({"data": {"token": f"session-{request.number}"}})

    def guard(request):
        token = request.headers["X-Session"]
        uses = sum(each.headers["X-Session"] == token for each in api.requests)
        return None if token == f"id=session-{len(server.requests)}" and uses <= 6 else Reply(status=401)

    api.on_request(guard)
    with LoopbackServer(answer) as server:
        body, header = {"user": "me", "password": PASSWORD}, "X-Session: id={token}"
        server.auth = {"type": "login", "url": server.url, "body": body, "token": "data.token", "header": header}
        yield server


def test_a_session_is_renewed_when_it_is_refused(project, api, read, login):
    assert_whole(project, read(login.auth, paginator="cursor"), api.rows)
    assert len(login.requests) == 2
    assert not any(secret in project.cluster.worker_logs() for secret in (PASSWORD, "session-1"))


@pytest.mark.parametrize(
    ("change", "advice"), [({"body": {"password": "wrong-word"}}, "answered 401"), ({"token": "token"}, "`auth.token`")]
)
def test_a_login_that_fails_is_tried_once(read, login, change, advice):
    error = read(login.auth | change)["error"]
    assert (error["code"], len(login.requests)) == ("auth_failed", 1)
    assert advice in error["message"] and "wrong-word" not in error["message"]


def test_each_audience_has_its_own_token(read, provider):
    for audience in ("a b", "c"):
        assert read(provider.auth(params={"audience": audience}))["status"] == "completed"
    assert [dict(parse_qsl(request.body.decode()))["audience"] for request in provider.requests] == ["a b", "c"]
