"""One snapshot for all tables, failures that stay in their group, and going on after them."""

import subprocess
import uuid

import pytest

from rowcall.records.advice import first_step
from support.databases import Databases, statuses
from support.processes import wait_until

BALANCES = """
    SELECT (SELECT sum(abalance) FROM pgbench_accounts) AS a, (SELECT sum(tbalance) FROM pgbench_tellers) AS t,
           (SELECT sum(bbalance) FROM pgbench_branches) AS b, (SELECT sum(delta) FROM pgbench_history) AS h"""


def test_a_table_that_cannot_be_read_fails_by_name_with_its_group_and_resume_does_only_those(project, both):
    both.fill("open", "secret", "child")
    role = f"reader_{uuid.uuid4().hex[:8]}"
    both.source.query(
        f"ALTER TABLE child ADD FOREIGN KEY (id) REFERENCES secret; CREATE ROLE {role} LOGIN;"
        f"GRANT SELECT ON open, child TO {role}"
    )
    both.define(mode="append", source={"url": both.source.url.replace("rowcall@", f"{role}@")})
    receipt = project.run_to_failure()
    assert statuses(receipt) == {
        "public.child": "linked_table_failed",
        "public.open": "completed",
        "public.secret": "source_refused",
    }
    assert receipt["error"]["code"] == "source_refused"
    assert receipt["error"]["message"].startswith("2 of 3 tables failed, and the others are published. public.secret: ")
    assert first_step(receipt["advice"]).endswith(f"tables that are not done: rowcall resume {receipt['job_run_id']}")
    assert (receipt["counts"]["delivered"], receipt["proof"]) == (3, None)

    both.source.query(f"GRANT SELECT ON secret TO {role}; UPDATE child SET name = 'edited'")
    resumed = project.command("resume", receipt["job_run_id"], "--json").receipt
    assert (resumed["status"], resumed["counts"]["delivered"], resumed["proof"]["checks"]) == ("completed", 9, [])
    assert "later moment than the others: public.child and public.secret." in resumed["notices"][0]
    assert both.made() == ["public.child", "public.open", "public.secret"]
    both.assert_equal("open", "secret", "child")


def test_a_brake_on_one_table_holds_back_its_group_until_it_is_allowed(project, both):
    both.fill("parent", "child", "other")
    both.source.query("ALTER TABLE child ADD FOREIGN KEY (id) REFERENCES parent")
    both.define()
    project.run()
    both.source.query("DELETE FROM child; UPDATE parent SET name = 'new'; UPDATE other SET name = 'new'")
    receipt = project.run_to_failure()
    assert statuses(receipt) == {
        "public.child": "mass_delete",
        "public.other": "completed",
        "public.parent": "mass_delete",
    }
    assert "published. public.child: This run would" in receipt["error"]["message"]
    assert both.destination.rows("parent")[0]["name"] == "row 1"
    resumed = project.command("resume", receipt["job_run_id"], "--allow-mass-delete", "--json").receipt
    assert {resumed["status"], *statuses(resumed).values()} == {"completed"}  # One left live would block the next run.
    both.assert_equal("parent", "child", "other")


def test_nothing_is_published_until_all_are_staged_and_all_show_one_moment(project, both):
    both.fill("a", "b", "z")
    both.define(per_table={"b": {"mode": "append", "incremental": {"field": "id"}}})
    with both.held_at("z") as (command, gate):
        gate.execute("INSERT INTO z VALUES (4, 'late'); INSERT INTO b VALUES (4, 'late')")
        assert not {"public.a", "public.b"} & set(both.made())
    assert command.finish().receipt["counts"]["delivered"] == 9
    project.run()
    both.assert_equal("a", "b", "z")


@pytest.mark.parametrize(
    "change",
    [
        "TRUNCATE z; INSERT INTO z VALUES (7, 'new')",
        "ALTER TABLE z RENAME TO gone; ALTER TABLE y RENAME TO z; ALTER TABLE gone RENAME TO y",
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE state = 'idle in transaction' AND "
        "datname = current_database() AND application_name = 'rowcall'; DELETE FROM z WHERE id = 1",
    ],
    ids=["truncated", "swapped", "holder_ended"],
)
def test_all_start_over_in_a_new_snapshot(project, both, change):
    both.fill("a", "m", "z")
    both.fill("y", rows=5)
    both.define(["a", "m", "z"], concurrency=1)
    with both.held_at("m") as (command, gate):
        gate.execute(f"{change}; UPDATE a SET name = 'edited'")
    assert command.finish().receipt["proof"]["checks"] == ["snapshot"]
    both.assert_equal("a", "m", "z")
    assert both.made() == ["public.a", "public.m", "public.z"]


def test_cancel_publishes_nothing_and_resume_goes_on(project, both):
    both.fill("a", "z")
    both.define(mode="append")
    with both.held_at("z") as (command, _):
        [run] = project.cluster.store.query("SELECT job_run_id FROM sync_runs WHERE sync = %s", [project.sync])
        cancelled = project.command("cancel", run["job_run_id"], "--json").receipt
        assert (cancelled["status"], set(statuses(cancelled).values())) == ("cancelled", {"cancelled"})
        assert command.finish().returncode == 1
    assert project.command("resume", run["job_run_id"]).returncode == 0
    both.assert_equal("a", "z")
    assert both.made() == ["public.a", "public.z"]


def test_a_table_that_has_lost_rows_is_restored_with_its_group(project, both):
    both.fill("parent", "child", "other")
    both.source.query("ALTER TABLE child ADD FOREIGN KEY (id) REFERENCES parent")
    both.define(changes_only=True)
    project.run()
    both.destination.query("DELETE FROM child WHERE id = 2")
    assert project.run()["counts"]["delivered"] == 1
    both.assert_equal("parent", "child", "other")


def test_a_table_that_has_lost_rows_is_restored_where_it_has_no_group(project, both):
    both.fill("alone", "other")
    both.define(changes_only=True)
    project.run()
    both.destination.query("DELETE FROM alone WHERE id = 2")
    receipt = project.run()
    assert (set(statuses(receipt).values()), receipt["counts"]["delivered"]) == ({"completed"}, 1)
    both.assert_equal("alone", "other")


def test_a_table_that_starts_over_by_itself_stays_in_the_snapshot(project, both):
    both.fill("z")
    both.source.query("CREATE VIEW gated AS SELECT z.* FROM z, pg_advisory_xact_lock_shared(1)")
    both.define()
    with both.source.connect(autocommit=False) as gate:
        gate.execute("SELECT pg_advisory_xact_lock(1); UPDATE z SET name = 'after the snapshot'")
        command = project.start_command("run", project.sync, "--table", "gated", "--json")
        waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
        wait_until(lambda: both.source.query(waiting), "the read")
        both.destination.query(f"DROP TABLE {', '.join(both.made())}")  # Its staging.
    assert command.finish().receipt["proof"]["checks"] == ["snapshot"]
    assert {row["name"] for row in both.destination.query("TABLE gated")} == {"row 1", "row 2", "row 3"}


def test_under_pgbench_each_copy_balances_with_one_process_and_with_a_worker_killed(
    project_on, private_cluster, postgres
):
    project = project_on(private_cluster(processes=1, variables={"ROWCALL_LEASE": "1s"}))
    both = Databases(project, postgres)
    subprocess.run(["pgbench", "--initialize", "--quiet", "--init-steps=dtGp", both.source.url], check=True)
    both.source.query("DELETE FROM pgbench_accounts WHERE aid > 50000")
    both.define()
    script = project.file.parent / "transfer.sql"
    script.write_text("""\\set aid random(1, 50000)
        \\set tid random(1, 10)
        \\set delta random(1, 5000)
        BEGIN;
        UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;
        UPDATE pgbench_tellers SET tbalance = tbalance + :delta WHERE tid = :tid;
        UPDATE pgbench_branches SET bbalance = bbalance + :delta;
        INSERT INTO pgbench_history (tid, bid, aid, delta) VALUES (:tid, 1, :aid, :delta);
        END;""")

    def balance():
        [total] = set(both.destination.query(BALANCES)[0].values())
        return total

    with subprocess.Popen(["pgbench", "-n", "--time=170", "--rate=200", "-f", script, both.source.url]) as writer:
        try:
            wait_until(lambda: both.source.query("SELECT 1 FROM pgbench_history"), "a transfer")
            project.run()
            first = balance()
            command = project.start_command("run", project.sync, "--json")
            staged = "SELECT 1 FROM sync_runs WHERE whole_id IS NOT NULL AND phase = 'reading' AND staged > 0"
            wait_until(lambda: project.cluster.store.query(staged), "a table to be half read")
            project.cluster.workers[0].stop()
            project.cluster.start_workers(processes=2)
            assert command.finish().receipt["proof"]["checks"] == ["snapshot"]
            assert balance() > first
        finally:
            writer.kill()
