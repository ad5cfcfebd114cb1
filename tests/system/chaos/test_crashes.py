"""A fixed set of schedules. `make chaos` draws many more."""

import pytest

from system.chaos.harness import pipelines
from system.chaos.harness.changes import blow_at, with_changes
from system.chaos.harness.faults import KINDS
from system.chaos.harness.modes import MODES, SOURCES
from system.chaos.harness.schedules import Schedule, draw, fault
from system.chaos.harness.tables import placed

SCHEDULES = {
    "every worker, and a file's last rename": Schedule(
        "csv",
        "file",
        "append",
        [
            fault("kill_all_workers", "pump", "destination", "after", 2),
            fault("kill_child", "finish", "destination", "after", 2),
        ],
        has_run_before=True,
        rows=6000,
        poison=3,
    ),
    "a frozen writer, and a full disk": Schedule(
        "cursor",
        "file",
        "replace",
        [fault("freeze_worker", "pump", "destination", "before"), fault("fill_disk", "finish", "store", "after")],
        refused=1,
        rows=900,
    ),
    "the first deletes at an address": Schedule(
        "cursor",
        "http",
        "changes_only mirror",
        [fault("kill_child", "finish", "destination", "after", 4)],  # The last of them.
        has_run_before=True,
        rows=300,
    ),
    "both databases": Schedule(
        "table",
        "postgres",
        "incremental upsert",
        [
            fault("crash_destination", "pump", "destination", "before", 2),
            fault("crash_store", "finish", "store", "after", 2),
        ],
        refused=1,
        has_run_before=True,
        rows=900,
    ),
    "the broker, its messages and a mirror's deletes": Schedule(
        "for_each",
        "http",
        "changes_only mirror",
        [
            fault("repeat_message", "sweep", "message", "before"),
            fault("lose_message", "sweep", "message", "before", 2),
            fault("kill_broker", "pump", "destination", "after"),
            fault("lose_reply", "finish", "destination", "after"),
            fault("kill_child", "finish", "destination", "after", 3),
        ],
        refused=1,
        has_run_before=True,
        rows=900,
    ),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_run_ends_whole_after_faults_in(play, name):
    assert set(play(SCHEDULES[name]).struck) == set(SCHEDULES[name].faults)


def test_a_successor_goes_on_from_a_batch_that_only_the_destination_has(rig, play):
    faults = [
        fault("kill_worker", "pump", "destination", "after", 3),
        fault("kill_child", "finish", "store", "before", 3),
    ]

    scene = play(Schedule("cursor", "postgres", "append", faults, refused=7, has_run_before=True))

    assert len(scene.struck) == 2
    assert any(point.place == "columns" for _, point in scene.history)
    assert not rig.store.query("SELECT id FROM sync_runs WHERE sync = %s AND restarts > 0", [scene.name])
    assert rig.broker.client().keys("unacked*") == []  # The killed worker's message would lie there for an hour.


def test_a_mirror_goes_on_with_its_look_after_a_kill(rig, play):
    faults = [
        fault("kill_child", "finish", "store", "after", 2),
        fault("kill_child", "pump", "destination", "after", 6),  # The rows that the look found are staged.
    ]

    scene = play(Schedule("cursor", "postgres", "mirror", faults, has_run_before=True, rows=900))

    assert len(scene.struck) == 2
    assert rig.store.query("SELECT max(looks) FROM sync_runs WHERE sync = %s", [scene.name]) == [{"max": 2}]


def test_a_slice_that_kills_every_worker_fails_its_run_and_can_be_resumed(play):
    faults = [fault("deadly_slice", "pump", "destination", "before")]

    assert play(Schedule("csv", "postgres", "append", faults, rows=900)).stops[0] == "worker_lost"


def test_a_cancel_during_publishing_leaves_the_table_as_it_was(play):
    faults = [fault("cancel_while_publishing", "finish", "destination", "before")]

    assert "cancelled" in play(Schedule("csv", "postgres", "replace", faults, has_run_before=True, rows=900)).stops


def test_seeds_repeat_and_draw_everything():
    schedules = [draw(seed) for seed in range(1, 301)]

    assert schedules == [draw(seed) for seed in range(1, 301)]
    assert {each.kind.name for schedule in schedules for each in schedule.faults} == KINDS.keys() - {"mark"}
    assert {schedule.source for schedule in schedules} == set(SOURCES)
    pairs = {(name, destination) for name, mode in MODES.items() for destination in mode.destinations}
    assert {(schedule.mode, schedule.destination) for schedule in schedules} == pairs


def test_many_tables_end_whole_after_kills_in_reading_and_in_publishing(play):
    faults = [
        fault("kill_all_workers", "tables", "destination", "after", 6),
        fault("kill_child", "tables", "destination", "after", 27),
    ]

    assert set(play(placed(*faults)).struck) == set(faults)


def test_changes_end_whole_after_crashes_of_the_source_and_of_a_worker(play):
    faults = [blow_at("crash_source", "store", "after", 3), blow_at("kill_child", "destination", "after", 12)]

    assert set(play(with_changes(*faults)).struck) == set(faults)


def test_steps_are_taken_and_one_run_follows_whoever_dies(play):
    faults = [
        fault("kill_child", "finish", "destination", "after", 3),
        fault("kill_worker", "follow", "store", "after"),
    ]

    assert set(play(pipelines.placed(*faults), pipelines.PipelineScene).struck) == set(faults)
