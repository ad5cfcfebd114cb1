"""When the local stack starts, is shared, and stops."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

from rowcall.service.local import attach
from support.postgres import Database
from support.processes import PATIENCE_SECONDS, wait_until


def test_a_run_needs_no_service_and_leaves_nothing_running(local):
    run = local.command("run", "orders", "--json")

    assert local.processes() == []
    assert not local.socket_folder().exists()
    assert (run.returncode, run.receipt["counts"]["delivered"]) == (0, 100)
    assert local.has_every_row()


def test_two_commands_started_together_share_one_stack(local):
    holders = [local.hold(), local.hold()]
    urls = {holder.stdout.readline().strip() for holder in holders}
    supervisor = local.supervisor()

    holders[0].communicate()
    assert Database(urls.pop()).query("SELECT 1 AS one") == [{"one": 1}]
    assert urls == set()
    assert local.supervisor() == supervisor

    holders[1].communicate()
    assert local.processes() == []


def test_two_runs_started_together_share_one_worker(local):
    reached, released = local.stall_api()
    runs = [local.start("run", name) for name in ("orders", "refunds")]
    assert reached.wait(PATIENCE_SECONDS)
    wait_until(lambda: local.command("runs", "--json").out.count("\n") == 2, "both runs to exist")
    released.set()

    assert [run.finish().returncode for run in runs] == [0, 0]
    assert (local.home / "stack" / "supervisor.log").read_text().count("worker.started") == 1
    assert local.processes() == []
    assert local.has_every_row("orders")
    assert local.has_every_row("refunds")


def test_commands_that_arrive_while_the_stack_stops_get_a_new_one(local):
    def visit(_):
        with attach(local.home, worker=False) as stack:
            return Database(stack.warehouse_url).query("SELECT 1 AS one")

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(visit, range(16))) == [[{"one": 1}]] * 16
    local.wait_until_stopped()


def test_a_command_that_only_reads_starts_postgres_alone(local):
    with attach(local.home, worker=False):
        assert local.server("postgres -D")
        assert local.processes("redis-server") == local.processes("rowcall worker") == []


def test_a_detached_run_holds_the_stack_until_it_ends(local):
    reached, released = local.stall_api()

    assert local.command("run", "orders", "--detach").returncode == 0
    assert reached.wait(PATIENCE_SECONDS)
    assert local.command("runs").returncode == 0
    assert local.server("rowcall worker")

    released.set()
    local.wait_until_stopped()
    assert local.has_every_row()


def test_a_killed_command_counts_as_having_left(local):
    holder = local.hold(worker=True)
    assert holder.stdout.readline().startswith("postgresql://")
    assert local.processes()

    holder.kill()

    local.wait_until_stopped()


def test_ctrl_c_reaches_only_the_command(local):
    starter = local.hold(start_new_session=True)
    starter.stdout.readline()

    with attach(local.home, worker=False) as stack, Database(stack.warehouse_url).connect() as session:
        os.killpg(starter.pid, signal.SIGINT)
        assert "KeyboardInterrupt" in starter.communicate(timeout=PATIENCE_SECONDS)[1]
        assert session.execute("SELECT 1 AS one").fetchone() == {"one": 1}


def test_a_command_whose_variable_differs_from_the_busy_workers_is_refused(local):
    reached, _ = local.stall_api()
    local.command("run", "orders", "--detach")
    assert reached.wait(PATIENCE_SECONDS)

    token = local.command("run", "refunds", SHOP_TOKEN="second-secret")
    proxy = local.command("run", "refunds", NO_PROXY="127.0.0.1")

    assert (token.returncode, proxy.returncode) == (2, 2)
    assert "SHOP_TOKEN" in token.err
    assert "NO_PROXY" in proxy.err
    assert "-secret" not in token.out + token.err
    assert local.command("run", "refunds", "--detach", UNRELATED="anything").returncode == 0


def test_an_idle_worker_gives_way_to_one_with_the_new_variables(local):
    with attach(local.home, worker=False):
        assert local.command("run", "orders").returncode == 0
        assert local.command("run", "refunds", SHOP_TOKEN="second-secret").returncode == 0

    assert local.api.requests[-1].headers["Authorization"] == "Bearer second-secret"
    written = b"".join(path.read_bytes() for path in local.home.rglob("*") if path.is_file())
    assert b"first-secret" not in written
    assert b"second-secret" not in written
