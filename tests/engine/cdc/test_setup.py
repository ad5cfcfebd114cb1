"""What is refused before anything is made, following the log, and letting go of it."""

import json
import signal
import uuid

import pytest

from rowcall import UsageError
from rowcall.engine.runs.triggers import start_due_runs
from rowcall.service import metrics, projects
from rowcall.store import database, definitions
from support.api import running_api
from support.change_capture import Followed, copied
from support.processes import wait_until


@pytest.mark.parametrize(
    ("source", "keys", "message"),
    [
        ({"table": None, "query": "select 1"}, {}, "the log has no changes of a `query`"),
        ({"row_security": "allow"}, {}, "the log shows every row"),
        ({}, {"mode": "replace"}, "cannot have `mode: replace` with `cdc`"),
        ({}, {"changes_only": True}, "cannot have `changes_only` with `cdc`"),
        ({}, {"unnest": {"path": "lines"}}, "cannot have `unnest` with `cdc`"),
        ({}, {"parameters": {"day": 1}}, "cannot have `parameters` with `cdc`"),
        ({}, {"schedule": "continuous", "then": [{"sql": "select 1"}]}, "never comes to an end"),
        ({"cdc": False}, {"schedule": "continuous", "key": ["id"]}, "only with `cdc: true`"),
    ],
)
def test_check_refuses(tmp_path, source, keys, message):
    ends = {"type": "postgres", "url": "postgresql://a/b", "table": "a"}
    sync = {"source": ends | {"cdc": True} | source, "destination": ends | {"table": "b"}, "mode": "mirror"} | keys
    (file := tmp_path / "rowcall.yaml").write_text(json.dumps({"syncs": {"a": sync}}))
    with pytest.raises(UsageError, match=message):
        projects.load(file)


def test_the_wrong_wal_level_fails_with_the_statement_that_mends_it(project, postgres):
    both = Followed(project, postgres)
    both.fill("a")
    both.define()
    assert "ALTER SYSTEM SET wal_level = logical" in project.run_to_failure()["error"]["message"]
    assert both.source.query("TABLE pg_publication") == both.made() == []


def test_each_missing_right_is_named_and_the_least_rights_suffice(project, both):
    both.fill("a")
    role = f"reader_{uuid.uuid4().hex[:8]}"
    both.source.query(f"CREATE ROLE {role} LOGIN")
    both.define(source={"url": both.source.url.replace("rowcall@", f"{role}@")})
    for start in ("ALTER ROLE", "GRANT SELECT", "CREATE PUBLICATION"):
        statement = project.run_to_failure()["error"]["message"].split("`")[1]
        assert statement.startswith(start)
        assert both.source.query("TABLE pg_publication") == both.slots() == []
        both.source.query(statement)
    project.run()
    both.after("DELETE FROM a WHERE id = 1")
    both.assert_equal("a")
    both.source.query("ALTER TABLE a ENABLE ROW LEVEL SECURITY")
    assert "Row security may hide rows" in project.run_to_failure(full_refresh=True)["error"]["message"]


def test_no_free_slot_fails_before_anything_is_made(project, both):
    both.fill("a")
    both.define()
    with both.source.connect() as hog:
        hog.execute(
            """SELECT pg_create_physical_replication_slot('hog_' || n, temporary => true) FROM generate_series(
                   1, current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots)) n"""
        )
        assert "SET max_replication_slots" in project.run_to_failure()["error"]["message"]
        hog.execute("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE temporary")
    assert both.source.query("TABLE pg_publication") == []


def test_the_slot_goes_by_the_destination_and_state_drop_removes_it(project, both, tmp_path):
    both.fill("a")
    both.define()
    project.run()
    first = both.slot
    both.define(destination={"schema": "elsewhere"})
    assert f"its replication slot {first} was dropped" in project.run()["notices"][0]
    assert project.command("state", "reset", project.sync).returncode == 0
    assert copied(project.run()) == ["public.a: copied afresh, since its state was reset."]
    with database.connect(project.cluster.store.url) as conn:
        assert f'rowcall_replication_lag_bytes{{sync="{project.sync}"}}' in metrics.render(conn).decode()
    with running_api(project.cluster, tmp_path) as site:
        assert "of log held" in site.client("run").get(f"/syncs/{project.sync}").text
    both.define(source={"cdc": False}, destination={"schema": "elsewhere"})
    assert f"pg_drop_replication_slot('{both.slot}')" in project.command("apply").err
    assert both.slot in project.command("state", "drop", project.sync).out
    assert both.source.query("TABLE pg_publication") == both.slots() == []


def test_a_verify_from_the_api_waits_for_a_run_of_its_own(project, both, tmp_path):
    both.fill("a", rows=20)
    both.define()
    project.run()
    both.source.query("DELETE FROM a; INSERT INTO a VALUES (0, 'a new row must not hide the deletes')")
    with running_api(project.cluster, tmp_path) as site, both.destination.connect(autocommit=False) as gate:
        gate.execute("LOCK a")
        client, path = site.client("run"), f"/v1/syncs/{project.sync}"
        cancelled = client.post(f"{path}/verify", json={}).json()["job_run_id"]
        client.post(f"/v1/runs/{cancelled}/cancel").raise_for_status()
        assert [run["status"] for run in runs_of(project)] == ["completed", "cancelled", "cancelled"]
        verify = client.post(f"{path}/verify", json={}).json()["job_run_id"]
        assert [client.post(f"{path}/{kind}", json={}).status_code for kind in ("verify", "runs")] == [409, 409]
        with database.connect(project.cluster.store.url) as conn:
            lines = metrics.render(conn).decode().splitlines()
        series = [line.rpartition(" ")[0] for line in lines if project.sync in line]
        assert len(series) == len(set(series))
    wait_until(lambda: runs_of(project)[-1]["ended_at"], "the brake")
    *_, first, held = runs_of(project)
    assert (first["error_code"], held["error_code"]) == ("mass_delete", "upstream_failed")
    assert f"rowcall resume {first['job_run_id']} --allow-mass-delete" in project.command("show", verify).out
    assert project.command("resume", first["job_run_id"], "--allow-mass-delete").returncode == 0
    found = project.command("verify", project.sync, "--job-run-id", verify, "--json").receipt
    assert (found["status"], found["compared"], found["behind"], len(runs_of(project))) == ("equal", 1, 0, 5)


def runs_of(project):
    query = "SELECT * FROM sync_runs WHERE sync = %s ORDER BY id"
    return project.cluster.store.query(query, [project.sync])


def test_follow_applies_changes_until_it_is_interrupted(project, both):
    both.fill("a", "b")
    both.define()
    command = project.start_command("run", project.sync, "--follow", "--json")
    wait_until(lambda: both.destination.rows("a"), "the copy")
    wait_until(lambda: both.slots()[0]["active"] and len(runs_of(project)) > 1, "the next run to listen")
    both.destination.query("TRUNCATE b")  # Too late for the run's survey, so only publishing can find it out.
    both.source.query("DELETE FROM a WHERE id = 1; DELETE FROM b WHERE id = 1")
    wait_until(lambda: len(both.destination.rows("a")) == 2, "the change")
    both.assert_equal("a", "b")
    wait_until(lambda: (last := runs_of(project)[-1])["ended_at"] is None and not last["restarts"], "the next run")
    command.send_signal(signal.SIGINT)
    command.finish()
    assert command.returncode == 0
    assert [json.loads(line)["counts"]["read"] for line in command.out.splitlines()] == [6, 3]


def test_a_continuous_sync_keeps_one_empty_run_and_makes_way_for_others(project, both):
    both.fill("a")
    both.define(schedule="continuous")
    assert project.command("apply").returncode == 0
    with database.connect(project.cluster.store.url) as conn:
        try:
            start_due_runs(conn)
            wait_until(lambda: len(runs_of(project)) == 2, "the next run")
            empty = runs_of(project)[1]["id"]
            wait_until(lambda: runs_of(project)[-1]["id"] > empty, "a quiet run to end")
            both.source.query("UPDATE a SET name = 'new'")
            wait_until(lambda: empty not in [run["id"] for run in runs_of(project)], "the quiet run to go")
            both.assert_equal("a")
            assert project.run()["status"] == "completed"
        finally:
            definitions.prune(conn, project.sync)
