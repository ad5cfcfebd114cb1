"""Session tokens from a login, and further parameters for a token endpoint."""

from urllib.parse import parse_qsl

import pytest

from rowcall.config.masking import masked, unmasked
from rowcall.config.modes import Mode
from rowcall.config.secrets import Secrets
from rowcall.config.sync import Endpoint, Sync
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


@pytest.mark.parametrize("secret", [{"pwd": PASSWORD}, {"args": ["db", {"p": PASSWORD}]}, {"pin": 902817}])
def test_a_written_password_is_masked_whatever_the_login_calls_it(secret):
    auth = {"type": "login", "url": "https://example.com", "body": {"username": "rowcall"} | secret, "token": "sid"}
    end = Endpoint(id="end", type="http", settings={"auth": auth})
    sync = Sync(name="sync", workspace="default", mode=Mode.APPEND, source=end, destination=end)
    stored, originals = masked(sync)
    for text in (str(stored.source.settings), Secrets(sync, {}).redact(str(auth))):
        assert [word for word in (PASSWORD, "902817", "rowcall", "sid") if word in text] == ["rowcall", "sid"]
    assert unmasked(stored, originals) == sync


def test_a_mirror_of_many_parents_shares_one_login_and_follows_on_reply_at_both_ends(sender):
    shops, busy = {"a": [1, 2, 3], "b": [4], "c": [5, 6, 7, 8]}, {"b", "c"}

    def answer(request):
        shop, page = request.path.strip("/"), int(request.query.get("page", 0))
        if shop == "login":
            return Reply({"sid": "session"})
        if request.headers.get("Authorization") != "Bearer session":
            return Reply(status=401)
        if shop in busy:
            busy.remove(shop)
            return Reply({"code": "BUSY"})
        rows = [{"id": number} for number in shops[shop][(page - 1) * 2 : page * 2]]
        return Reply({"data": rows}) if rows else Reply({"code": "DONE"}, 422)

    with LoopbackServer(answer) as server:
        auth = {"type": "login", "url": f"{server.url}/login", "body": {"password": PASSWORD}, "token": "sid"}
        rules = [{"when": "code == 'BUSY'", "do": "retry"}, {"status": 422, "do": "end"}]
        source = {"type": "http", "url": server.url, "path": "/{shop}", "records": "data", "paginate": {"type": "page"}}
        source |= {"auth": auth, "on_reply": rules, "for_each": {"values": list(shops), "as": "shop"}}
        to = {"method": "PUT", "path": "/{row.id}", "auth": auth, "on_reply": rules[:1]}
        sender.send(source=source, to=to, mode="mirror")
        assert sorted(sender.receiver.ids) == list(range(1, 9))
        shops["b"], busy = [], {"a", "c"}
        assert sender.project.run()["counts"]["deleted"] == 1
    assert [request.path for request in sender.receiver.requests if request.method == "DELETE"] == ["/4"]
    assert [request.path for request in server.requests].count("/login") == 1


def test_each_audience_has_its_own_token(read, provider):
    for audience in ("a b", "c"):
        assert read(provider.auth(params={"audience": audience}))["status"] == "completed"
    assert [dict(parse_qsl(request.body.decode()))["audience"] for request in provider.requests] == ["a b", "c"]
