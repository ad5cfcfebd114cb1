"""What the emulators never do, on stand-ins behind the real clients: signing in with a key, and refusing."""

import gzip
import json
from types import SimpleNamespace

import jwt
import pytest

from rowcall.connectors.testing import LoopbackServer, Reply
from rowcall.records.errors import PermanentError, SyncError, TransientError
from support.clouds import BigqueryAccount, SnowflakeAccount
from support.oauth import Provider
from support.warehouse_runs import Run

pytestmark = pytest.mark.services

SIGNED_IN = {"data": {"token": "a", "masterToken": "b", "sessionId": 1, "parameters": []}, "success": True}


def failure(server, folder, keys):
    """The error with which a run's first look at the table ends."""
    block = keys | {"url": server.url, "table": "shop.t", "staging": str(folder)}
    with pytest.raises(SyncError) as error:
        Run(SimpleNamespace(block=lambda: block))
    assert "private" not in error.value.message
    return type(error.value), error.value.code


def snowflake_error(number, state):
    return Reply({"data": {"sqlState": state}, "code": number, "message": "a private value", "success": False})


@pytest.mark.parametrize(
    ("reply", "kind", "code"),
    [
        (snowflake_error("090073", "22000"), TransientError, "rate_limited"),
        (snowflake_error("000625", "57014"), TransientError, "destination_unavailable"),
        (snowflake_error("000603", "XX000"), TransientError, "destination_unavailable"),
        (Reply(b"private", status=503), TransientError, "destination_unavailable"),
        (snowflake_error("003001", "42501"), PermanentError, "destination_refused"),
        (snowflake_error("000606", "57P03"), PermanentError, "destination_refused"),
    ],
)
def test_snowflake_is_waited_for_only_where_that_can_help(tmp_path, reply, kind, code):
    provider = Provider()
    with provider, LoopbackServer(lambda request: reply if "query" in request.path else Reply(SIGNED_IN)) as server:
        key = json.loads(provider.write_key(tmp_path / "key.json").read_text())["private_key"]
        keys = {"type": "snowflake"} | SnowflakeAccount.emulated | {"password": None, "private_key": key}

        assert failure(server, tmp_path, keys) == (kind, code)

    login = server.requests[0]
    given = json.loads(gzip.decompress(login.body) if login.headers["Content-Encoding"] else login.body)["data"]
    assert jwt.decode(given["TOKEN"], provider.public_key, ["RS256"])["sub"] == "TEST.LOADER"
    assert not [request.path for request in server.requests if "telemetry" in request.path]


def test_an_outage_as_snowflake_signs_in_is_no_fault_of_the_credentials(tmp_path):
    with LoopbackServer(lambda request: Reply(b"private", status=503)) as server:
        keys = {"type": "snowflake"} | SnowflakeAccount.emulated

        assert failure(server, tmp_path, keys) == (TransientError, "destination_unavailable")


@pytest.mark.parametrize(
    ("reason", "message", "kind", "code"),
    [
        ("quotaExceeded", "", TransientError, "rate_limited"),
        ("rateLimitExceeded", "", TransientError, "rate_limited"),
        ("backendError", "", TransientError, "destination_unavailable"),
        ("invalidQuery", "Transaction is aborted due to concurrent update", TransientError, "destination_unavailable"),
        ("invalidQuery", "", PermanentError, "destination_refused"),
        ("accessDenied", "", PermanentError, "destination_refused"),
    ],
)
def test_a_bigquery_job_that_is_done_may_have_failed(tmp_path, reason, message, kind, code):
    def answer(request):
        if refusal := provider.guard(request):
            return refusal
        if "/tables/" in request.path:
            name = {"projectId": "test-project", "datasetId": "shop", "tableId": "t"}
            return Reply({"tableReference": name, "type": "TABLE", "creationTime": "1"})
        problem = {"reason": reason, "message": f"{message} private"}
        return Reply(request.json | {"status": {"state": "DONE", "errorResult": problem, "errors": [problem]}})

    with Provider() as provider, LoopbackServer(answer) as server:
        provider.scopes = {"https://www.googleapis.com/auth/bigquery"}
        provider.audience = "https://oauth2.googleapis.com/token"  # Google's library names it, whatever the address.
        auth = {"type": "service_account", "file": str(provider.write_key(tmp_path / "key.json"))}
        keys = {"type": "bigquery"} | BigqueryAccount.emulated | {"auth": auth}

        assert failure(server, tmp_path, keys) == (kind, code)

    assert sum(request.method == "POST" for request in server.requests) == 1


def test_a_token_that_google_refuses_is_not_tried_again(tmp_path):
    with LoopbackServer(lambda request: Reply({"error": {"message": "private"}}, status=401)) as server:
        keys = {"type": "bigquery"} | BigqueryAccount.emulated

        assert failure(server, tmp_path, keys) == (PermanentError, "auth_failed")
