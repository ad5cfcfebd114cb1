"""Getting a token, renewing it, and what is said when there is none to be had."""

import pytest

from rowcall.connectors.testing import Reply
from rowcall.records.errors import UsageError
from support.verdicts import assert_failed, assert_whole


@pytest.fixture
def key_file(project, provider):
    return provider.write_key(project.file.parent / "key.json")


@pytest.mark.parametrize(("takes", "refreshes"), [("basic", False), ("body", False), ("basic", True)])
def test_one_token_serves_every_worker_and_later_runs(project, api, provider, read, takes, refreshes):
    provider.takes = takes
    auth = provider.auth(scopes=["read"], refresh_token=provider.consent() if refreshes else None)
    for _ in range(2):
        assert_whole(project, read(auth), api.rows)
    assert len(provider.issued) == 1
    assert len(provider.requests) == (2 if takes == "body" else 1)


def test_a_refresh_is_not_repeated_on_a_guess_at_where_the_secret_goes(project, api, provider, read):
    provider.takes = "body"
    auth = provider.auth(refresh_token=provider.consent())
    assert "`client_auth: body`" in read(auth)["error"]["message"]
    assert len(provider.requests) == 1
    assert_whole(project, read(auth | {"client_auth": "body"}), api.rows)


def test_client_credentials_are_not_told_to_replace_a_refresh_token(provider, read):
    provider.intercept = lambda request: Reply({"error": "invalid_grant"}, status=400)
    assert "Check its settings at the provider" in read(provider.auth())["error"]["message"]


def test_a_token_with_no_lifetime_is_used_until_it_is_refused(project, api, provider, read):
    provider.extras = {}
    api.on_request(lambda request: provider.valid.clear(), nth=4)
    assert_whole(project, read(provider.auth(refresh_token=provider.consent())), api.rows)
    assert len(provider.issued) == 2


def test_a_401_renews_only_once(project, api, provider, read):
    api.on_request(lambda request: Reply(status=401))
    assert_failed(project, read(provider.auth()), "auth_failed")
    assert len(provider.issued) == len(api.requests) == 2


def test_a_token_that_expires_during_a_429s_wait_is_renewed_before_it_is_sent(project, api, provider, read):
    provider.extras = {"expires_in": "1"}

    def throttle(request):
        provider.extras = {"expires_in": 3600}
        return Reply(status=429, headers=[("Retry-After", "1")])

    api.on_request(throttle, nth=1)
    assert_whole(project, read(provider.auth(refresh_token=provider.consent())), api.rows)
    first, second = (request.headers["Authorization"] for request in api.requests[:2])
    assert first != second == f"Bearer {provider.issued[-1]}"


@pytest.mark.parametrize(
    ("takes", "keys", "code"),
    [
        ("basic", {"client_secret": "wrong-secret"}, "invalid_client"),
        ("basic", {"client_secret": "wrong-secret", "refresh_token": "some-token"}, "invalid_client"),
        ("basic", {"scopes": ["admin"]}, "invalid_scope"),
        ("body", {"scopes": ["admin"]}, "invalid_scope"),
        ("basic", {"refresh_token": "revoked-token"}, "invalid_grant"),
    ],
)
def test_a_refusal_names_its_cause_and_quotes_nothing(project, api, provider, read, takes, keys, code):
    provider.takes = takes
    receipt = read(provider.auth(**keys))
    assert_failed(project, receipt, "auth_failed")
    message = receipt["error"]["message"]
    assert f"{provider.url}/token" in message and f"({code})" in message
    assert "You sent" not in message
    assert not api.requests


def test_a_scope_that_the_api_misses_is_named(api, provider, read):
    challenge = 'Bearer realm="api", error="insufficient_scope"'
    api.on_request(lambda request: Reply(status=403, headers=[("WWW-Authenticate", challenge)]))
    assert "403 (insufficient_scope)" in read(provider.auth())["error"]["message"]


def test_a_wrong_secret_does_not_ride_on_a_stored_token(project, provider, read):
    assert read(provider.auth())["status"] == "completed"
    assert_failed(project, read(provider.auth(client_secret="wrong-secret")), "auth_failed")


def test_credentials_do_not_follow_a_redirect(project, api, provider, read):
    provider.intercept = lambda request: Reply(status=307, headers=[("Location", f"{api.url}/token")])
    assert_failed(project, read(provider.auth()), "auth_failed")
    assert not api.requests


def test_a_service_account_signs_in_with_a_key_beside_the_project_file(project, api, provider, read, key_file):
    assert_whole(project, read({"type": "service_account", "file": key_file.name, "scopes": ["read"]}), api.rows)
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda path: path.unlink(), "cannot be read"),
        (lambda path: path.write_text("{}"), "not a service account's JSON key"),
        (lambda path: path.write_text(path.read_text().replace("MII", "XXX")), "no RSA private key"),
    ],
)
def test_a_bad_key_file_is_explained(project, read, key_file, change, words):
    change(key_file)
    receipt = read({"type": "service_account", "file": key_file.name, "scopes": ["read"]})
    assert_failed(project, receipt, "bad_configuration")
    assert words in receipt["error"]["message"]


def test_a_client_needs_something_to_prove_itself_with(provider, read):
    with pytest.raises(UsageError, match="needs a `client_secret`"):
        read(provider.auth(client_secret=None))
