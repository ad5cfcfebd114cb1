"""The metrics say what real runs did."""

import math
import threading
from dataclasses import replace

from rowcall.connectors.testing import LoopbackServer, Reply
from rowcall.service import metrics, projects, stores
from support.error_text import define_to_http, refusing, set_settings
from support.processes import PATIENCE_SECONDS, wait_until

AGE = "rowcall_last_success_age_seconds"


def apply(project):
    with stores.connect(project.cluster.store.url) as conn:
        stores.apply(conn, list(projects.load(project.file).syncs.values()))


def test_rows_poison_and_error_text_are_counted_and_outlive_their_runs(private_cluster, project_on, scrape):
    cluster = private_cluster(processes=1)
    project = project_on(cluster)
    set_settings(cluster.store, capture_error_detail="true", max_error_length="100")
    project.file.with_name("rows.csv").write_text("id,name\n1,anvil\n2\n3,kettle\n4,lantern\n")
    with LoopbackServer(refusing("3", 3, words="long " * 100)) as crm:
        define_to_http(project, {"type": "file", "path": "rows.csv"}, crm)
        project.run()
        define_to_http(project, {"type": "file", "path": "rows.csv"}, crm, dead_letters=False, capture_errors=False)
        project.run()
    cluster.store.query("DELETE FROM sync_runs")

    found, sync = scrape(cluster.store), project.sync

    assert found.of("rowcall_runs_total", sync) == {"completed_with_failures": 2}
    assert found.of("rowcall_rows_total", sync) == {"delivered": 4, "failed": 2, "dead_lettered": 1, "dropped": 1}
    assert found.of("rowcall_ingest_poison_total", sync) == {"parked/length_mismatch": 1, "dropped/length_mismatch": 1}
    for kind in ("captured", "clipped", "suppressed"):
        assert found.value(f"rowcall_failed_records_error_{kind}_total", sync=sync) == 1
    assert found.value("rowcall_owed_rows", sync=sync) == found.value("rowcall_dead_letters", sync=sync) == 1
    assert found.value("rowcall_worker_processes") == 1
    assert {row["name"] for row in cluster.store.query("SELECT name FROM sync_counters")} <= {
        sample.name for sample in found.samples
    }


def test_the_age_of_the_last_success_is_endless_until_there_is_one_and_a_failure_does_not_reset_it(
    project, api, scrape
):
    store = project.cluster.store
    project.define(api.source("link"))
    apply(project)
    assert scrape().value(AGE, sync=project.sync) == math.inf

    project.run()
    assert scrape().value(AGE, sync=project.sync) < math.inf

    store.query("UPDATE sync_definitions SET succeeded_at = now() - interval '2 days' WHERE name = %s", [project.sync])
    api.on_request(lambda request: Reply({}, status=401))
    project.run_to_failure()
    assert scrape().value(AGE, sync=project.sync) >= 2 * 86400
    assert scrape().of("rowcall_runs_total", project.sync) == {"completed": 1, "failed": 1}

    store.query("UPDATE sync_definitions SET pruned_at = now() WHERE name = %s", [project.sync])
    assert scrape().of(AGE, project.sync) == {}


def test_a_run_shows_as_queued_then_running_and_its_dead_worker_as_an_expired_lease(
    private_cluster, project_on, api, scrape
):
    cluster = private_cluster(workers=0, variables={"ROWCALL_LEASE": "2s"})
    project, reached, released = project_on(cluster), threading.Event(), threading.Event()
    api.on_request(lambda request: reached.set() or replace(api.page(request), held_until=released))
    project.define(api.source("link"))

    def of(name):
        return scrape(cluster.store).of(name, project.sync)

    assert project.command("run", project.sync, "--detach").returncode == 0
    assert of("rowcall_live_runs") == {"queued": 1}
    assert of("rowcall_live_run_age_seconds")[""] > 0
    assert scrape(cluster.store).value("rowcall_worker_processes") == 0

    [doomed] = cluster.start_workers(processes=1)
    assert reached.wait(PATIENCE_SECONDS)
    assert of("rowcall_live_runs") == {"running": 1}

    doomed.stop()
    released.set()
    cluster.start_workers(processes=1)
    wait_until(lambda: of("rowcall_runs_total"), "the run to end")
    assert of("rowcall_expired_leases_total")[""] >= 1
    assert of("rowcall_live_runs") == of("rowcall_live_run_age_seconds") == {}


def test_the_inbox_is_measured_for_each_sync(project, api, scrape):
    project.define(api.source("link"))
    apply(project)
    store = project.cluster.store
    store.query("INSERT INTO sync_inbox (sync, body) SELECT %s, '{}' FROM generate_series(1, 3)", [project.sync])

    assert scrape().value("rowcall_inbox_messages", sync=project.sync) == 3


def test_every_series_has_help_and_is_there_before_the_first_run_so_that_no_run_adds_one(project, api, scrape):
    def series():
        return [(each.name, each.labels) for each in scrape().samples if each.labels.get("sync") == project.sync]

    project.define(api.source("link"))
    apply(project)
    before = series()
    project.run()

    assert series() == before
    assert all(family.documentation and family.samples for family in scrape().families)


def test_a_scrape_does_not_touch_failed_records_or_slices(project, api):
    project.define(api.source("link"))
    project.run()

    with stores.connect(project.cluster.store.url) as conn, conn.transaction():
        metrics.render(conn)
        locked = conn.execute("SELECT relation::regclass::text FROM pg_locks WHERE pid = pg_backend_pid()").fetchall()

    assert ("sync_counters",) in locked
    assert not {("sync_failed_records",), ("sync_slices",), ("sync_journal",)} & set(locked)
