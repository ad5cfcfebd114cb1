"""A single-use refresh token is never sent twice, which the `provider` fixture checks after each test."""

import signal
import socket
import threading
from dataclasses import replace

import pytest

from rowcall.connectors.testing import LoopbackServer, Reply
from support.cluster import running_cluster
from support.error_text import set_settings, stored_texts
from support.processes import wait_until
from support.receiver import Sender, sending_from
from support.verdicts import assert_failed, assert_whole


@pytest.fixture
def auth(provider):
    return provider.auth(refresh_token=provider.consent())


def start(project, name=None):
    return project.command("run", name or project.sync, "--detach", "--json").receipt


def ended(project, receipt):
    return Sender(project, None).ended(receipt)


def test_each_renewal_uses_the_token_that_the_last_one_stored(project, api, provider, read, auth):
    for scopes in ([], ["read"], []):
        provider.valid.clear()
        assert_whole(project, read(auth | {"scopes": scopes}), api.rows)
    assert provider.presented == provider.refresh_tokens[:3]


def test_a_changed_client_secret_keeps_the_rotated_token(project, api, provider, read, auth):
    read(auth)
    provider.client_secret = "the-next-secret"
    assert_whole(project, read(auth | {"client_secret": provider.client_secret}), api.rows)
    assert provider.presented == provider.refresh_tokens[:2]


def test_a_source_and_a_destination_share_a_token(project, api, provider, auth):
    with sending_from(project) as sender:
        sender.receiver.intercept = provider.guard
        api.on_request(lambda request: provider.valid.clear(), nth=3)
        sender.send(source=api.source("offset", size=10) | {"auth": auth}, to={"auth": auth, "batch_size": 10})
        assert sender.receiver.ids == [row["id"] for row in api.rows]
    assert len(provider.issued) == 2


def test_a_second_sync_waits_for_the_one_that_is_renewing(project, api, provider, auth):
    release = threading.Event()
    provider.alter = lambda reply: replace(reply, held_until=release)
    runs = []
    for _ in range(2):
        project.rename()
        project.define(api.source("cursor") | {"auth": auth}, retry=None)
        runs.append(start(project))
    waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
    wait_until(lambda: provider.presented and project.cluster.store.query(waiting), "one to wait for the other")
    release.set()
    assert [ended(project, run)["status"] for run in runs] == ["completed"] * 2
    assert len(provider.requests) == 1


@pytest.mark.parametrize("loss", [{"cut_short": True}, {"status": 504, "body": b""}, {"body": b"<html>"}])
def test_after_a_lost_reply_only_a_new_token_helps(project, api, provider, read, auth, loss):
    provider.alter = lambda reply: replace(reply, **loss)
    for _ in range(2):
        receipt = read(auth)
        assert_failed(project, receipt, "auth_failed")
        assert "Put a new token in `auth.refresh_token`" in receipt["error"]["message"]
        provider.alter = lambda reply: reply
    assert_whole(project, read(auth | {"refresh_token": provider.consent()}), api.rows)


def test_a_token_that_has_shown_itself_reusable_outlives_a_lost_reply(project, api, provider, read, auth):
    provider.rotates = False
    read(auth)
    provider.valid.clear()
    provider.alter = lambda reply: replace(reply, cut_short=len(provider.issued) == 2)
    assert_whole(project, read(auth), api.rows)
    assert len(provider.presented) == 3


def test_a_token_that_is_declared_reusable_outlives_the_loss_of_its_first_reply(project, api, provider, read, auth):
    provider.rotates = False
    provider.alter = lambda reply: replace(reply, cut_short=len(provider.issued) < 3)
    assert "`single_use: false`" in read(auth)["error"]["message"]
    assert_whole(project, read(auth | {"single_use": False}), api.rows)


def test_a_refusal_that_is_mended_at_the_provider_needs_no_new_token(project, api, provider, read, auth):
    provider.intercept = lambda request: Reply({"error": "invalid_grant"}, status=400) if request.number == 1 else None
    assert "(invalid_grant)" in read(auth)["error"]["message"]
    assert_whole(project, read(auth), api.rows)


@pytest.mark.parametrize("status", [429, 503])
def test_a_request_that_was_turned_away_spends_nothing(project, api, provider, read, auth, status):
    provider.intercept = lambda request: Reply(status=status) if request.number == 1 else None
    assert_whole(project, read(auth), api.rows)


def test_a_server_that_takes_no_connection_spends_nothing(project, api, provider, read, auth):
    with socket.socket() as reserved:  # Bound but not listening, so that nothing else is given the port.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        auth["token_url"] = f"http://127.0.0.1:{port}"
        assert_failed(project, read(auth), "source_unavailable")
        with LoopbackServer(provider._hooked, port=port):
            assert_whole(project, read(auth), api.rows)


class TestOnWorkersOfTheirOwn:
    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls, postgres, tmp_path_factory):
        directory = tmp_path_factory.mktemp("cluster")
        with running_cluster(postgres, directory, workers=0, variables={"ROWCALL_LEASE": "2s"}) as cluster:
            yield cluster

    @pytest.fixture(autouse=True)
    def no_worker_is_left(self, cluster):
        yield
        for worker in cluster.workers:
            worker.stop()

    def renewing(self, project, api, provider, auth):
        """A worker, its run, and the event that lets the token endpoint answer it."""
        release = threading.Event()
        provider.alter = lambda reply: replace(reply, held_until=release)
        [worker] = project.cluster.start_workers(processes=1)
        project.define(api.source("cursor") | {"auth": auth}, retry={"attempts": 1000, "max_wait": "50ms"})
        run = start(project)
        wait_until(lambda: provider.presented, "the refresh")
        return worker, run, release

    def test_killed_in_mid_refresh(self, project, api, provider, auth):
        worker, run, _ = self.renewing(project, api, provider, auth)
        worker.stop()
        project.cluster.start_workers(processes=1)
        assert "not sent again" in ended(project, run)["error"]["message"]

    def test_frozen_in_mid_refresh_for_longer_than_its_lease(self, project, api, provider, auth):
        worker, run, release = self.renewing(project, api, provider, auth)
        worker.signal_group(signal.SIGSTOP)
        release.set()
        [other] = project.cluster.start_workers(processes=1)
        other.wait_for_log("request.retrying")
        worker.signal_group(signal.SIGCONT)
        assert_whole(project, ended(project, run), api.rows)
        assert len(provider.requests) == 1

    def test_a_missing_or_changed_key(self, project, api, provider, read, auth):
        def under(key):
            project.cluster.variables["ROWCALL_SECRET_KEY"] = key  # For commands too, which seal written secrets.
            return project.cluster.start_workers(processes=1)[0]

        worker = under("")
        assert "ROWCALL_SECRET_KEY is not set" in read(auth)["error"]["message"]
        assert not provider.requests
        worker.stop()
        worker = under("the first key")
        assert [read(block)["status"] for block in (auth, provider.auth())] == ["completed"] * 2
        worker.stop()
        under("the second key")
        assert "another ROWCALL_SECRET_KEY" in read(auth)["error"]["message"]
        assert_whole(project, read(provider.auth()), api.rows)

    def test_granted_tokens_are_nowhere_in_the_store_or_the_logs(self, project, api, provider, auth):
        def link_with_the_token(request):
            reply = api.page(request)
            reply.headers = [(name, url.replace(">", f"&t={provider.issued[0]}>")) for name, url in reply.headers]
            return reply

        def echo(row):
            words = f"no for {' '.join(provider.issued + provider.refresh_tokens)}"
            return Reply(words.encode(), status=422) if row["id"] == 900 else None

        store = project.cluster.store
        set_settings(store, capture_error_detail="true")
        project.cluster.start_workers(processes=1)
        api.on_request(link_with_the_token)
        with sending_from(project) as sender:
            sender.receiver.refuse = echo
            source = api.source("link", size=10) | {"auth": auth}
            receipt = sender.send(source=source, to={"auth": auth, "batch_size": 10}, capture_errors=True)
        assert stored_texts(store, receipt["job_run_id"]) == {900: "no for *** *** ***"}
        assert api.requests[-2].query["t"] == provider.issued[0]  # The last one looks at the head again.
        everything = store.dump() + project.cluster.worker_logs()
        for token in (*provider.issued, *provider.refresh_tokens[1:]):
            random_part = token.partition("/")[2]
            assert random_part not in everything and random_part.encode().hex() not in everything
