"""What the emulators never do, on stand-ins behind the real clients: signing in with a key, and refusing."""

import gzip
import json
import re
from contextlib import closing
from types import SimpleNamespace

import jwt
import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat

from rowcall.connectors.bigquery.settings import BigquerySettings
from rowcall.connectors.testing import LoopbackServer, Reply
from rowcall.records.errors import PermanentError, SyncError, TransientError
from support.clouds import BigqueryAccount, SnowflakeAccount
from support.oauth import Provider
from support.warehouse_runs import Run

pytestmark = pytest.mark.services

SIGNED_IN = {"data": {"token": "a", "masterToken": "b", "sessionId": 1, "parameters": []}, "success": True}
NAME = {"projectId": "test-project", "datasetId": "shop", "tableId": "t"}
TABLE = {"tableReference": NAME, "type": "TABLE", "creationTime": "1"}
BIGQUERY = {"type": "bigquery"} | BigqueryAccount.emulated


def start(server, folder, keys):
    block = keys | {"url": server.url, "table": "shop.t", "staging": str(folder)}
    Run(SimpleNamespace(block=lambda: block))


def failure(server, folder, keys):
    """The error with which a run's first look at the table ends."""
    with pytest.raises(SyncError) as error:
        start(server, folder, keys)
    assert not re.search(r"\bprivate\b", error.value.message)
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


def test_a_key_that_cannot_be_opened_is_no_outage(tmp_path):
    key, form = rsa.generate_private_key(65537, 2048), (Encoding.PEM, PrivateFormat.PKCS8)
    locked = key.private_bytes(*form, BestAvailableEncryption(b"right")).decode()
    keys = {"type": "snowflake"} | SnowflakeAccount.emulated | {"password": None}

    with LoopbackServer(lambda request: Reply(b"", status=503)) as server:
        for text, word in [(locked, "wrong"), (locked, None), (locked[:200] + locked[400:], "right")]:
            given = keys | {"private_key": text, "private_key_password": word}
            assert failure(server, tmp_path, given) == (PermanentError, "bad_configuration")
        assert not server.requests
        assert failure(server, tmp_path, given | {"private_key": locked})[0] is TransientError
        assert server.requests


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
        ("resourcesExceeded", "Too many DML statements outstanding", TransientError, "destination_unavailable"),
        ("invalidQuery", "would affect rows in the streaming buffer", TransientError, "destination_unavailable"),
        ("invalidQuery", "", PermanentError, "destination_refused"),
        ("accessDenied", "", PermanentError, "destination_refused"),
    ],
)
def test_a_bigquery_job_that_is_done_may_have_failed(tmp_path, reason, message, kind, code):
    def answer(request):
        if refusal := provider.guard(request):
            return refusal
        if "/tables/" in request.path:
            return Reply(TABLE)
        problem = {"reason": reason, "message": f"{message} private"}
        return Reply(request.json | {"status": {"state": "DONE", "errorResult": problem, "errors": [problem]}})

    with Provider() as provider, LoopbackServer(answer) as server:
        provider.scopes = {"https://www.googleapis.com/auth/bigquery"}
        provider.audience = "https://oauth2.googleapis.com/token"  # Google's library names it, whatever the address.
        auth = {"type": "service_account", "file": str(provider.write_key(tmp_path / "key.json"))}
        keys = BIGQUERY | {"auth": auth}

        assert failure(server, tmp_path, keys) == (kind, code)

    assert sum(request.method == "POST" for request in server.requests) == 1


def test_a_token_that_google_refuses_is_not_tried_again(tmp_path):
    with LoopbackServer(lambda request: Reply({"error": {"message": "private"}}, status=401)) as server:
        assert failure(server, tmp_path, BIGQUERY) == (PermanentError, "auth_failed")
        broken = BIGQUERY | {"auth": {"type": "bearer", "token": "private\nword"}}
        assert failure(server, tmp_path, broken) == (PermanentError, "bad_configuration")


@pytest.mark.parametrize("reason", ["jobBackendError", "jobInternalError"])
def test_a_fault_of_bigquerys_own_is_waited_for_although_it_comes_as_a_bad_request(tmp_path, reason):
    def answer(request):
        if "/queries/" in request.path:
            return Reply({"error": {"message": "private", "errors": [{"reason": reason}]}}, status=400)
        if request.method == "POST":
            job.update(request.json, status={"state": "RUNNING"})
        return Reply(TABLE if "/tables/" in request.path else job)

    job = {}
    with LoopbackServer(answer) as server:
        assert failure(server, tmp_path, BIGQUERY) == (TransientError, "destination_unavailable")


def test_a_table_that_requires_a_partition_filter_is_refused_by_name(tmp_path):
    with (
        LoopbackServer(lambda request: Reply(TABLE | {"requirePartitionFilter": True})) as server,
        pytest.raises(PermanentError, match="requires a partition filter"),
    ):
        start(server, tmp_path, BIGQUERY)


@pytest.mark.parametrize("is_applied", [True, False])
def test_a_row_access_policy_is_known_by_a_query_that_meets_it(is_applied):
    from rowcall.connectors.bigquery.client import Bigquery

    def answer(request):
        if "/queries/" in request.path:
            return Reply({"jobComplete": True, "jobReference": job["jobReference"], "totalRows": "1"})
        if request.method == "POST":
            job.update(request.json)
            return Reply(job | {"status": {"state": "RUNNING"}})
        return Reply(TABLE if "/tables/" in request.path else job | {"status": {"state": "DONE"}, "statistics": found})

    job, found = {}, {"rowLevelSecurityStatistics": {"rowLevelSecurityApplied": is_applied}}
    with LoopbackServer(answer) as server:
        settings = msgspec.convert(BigqueryAccount.emulated | {"url": server.url, "table": "shop.t"}, BigquerySettings)

        with closing(Bigquery(settings, SimpleNamespace(sync=None))) as client:
            assert client.fittings("t") == ("row access policy" if is_applied else None)
