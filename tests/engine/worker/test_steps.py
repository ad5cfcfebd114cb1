"""The steps of `then`, on real workers."""

import fcntl
import json

import pytest

from rowcall.engine.runs.cleanup import clean_up
from rowcall.service import stores
from support.api import running_api
from support.cluster import running_cluster
from support.error_text import WORDS, listed_failures, set_settings
from support.processes import wait_until

TOKEN = "tok-9f3c1b7e"
NOTE = {"command": ["sh", "-c", "echo taken >> notes"]}
# Runs until `go` exists. The lock shows whether the command, or anything that it started, is still alive.
HELD = "import fcntl, os, time; fcntl.flock(f := open('lock', 'w'), fcntl.LOCK_EX); os.system('echo taken >> notes')\n"
HELD += "while not os.path.exists('go'): time.sleep(0.02)"


@pytest.fixture(scope="module")
def cluster(postgres, tmp_path_factory):
    """Its own, for the operator's settings, a short lease, and a worker to kill."""
    variables = {"ROWCALL_LEASE": "3s", "STEP_TOKEN": TOKEN}
    with running_cluster(postgres, tmp_path_factory.mktemp("cluster"), variables=variables) as running:
        yield running


def define(project, rows, **keys):
    (project.file.parent / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    project.define({"type": "file", "path": "in.jsonl"}, **keys)


def times_taken(project):
    notes = project.file.parent / "notes"
    return len(notes.read_text().split()) if notes.exists() else 0


def is_running(project):
    with (project.file.parent / "lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_a_failed_step_leaves_the_run_published_and_resume_goes_on_from_it(project, api, warehouse):
    copy, gate = f"{project.table}_copy", project.file.parent / "go"
    steps = [
        {"sql": f"create table if not exists {copy} (id int, day text)"},
        {"sql": f"insert into {copy} select count(*), :day from {project.table}"},
        {"command": "test -e go"},
        NOTE,
    ]
    project.define(api.source("link"), then=steps, parameters={"day": ""}, key=["id"], changes_only=True)
    failed = project.run_to_failure(parameters={"day": "it's"})
    assert (failed["status"], failed["error"]["code"]) == ("failed", "step_failed")
    assert failed["error"]["message"].startswith("Step 3 of `then` (test) exited with status 1.")
    assert (failed["counts"]["read"], failed["counts"]["delivered"], times_taken(project)) == (95, 95, 0)

    gate.touch()
    requests = len(api.requests)
    resumed = project.command("resume", failed["job_run_id"], "--json").receipt
    assert (resumed["status"], resumed["counts"], len(api.requests)) == ("completed", failed["counts"], requests)
    assert (warehouse.rows(copy), times_taken(project)) == ([{"id": 95, "day": "it's"}], 1)

    gate.unlink()
    api.rows.append(api.rows[-1] | {"id": 960})
    assert project.run_to_failure(parameters={"day": "it's"})["counts"]["delivered"] == 1
    gate.touch()
    later = project.run(parameters={"day": "it's"})  # A new run in place of a resume.
    assert (later["counts"]["unchanged"], later["counts"]["delivered"], project.rows()) == (96, 0, api.rows)
    assert not warehouse.query("SELECT 1 FROM pg_tables WHERE tablename LIKE %s", [f"\\_rowcall\\_{uid(project)}%"])


def uid(project):
    [found] = project.cluster.store.query("SELECT uid FROM sync_definitions WHERE name = %s", [project.sync])
    return found["uid"].hex[:16]


def test_steps_follow_a_run_with_failed_rows_but_not_a_retry_or_a_failed_run(project):
    rows = [{"id": 1, "n": 1}, {"id": 2, "n": "two"}]
    define(project, rows, types={"n": "integer"}, then=[NOTE], max_failed="0")
    assert (project.run_to_failure()["error"]["code"], times_taken(project)) == ("too_many_failed", 0)
    define(project, rows, types={"n": "integer"}, then=[NOTE])
    assert (project.run()["status"], times_taken(project)) == ("completed_with_failures", 1)
    retried = project.command("retry", "--sync", project.sync, "--json").receipt
    assert (retried["counts"]["read"], times_taken(project)) == (1, 1)


def test_output_is_kept_only_as_error_text_is(project, cluster, tmp_path):
    (project.file.parent / "words").write_text(WORDS)
    step = {"command": ["sh", "-c", 'seq 2000; cat words; echo " $T"; exit 1'], "env": {"T": "${STEP_TOKEN}"}}
    define(project, [{"id": 1}], then=[step], capture_errors=True)
    records, told = listed_failures(project, project.run_to_failure()["job_run_id"])
    assert records == [{"step": 1, "code": "step_failed"}] and "`capture_error_detail` was off" in told
    assert WORDS not in cluster.store.dump()

    set_settings(cluster.store, capture_error_detail="true")
    receipt = project.run_to_failure()
    run = receipt["job_run_id"]
    with running_api(cluster, tmp_path) as site:
        text = site.client("read").get(f"/v1/runs/{run}/failed-step").json()["error"]
        assert WORDS in site.client("read").get(f"/runs/{run}").text
    assert text.endswith(f"2000\n{WORDS} ${{STEP_TOKEN}}") and len(text) == 2048
    assert f"  2000\n  {WORDS}" in project.command("failures", run).out
    assert WORDS not in json.dumps(receipt) + cluster.worker_logs() and TOKEN not in cluster.store.dump()

    cluster.store.query("UPDATE sync_step_outputs SET created_at = now() - interval '73 hours'")
    with stores.connect(cluster.store.url) as conn:
        clean_up(conn)
    assert WORDS not in cluster.store.dump()


def test_a_command_ends_with_a_cancel_or_its_worker_and_is_taken_again(project, project_on, cluster):
    define(project, [{"id": 1}], then=[{"command": ["python", "-c", HELD]}])
    run = project.command("run", project.sync, "--detach", "--json").receipt["job_run_id"]
    wait_until(lambda: times_taken(project) == 1, "the step to begin")
    other = project_on(cluster)
    define(other, [{"id": 1}])
    assert other.run()["status"] == "completed"
    assert "Now taking step 1 of 1" in project.command("show", run).out

    cancelled = project.command("cancel", run, "--json").receipt
    assert (cancelled["status"], cancelled["counts"]["delivered"], is_running(project)) == ("cancelled", 1, False)

    resuming = project.start_command("resume", run, "--json")
    wait_until(lambda: times_taken(project) == 2, "the step to begin again")
    cluster.workers[-1].stop()
    wait_until(lambda: not is_running(project), "the command to die with its worker")
    cluster.start_workers()
    wait_until(lambda: times_taken(project) == 3, "another worker to take the step")

    lease = "SELECT token, not_before FROM sync_slices WHERE kind = 'finish' AND state = 'leased'"
    [first] = cluster.store.query(lease)
    wait_until(lambda: cluster.store.query(lease)[0]["not_before"] > first["not_before"], "the lease to be renewed")
    assert cluster.store.query(lease)[0]["token"] == first["token"]
    (project.file.parent / "go").touch()
    assert (resuming.finish().receipt["status"], times_taken(project), project.rows()) == ("completed", 3, [{"id": 1}])
