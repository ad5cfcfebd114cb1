import json
import threading
from contextlib import ExitStack
from dataclasses import replace

import pytest

from rowcall.service import projects, stores
from support.cluster import ROWCALL, running_cluster
from support.processes import Process, wait_until

YEARLY = "0 0 29 2 *"  # So that only the tests make it tick.


def beat_for(cluster, log, *options):
    return Process([*ROWCALL, "beat", *options], log, variables=cluster.variables)


@pytest.fixture(scope="module")
def cluster(postgres, tmp_path_factory):
    """With two beats, which start before any sync is applied."""
    directory = tmp_path_factory.mktemp("cluster")
    with running_cluster(postgres, directory) as cluster, ExitStack() as stack:
        cluster.beats = [
            stack.enter_context(beat_for(cluster, directory / f"{name}.log", "--log-format", "json")) for name in "ab"
        ]
        for beat in cluster.beats:
            beat.wait_for_log("beat.ready")
        yield cluster


def apply(project, api, schedule=YEARLY, **keys):
    project.define(api.source("link"), schedule=schedule, **keys)
    with stores.connect(project.cluster.store.url) as conn:
        stores.apply(conn, list(projects.load(project.file).syncs.values()))


def definition(project):
    query = "SELECT *, next_tick_at > now() AS is_ahead FROM sync_definitions WHERE name = %s"
    return project.cluster.store.query(query, [project.sync])[0]


def make_due(project, ago="0s"):
    query = "UPDATE sync_definitions SET next_tick_at = now() - %s::interval WHERE name = %s"
    project.cluster.store.query(query, [ago, project.sync])


def statuses(project):
    query = "SELECT status FROM sync_runs WHERE sync = %s ORDER BY id"
    return [run["status"] for run in project.cluster.store.query(query, [project.sync])]


def settled_statuses(project):
    wait_until(lambda: definition(project)["is_ahead"], "the tick to be taken")
    wait_until(lambda: not {"queued", "running"} & set(statuses(project)), "the runs to end")
    return statuses(project)


def test_two_beats_start_each_tick_once_with_no_restart(project_on, cluster, api):
    many = [project_on(cluster) for _ in range(8)]
    for project in many:
        apply(project, api)
    query = "UPDATE sync_definitions SET next_tick_at = now() WHERE name = ANY(%s)"
    cluster.store.query(query, [[project.sync for project in many]])
    for project in many:
        assert settled_statuses(project) == ["completed"]
        assert project.rows() == api.rows
    events = [json.loads(line) for beat in cluster.beats for line in beat.log().splitlines()]
    started = [event for event in events if event.get("sync") == many[0].sync]
    assert [(event["event"], event["level"], event["cause"]) for event in started] == [
        ("run.started", "INFO", "schedule")
    ]


def test_years_of_missed_ticks_lead_to_one_run(project, api):
    apply(project, api)
    make_due(project, "20 years")
    assert settled_statuses(project) == ["completed"]


def test_a_tick_during_a_live_run_leads_to_one_run_after_it(project, project_on, cluster, api):
    released = threading.Event()
    api.on_request(lambda request: replace(api.page(request), held_until=released))
    witness = project_on(cluster)
    for scheduled in (project, witness):
        apply(scheduled, api)
    project.command("run", project.sync, "--detach")
    make_due(project)
    make_due(witness)
    wait_until(lambda: statuses(witness), "a beat to pass over the earlier tick")
    assert (len(statuses(project)), definition(project)["is_ahead"]) == (1, False)
    released.set()
    assert settled_statuses(project) == ["completed", "completed"]
    assert settled_statuses(witness) == ["completed"]


def test_only_a_changed_schedule_moves_the_next_tick(project, api):
    apply(project, api)
    project.cluster.store.query(
        "UPDATE sync_definitions SET next_tick_at = '2999-01-01' WHERE name = %s", [project.sync]
    )
    apply(project, api, concurrency=2)
    assert definition(project)["next_tick_at"].year == 2999
    apply(project, api, timezone="Asia/Tokyo")
    assert f"{definition(project)['next_tick_at']:%m-%d %H:%M}" == "02-28 15:00"
    apply(project, api, schedule=None)
    assert definition(project)["next_tick_at"] is None


@pytest.mark.parametrize(
    ("damage", "event"),
    [("definition = '{}'", "run.not_started"), ("timezone = 'Mars/Olympus'", "schedule.unreadable")],
)
def test_a_sync_that_cannot_start_is_logged_and_stops_no_other(project, project_on, cluster, api, damage, event):
    broken = project_on(cluster)
    for scheduled in (broken, project):
        apply(scheduled, api)
    cluster.store.query(f"UPDATE sync_definitions SET {damage} WHERE name = %s", [broken.sync])
    make_due(broken, "1h")
    make_due(project)
    assert (settled_statuses(broken), settled_statuses(project)) == ([], ["completed"])
    lines = [json.loads(line) for beat in cluster.beats for line in beat.log().splitlines() if broken.sync in line]
    assert [line["event"] for line in lines] == [event]


def test_ticks_go_on_while_the_broker_is_down(private_cluster, project_on, api, tmp_path):
    project = project_on(private_cluster(workers=0))
    project.cluster.broker.stop()
    with beat_for(project.cluster, tmp_path / "beat.log") as beat:
        beat.wait_for_log("broker.unavailable")
        apply(project, api)
        make_due(project)
        assert wait_until(lambda: statuses(project), "the tick") == ["queued"]


def test_apply_mentions_syncs_that_left_the_file_and_prune_stops_those_of_its_workspace(private_cluster, project_on):
    project = project_on(private_cluster(workers=0))
    sync = {"source": {"type": "ingest"}, "destination": {"type": "file", "path": "out.jsonl"}, "mode": "append"}

    def apply_file(workspace, names, *options):
        project.write({"workspace": workspace, "syncs": {name: sync | {"schedule": YEARLY} for name in names}})
        return project.command("apply", *options)

    def active():
        query = "SELECT name FROM sync_definitions WHERE ingests OR next_tick_at IS NOT NULL ORDER BY name"
        return [row["name"] for row in project.cluster.store.query(query)]

    apply_file("other", ["theirs"])
    apply_file("shop", ["kept", "gone"])
    assert "gone. Their schedules and ingestion go on until `rowcall apply --prune`" in apply_file("shop", ["kept"]).err
    assert active() == ["gone", "kept", "theirs"]
    assert "Pruned 1 sync: gone." in apply_file("shop", ["kept"], "--prune").out
    assert active() == ["kept", "theirs"]
    assert project.command("failures", "--sync", "gone").returncode == 0
    assert apply_file("shop", ["kept", "gone"]).err == ""
    assert active() == ["gone", "kept", "theirs"]


def test_beat_with_no_cluster_says_what_to_set_or_to_use_up(project):
    command = project.command("beat", variables={"ROWCALL_DATABASE_URL": None, "ROWCALL_BROKER_URL": None})
    assert command.returncode == 2
    assert all(words in command.err for words in ("ROWCALL_DATABASE_URL", "ROWCALL_BROKER_URL", "rowcall up"))


def test_an_unknown_log_format_is_refused(project):
    command = project.command("beat", variables={"ROWCALL_LOG_FORMAT": "xml"})
    assert (command.returncode, command.err) == (2, "ROWCALL_LOG_FORMAT must be text or json.\n")


def test_a_tick_of_verify_runs_the_sync_then_verifies_and_notifies(project, api, receiver):
    keys = {"mode": "mirror", "key": ["id"], "changes_only": True, "notify": {"url": receiver.url}}
    apply(project, api, schedule=None, verify={"schedule": YEARLY, "repair": True}, **keys)
    project.run()
    project.warehouse.query(f"UPDATE {project.table} SET name = 'edited' WHERE id = 10")
    api.rows[1]["name"] = "new"
    project.cluster.store.query("UPDATE sync_definitions SET next_verify_at = now() WHERE name = %s", [project.sync])
    wait_until(lambda: len(receiver.requests) == 3, "the notifications")
    receipts = sorted((json.loads(request.body) for request in receiver.requests), key=lambda it: "verification" in it)
    assert sorted(receipt["counts"]["delivered"] for receipt in receipts) == [1, 1, 95]
    assert (receipts[-1]["verification"]["status"], receipts[-1]["verification"]["repaired"]) == ("equal", 1)
    assert project.rows() == api.rows
    assert statuses(project) == ["completed"] * 3
    assert definition(project)["verify_follows"] is None
