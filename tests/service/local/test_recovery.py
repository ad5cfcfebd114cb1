"""What happens when a process of the local stack dies."""

import os
import signal

import psycopg
import pytest

from rowcall.records.errors import Unavailable
from rowcall.service.local import attach
from rowcall.service.local.home import MAX_LOG_BYTES
from support.postgres import Database
from support.processes import PATIENCE_SECONDS, wait_until

QUICK_LEASES = {"ROWCALL_LEASE": "2s"}


@pytest.mark.parametrize("server", ["rowcall worker", "redis-server", "postgres -D"])
def test_a_run_outlives_a_killed_server(local, server):
    reached, released = local.stall_api()
    run = local.start("run", "orders", **QUICK_LEASES)
    assert reached.wait(PATIENCE_SECONDS)

    local.server(server).kill()
    released.set()

    assert run.finish().returncode == 0, run.err
    assert local.processes() == []
    assert local.has_every_row()


def test_a_killed_supervisor_takes_its_children_along_and_the_next_command_carries_on(local):
    reached, released = local.stall_api()
    local.command("run", "orders", "--job-run-id", "first", "--detach", **QUICK_LEASES)
    assert reached.wait(PATIENCE_SECONDS)

    local.supervisor().kill()

    local.wait_until_stopped()
    released.set()
    assert local.command("run", "orders", "--job-run-id", "first", **QUICK_LEASES).returncode == 0
    assert local.has_every_row()


def test_a_command_right_behind_a_killed_supervisor_finds_the_data_whole(local):
    holder = local.hold()
    Database(holder.stdout.readline().strip()).query("CREATE TABLE kept AS SELECT 1 AS id")

    local.supervisor().kill()

    with attach(local.home, worker=False) as stack:
        assert Database(stack.warehouse_url).rows("kept") == [{"id": 1}]
    assert local.processes() == []


def test_an_interrupted_initdb_is_done_again(local):
    holder = local.hold()
    wait_until((local.home / "stack" / "postgres.new" / "PG_VERSION").exists, "initdb to be under way")

    local.supervisor().kill()

    holder.communicate(timeout=PATIENCE_SECONDS)
    with attach(local.home, worker=False) as stack:
        assert Database(stack.warehouse_url).query("SELECT 1 AS one") == [{"one": 1}]


def test_a_stale_pid_file_that_names_a_living_process_is_no_obstacle(local):
    with attach(local.home, worker=False):
        cluster = local.home / "stack" / "postgres"
        _, rest = (cluster / "postmaster.pid").read_text().split("\n", 1)
    bystander = local.popen(["cat"], user=cluster.stat().st_uid if os.geteuid() == 0 else None)
    (cluster / "postmaster.pid").write_text(f"{bystander.pid}\n{rest}")

    with attach(local.home, worker=False) as stack:
        assert Database(stack.warehouse_url).query("SELECT 1 AS one") == [{"one": 1}]
    assert bystander.poll() is None


def test_a_worker_that_cannot_stay_up_ends_the_stack_and_its_log_is_named(local, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import os, sys\nif 'worker' in sys.orig_argv: os._exit(1)\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    with pytest.raises(Unavailable, match=r"worker\.log"), attach(local.home, worker=True) as stack:
        Database(stack.database_url).query("SELECT pg_sleep(%s)", [PATIENCE_SECONDS])

    assert local.processes() == []


def test_a_postgres_that_cannot_start_is_reported_with_its_log(local):
    with attach(local.home, worker=False):
        (local.home / "stack" / "postgres" / "postgresql.auto.conf").write_text("no_such_setting = 1\n")

    with pytest.raises(Unavailable, match=r"postgres\.log"), attach(local.home, worker=False):
        pass

    assert "no_such_setting" in (local.home / "stack" / "postgres.log").read_text()
    assert local.processes() == []


@pytest.mark.parametrize(("number", "reason"), [(signal.SIGTERM, "by a signal"), (signal.SIGKILL, "unexpectedly")])
def test_a_command_that_loses_its_supervisor_is_told_why(local, number, reason):
    with pytest.raises(Unavailable, match=reason), attach(local.home, worker=False) as stack:
        local.supervisor().send_signal(number)
        local.wait_until_stopped()
        psycopg.connect(stack.database_url)


def test_logs_are_bounded(local):
    log = local.home / "stack" / "postgres.log"
    older = log.with_name("postgres.log.1")
    with attach(local.home, worker=False):
        with log.open("ab") as file:
            file.write(b"x" * 2 * MAX_LOG_BYTES)
        wait_until(older.exists, "the log to be trimmed")

    assert log.stat().st_size < 10_000
    assert older.stat().st_size <= MAX_LOG_BYTES
