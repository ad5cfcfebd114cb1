import json
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from rowcall.connectors.testing import LoopbackServer, Reply
from rowcall.engine.runs.notify import MAX_ATTEMPTS, summary
from support.processes import wait_until
from support.project import Project
from support.queues import stored

SECRET = "T0/B0/hunter2hunter2"


class Webhook(LoopbackServer):
    """Gives the replies in `script`, and then `usual`."""

    def __init__(self):
        super().__init__(lambda _: self.script.pop(0) if self.script else self.usual)
        self.script, self.usual = [], Reply(b"ok")
        self.secret_url = f"{self.url}/{SECRET}"

    def receipts(self):
        return [{name: value for name, value in sent.json.items() if name != "text"} for sent in self.requests]


@pytest.fixture
def hook():
    with Webhook() as server:
        yield server


def outbox(project):
    return stored(project, "sync_notifications")


def settle(project):
    wait_until(lambda: not outbox(project), "the outbox to empty")


def change_outbox(project, changes):
    project.cluster.store.query(f"UPDATE sync_notifications SET {changes} WHERE sync = %s", [project.sync])


def test_the_receipt_is_posted_with_a_line_of_text(project, api, hook):
    project.define(api.source("link"), notify={"url": hook.secret_url})
    receipt = project.run()
    settle(project)
    [request] = hook.requests
    assert (request.method, request.path, request.headers["Content-Type"]) == ("POST", f"/{SECRET}", "application/json")
    text = f"{project.sync} completed: 95 read, 95 delivered (run {receipt['job_run_id']})."
    assert request.json == receipt | {"text": text}


def test_the_text_cannot_call_a_slack_channel():
    receipt = {"sync": "s", "job_run_id": "r", "status": "failed", "counts": {"read": 0}, "owed": 1200}
    receipt |= {"notices": [], "schema_changes": []}
    text = summary(receipt | {"error": {"code": "bad_reply", "message": '<!channel> & "co"'}})
    assert text == 's failed: 0 read, 1,200 owed (run r). bad_reply: &lt;!channel&gt; &amp; "co"'


def test_only_the_chosen_statuses_are_posted_and_each_as_it_was_at_the_end(project, api, hook):
    hook.usual = Reply(status=503)
    api.on_request(lambda request: Reply(status=401) if request.number == 1 else None)
    project.define(api.source("link"), notify={"url": hook.url, "statuses": ["failed"]})
    failed = project.run_to_failure()
    assert project.command("resume", failed["job_run_id"]).returncode == 0
    hook.usual = Reply()
    change_outbox(project, "not_before = now()")
    settle(project)
    assert len(hook.requests) > 1
    *_, last = receipts = hook.receipts()
    assert all(receipt | {"advice": failed["advice"]} == failed for receipt in receipts)
    assert "advice" not in last  # The run has been resumed since.


def test_a_cancelled_run_is_posted_too(project, api, hook):
    api.on_request(lambda _: Reply(status=429, headers=[("Retry-After", "600")]))
    project.define(api.source("link"), notify={"url": hook.url})
    job_run_id = project.command("run", project.sync, "--detach", "--json").receipt["job_run_id"]
    cancelled = project.command("cancel", job_run_id, "--json").receipt
    settle(project)
    assert (hook.receipts(), cancelled["status"]) == ([cancelled], "cancelled")
    assert hook.requests[0].json["text"].endswith(f"Go on from where it stopped: rowcall resume {job_run_id}")


def test_a_redirect_is_not_followed_and_no_failure_changes_the_run(project, api, hook):
    hook.usual = Reply(status=307, headers=[("Location", "/elsewhere")])
    project.define(api.source("link"), notify={"url": hook.secret_url})
    receipt = project.run()
    wait_until(lambda: len(hook.requests) > 1, "a second attempt")
    change_outbox(project, f"attempts = {MAX_ATTEMPTS}, not_before = now(), busy_until = now()")
    settle(project)
    assert {request.path for request in hook.requests} == {f"/{SECRET}"}
    assert project.command("show", receipt["job_run_id"], "--json").receipt == receipt
    logs = project.cluster.worker_logs()
    assert f'notification.given_up job_run_id="{receipt["job_run_id"]}"' in logs
    assert "redirects are not followed" in logs
    assert "hunter2" not in logs


def test_a_notification_outlives_its_worker_and_its_url_stays_secret(private_cluster, project_on, api, hook):
    cluster = private_cluster(workers=0, variables={"ROWCALL_LOG_FORMAT": "json"})
    [first] = cluster.start_workers(processes=1, variables={"HOOK": hook.secret_url})
    project = project_on(cluster)
    hook.script = [Reply(hook.secret_url.encode(), status=500), Reply(held_until=threading.Event())]
    project.define(api.source("link"), notify={"url": "${HOOK}"})
    receipt = project.run()
    wait_until(lambda: len(hook.requests) == 2, "the attempt that hangs")
    first.stop()
    assert "hunter2" not in cluster.store.dump()
    change_outbox(project, "not_before = now(), busy_until = now()")
    [second] = cluster.start_workers(processes=1, variables={"HOOK": hook.secret_url})
    second.wait_for_log("notification.sent")
    settle(project)
    assert hook.receipts() == [receipt] * 3
    assert "hunter2" not in cluster.worker_logs()
    events = [json.loads(line) for line in first.log().splitlines()]
    assert [event["why"] for event in events if event["event"] == "notification.failed"] == [
        "`notify.url` answered 500."
    ]


def test_a_variable_that_the_worker_lacks_is_named_and_fails_no_run(project, api):
    project.define(api.source("link"), notify={"url": "${NO_SUCH_HOOK}"})
    assert "NO_SUCH_HOOK" in project.command("check").err
    assert project.run()["status"] == "completed"
    project.cluster.workers[0].wait_for_log("Set NO_SUCH_HOOK where the workers run.")
    project.cluster.store.query("DELETE FROM sync_notifications WHERE sync = %s", [project.sync])


@pytest.mark.parametrize(
    ("notify", "words"),
    [
        ({"url": "hooks/hunter2"}, "must start with http"),
        ({"url": "${HOOK}", "statuses": ["running"]}, "must be one of"),
        ({"url": "${HOOK}", "statuses": []}, "at least one"),
    ],
)
def test_a_mistake_in_notify_is_refused_without_quoting_the_url(project, api, notify, words):
    project.define(api.source("link"), notify=notify)
    command = project.command("check")
    assert (command.returncode, words in command.err, "hunter2" in command.err) == (2, True, False)


def test_on_the_local_stack_run_waits_for_the_first_attempt_and_the_stack_stays_for_the_rest(tmp_path, api, hook):
    released = threading.Event()
    hook.script = [Reply(status=503), Reply(status=503, held_until=released)]
    with closing(Project(tmp_path, SimpleNamespace(variables={"HOOK": hook.url}), warehouse=None)) as project:
        sync = {"source": api.source("link"), "destination": {"type": "file", "path": "out.jsonl"}, "mode": "replace"}
        project.write({"syncs": {project.sync: sync | {"notify": {"url": "${HOOK}"}}}})
        receipt = project.command("run", project.sync, "--json").receipt
        assert hook.requests
        released.set()
        log = tmp_path / ".rowcall"
        wait_until(lambda: "stack.stopped" in next(log.rglob("supervisor.log")).read_text(), "the stack to stop")
    assert hook.receipts() == [receipt] * 3
