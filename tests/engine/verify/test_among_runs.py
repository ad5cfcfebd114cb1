"""A verify among the sync's other runs, its workers' deaths and its source's writers. Also of many tables at once."""

import threading
from random import Random

import pytest

from rowcall import UsageError
from rowcall.connectors.testing import Reply
from support.databases import SHOP, SHOP_ROWS, SHOP_TABLES, Databases
from support.verifying import counts, in_order, named


def test_many_tables_are_verified_and_repaired_together(project, postgres):
    both = Databases(project, postgres)
    both.source.query(SHOP + SHOP_ROWS)
    both.destination.query(SHOP)
    both.define()
    project.run()
    both.destination.query(
        "DELETE FROM payment WHERE id = 30; DELETE FROM customer WHERE id = 30;"
        "UPDATE log SET line = '' WHERE at IS NULL; INSERT INTO nothing VALUES (1)"
    )
    result = project.verify()
    assert {name: counts(table)[1] for name, table in result["tables"].items() if table["status"] != "equal"} == {
        "public.Order Lines": {"compared": 60, "missing": 2},
        "public.customer": {"compared": 30, "missing": 1},
        "public.payment": {"compared": 30, "missing": 1},
        "public.log": {"compared": 3, "missing": 1, "extra": 1},
        "public.nothing": {"extra": 1},
    }
    assert (result["status"], result["missing"], len(result["tables"])) == ("different", 5, len(SHOP_TABLES) - 1)
    assert {"table": "public.Order Lines", "record": [30, 2], "kind": "missing", "columns": []} in result["differences"]

    assert list(project.verify(tables="staff")["tables"]) == ["public.staff"]
    standing = "SELECT sum(differences) FROM sync_verdicts WHERE whole = %s"
    assert project.cluster.store.query(standing, [project.sync]) == [{"sum": 7}]

    result = project.verify(repair=True, allow_mass_delete=True)
    assert counts(result) == ("equal", {"compared": result["compared"], "repaired": 8})
    both.assert_equal(*SHOP_TABLES)
    assert project.cluster.store.query(standing, [project.sync]) == [{"sum": 0}]
    assert not [name for name in both.made() if "_rowcall_" in name]


@pytest.mark.parametrize("repair", [False, True])
def test_a_failed_run_can_be_resumed_after_a_verify_and_undoes_no_repair(project, api, repair):
    project.define(api.source("link", size=50), mode="upsert", key=["id"])
    project.run()
    api.rows[0]["name"] = "second"
    api.on_request(lambda request: Reply(status=401) if api.start_of(request) else None)
    failed = project.run_to_failure()
    assert project.verify()["status"] == "failed"
    api.clear_hooks()
    api.rows[0]["name"] = "third"
    assert project.verify(repair=repair)["status"] == ("equal" if repair else "different")
    assert project.command("resume", failed["job_run_id"]).returncode == 0
    assert project.rows()[0]["name"] == ("third" if repair else "second")


def test_a_verify_keeps_other_runs_out_and_survives_its_worker(private_cluster, project_on, api):
    cluster = private_cluster(processes=1, variables={"ROWCALL_LEASE": "1s"})
    project, reached, killed = project_on(cluster), threading.Event(), threading.Event()
    project.define(api.source("link", size=20), mode="mirror", key=["id"])
    project.run()
    project.warehouse.query(f"DELETE FROM {project.table} WHERE id IN (10, 900)")

    def hold(request):
        if api.start_of(request) == 60:
            reached.set()
            killed.wait(60)

    api.on_request(hold)
    command = project.start_command("verify", project.sync, "--json")
    assert reached.wait(60)
    with pytest.raises(UsageError, match="already has a live run"):
        project.run()
    cluster.workers[0].stop()
    killed.set()
    cluster.start_workers(processes=1)
    assert counts(command.finish().receipt) == ("different", {"compared": 95, "missing": 2})
    assert not cluster.store.query("SELECT FROM sync_row_hashes UNION ALL SELECT FROM sync_suspect_rows")


def test_a_steady_writer_raises_no_false_alarm_and_hides_no_damage(either_path):
    copy, stopped, random = either_path, threading.Event(), Random(7)
    copy.load(3000, mode="upsert", incremental={"field": "at"})
    copy.damage("UPDATE {t} SET amount = 0 WHERE id = 2001; DELETE FROM {t} WHERE id = 2003")

    def write():
        with copy.origin.connect() as conn:
            while not stopped.wait(0.002):
                conn.execute(
                    f"INSERT INTO {copy.project.table} VALUES (%s, 'new', 1, now())"
                    " ON CONFLICT (id) DO UPDATE SET name = clock_timestamp(), at = now()",
                    [2 * random.randrange(2000)],
                )

    writer = threading.Thread(target=write)
    writer.start()
    try:
        result = copy.project.verify()
    finally:
        stopped.set()
        writer.join()
    assert named(result) == in_order((2001, "changed", "amount"), (2003, "missing"))
    assert result["behind"]
