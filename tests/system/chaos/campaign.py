"""The long run, which only `make chaos` collects."""

import itertools
import math
import os

import pytest

from support.busy_api import Schedule as BusySchedule
from support.busy_reads import read_busy_api
from support.timed_api import read_through_a_kill
from support.warehouses import WAREHOUSES
from system.chaos.harness import disks, pipelines
from system.chaos.harness.changes import blow_at, draw_for_changes, with_changes
from system.chaos.harness.pipelines import PipelineScene, draw_for_pipeline
from system.chaos.harness.repairs import RepairScene, draw_for_repair
from system.chaos.harness.rig import running_rig
from system.chaos.harness.schedules import SIDES, Schedule, draw, fault
from system.chaos.harness.stopping import stop_a_busy_worker
from system.chaos.harness.tables import draw_for_tables, placed
from system.histories.history import DESTINATIONS, running_stage

FIRST, SEEDS = int(os.environ.get("CHAOS_FIRST", 1)), int(os.environ.get("CHAOS_SEEDS", 300))
VARIANT = {
    "broker": os.environ.get("CHAOS_BROKER", "redis"),
    "start_method": os.environ.get("CHAOS_START_METHOD", "fork"),
    "hurries": False,
}
HISTORIES = [int(seed) for seed in os.environ.get("CHAOS_HISTORIES", "1-500").split("-")]  # One seed, or a range.
LOST_REPLY = ("lose_reply", "after")
PROMISED_SECONDS = 20
BUSY_SEEDS_A_TEST = 500

PLACED = {
    "the API": ("http", fault("kill_api", "api", "store", "after")),
    "beat": ("file", fault("kill_beat", "beat", "store", "after")),
    "a late planner, in Postgres": ("postgres", fault("freeze_worker_until_the_end", "plan", "claim", "after")),
    "a late planner, in a folder": ("file", fault("freeze_worker_until_the_end", "plan", "claim", "after")),
    "the removal of staging": ("postgres", fault("crash_destination", "finish", "destination", "before", 3)),
}
# For each destination, the source and the mode that remember most.
REMEMBERING = {
    "postgres": ("table", "incremental append"),
    "file": ("csv", "changes_only append"),
    "http": ("cursor", "changes_only mirror"),
}


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with running_rig(tmp_path_factory.mktemp("rig"), **VARIANT) as shared:
        yield shared


@pytest.mark.parametrize("seed", range(FIRST, FIRST + SEEDS))
def test_seeded_schedule(play, seed):
    play(draw(seed))


@pytest.mark.parametrize("seed", range(FIRST, FIRST + max(1, SEEDS // 3)))
def test_seeded_schedule_of_many_tables(play, seed):
    play(draw_for_tables(seed))


@pytest.mark.parametrize("seed", range(FIRST, FIRST + max(1, SEEDS * 2 // 3)))
def test_seeded_schedule_of_changes(play, seed):
    play(draw_for_changes(seed))


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("place", ["store", "destination"])
@pytest.mark.parametrize("name", ["kill_child", "crash_store", "crash_source", "crash_destination"])
def test_changes_survive_a_fault_at_every_commit(play, name, place, side):
    for nth in itertools.count(1):
        if not play(with_changes(blow_at(name, place, side, nth))).struck:
            return


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("name", "side"), [*itertools.product(["kill_child"], SIDES), LOST_REPLY])
@pytest.mark.parametrize("place", ["store", "destination"])
def test_many_tables_survive_a_fault_at_every_commit(play, name, place, side):
    for nth in itertools.count(1):
        if not play(placed(fault(name, "tables", place, side, nth))).struck:
            print(f"A run made {nth - 1} commits to the {place}.")
            return


@pytest.fixture(scope="module")
def history_stage(postgres, tmp_path_factory):
    with running_stage(postgres, tmp_path_factory.mktemp("cluster")) as shared:
        yield shared


@pytest.mark.parametrize("destination", DESTINATIONS)
@pytest.mark.parametrize("seed", range(HISTORIES[0], HISTORIES[-1] + 1))
def test_seeded_history(history_stage, tmp_path, request, seed, destination):
    history = history_stage.play(destination, seed, tmp_path)

    request.node.user_properties += [("Runs of histories", f"to {destination}, {end}") for end in history.ends]


@pytest.mark.parametrize("name", PLACED)
def test_a_run_ends_whole_after_a_fault_in(play, name):
    destination, blow = PLACED[name]

    assert play(Schedule("csv", destination, "append", [blow], rows=900)).struck


def test_a_disk_that_cannot_be_mounted_is_filled_by_a_limit(play, monkeypatch):
    monkeypatch.setattr(disks, "_mount", lambda folder: False)
    faults = [fault("fill_disk", "finish", "destination", "before")]

    assert play(Schedule("csv", "file", "append", faults, has_run_before=True, rows=900)).struck


@pytest.mark.parametrize(("send", "start_method"), [(os.killpg, "fork"), (os.kill, "spawn")])
def test_sigterm_hands_back_slices(private_cluster, project_on, api, send, start_method):
    stop_a_busy_worker(private_cluster, project_on, api, send, start_method)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("place", ["store", "destination"])
@pytest.mark.parametrize("stage", ["plan", "pump", "finish"])
@pytest.mark.parametrize("destination", ["postgres", "file", "http"])
@pytest.mark.parametrize("kind", ["plain", "remembering"])
def test_a_kill_at_every_commit(play, kind, destination, stage, place, side):
    """It goes on until a run makes too few commits to be struck, so a new commit needs no new test."""
    source, mode = ("csv", "append") if kind == "plain" else REMEMBERING[destination]
    rows = (1500 if destination == "http" else 7000) if kind == "plain" else 300
    for nth in itertools.count(1):
        faults = [fault("kill_child", stage, place, side, nth)]
        refused = int(destination == "postgres")
        if not play(Schedule(source, destination, mode, faults, refused, has_run_before=True, rows=rows)).struck:
            return


@pytest.mark.timeout(900)
@pytest.mark.parametrize("gives_total", [True, False])
def test_windows_bring_every_row_from_behind_a_cap_through_a_kill(private_cluster, project_on, gives_total):
    read_through_a_kill(private_cluster, project_on, rows=100_000, cap=1000, gives_total=gives_total)


@pytest.mark.parametrize("destination", WAREHOUSES)
class TestWarehouses:
    @pytest.fixture(scope="class")
    @classmethod
    def rig(cls, tmp_path_factory, clickhouse):
        with running_rig(tmp_path_factory.mktemp("rig"), clickhouse=clickhouse, **VARIANT) as shared:
            yield shared

    @pytest.mark.timeout(1800)
    @pytest.mark.parametrize(("name", "side"), [*itertools.product(["kill_child", "freeze_worker"], SIDES), LOST_REPLY])
    @pytest.mark.parametrize(("mode", "has_run_before"), [("append", False), ("changes_only mirror", True)])
    def test_a_fault_at_every_step_of_publishing(self, play, destination, mode, has_run_before, name, side):
        for nth in itertools.count(1):
            faults = [fault(name, "finish", "warehouse", side, nth)]
            if not play(Schedule("table", destination, mode, faults, has_run_before=has_run_before, rows=300)).struck:
                assert nth > 2
                return

    @pytest.mark.timeout(1800)
    @pytest.mark.parametrize("side", SIDES)
    @pytest.mark.parametrize("stage", ["plan", "pump", "finish"])
    def test_a_kill_at_every_write_of_staging(self, play, destination, stage, side):
        place = "warehouse" if destination == "clickhouse" else "destination"
        for nth in itertools.count(1):
            faults = [fault("kill_child", stage, place, side, nth)]
            if not play(Schedule("cursor", destination, "incremental append", faults, 1, True, rows=900)).struck:
                assert nth > 1
                return


class TestWithDefaultSettings:
    @pytest.fixture(scope="class")
    @classmethod
    def rig(cls, tmp_path_factory):
        with running_rig(tmp_path_factory.mktemp("rig"), lease=None, **VARIANT) as shared:
            yield shared

    @pytest.mark.parametrize("name", ["kill_child", "kill_worker", "freeze_worker_until_the_end", "freeze_children"])
    def test_work_resumes_in_time(self, play, request, name):
        # It strikes with the lease new and the destination locked. The mark is the successor's first batch.
        blow = fault(name, "pump", "destination", "before", 3)
        sign_of_life = fault("mark", "pump", "destination", "after", 4)

        struck = play(Schedule("table", "postgres", "append", [blow, sign_of_life])).struck

        seconds = struck[sign_of_life] - struck[blow]
        request.node.user_properties.append(("Recovery", f"{seconds:6.1f}  seconds after {name}"))
        assert seconds < PROMISED_SECONDS


@pytest.mark.parametrize("first", range(0, 2000, BUSY_SEEDS_A_TEST))
@pytest.mark.timeout(1800)
def test_busy_sources(project, first):
    """Each success is judged as it comes. With a key, a change for every two requests must cost little."""
    schedules = map(BusySchedule.draw, range(first, first + BUSY_SEEDS_A_TEST))
    verdicts = {schedule: read_busy_api(project, schedule) for schedule in schedules}
    busiest = [s for s in verdicts if s.has_key and s.changes_a_request == 0.5 and s.purpose != "mirror"]
    costs = {
        s: verdicts[s].requests / verdicts[s].still_requests if verdicts[s].succeeded else math.inf for s in busiest
    }
    fixed = [schedule for schedule in verdicts if not schedule.can_overlap]
    print(
        f"{sum(verdict.succeeded for verdict in verdicts.values())} of {len(verdicts)} succeeded; "
        f"{sum(cost <= 3 for cost in costs.values())} of the {len(costs)} busiest cost at most 3 still reads; "
        f"{sum(bool(verdicts[schedule].unseen_losses) for schedule in fixed)} of {len(fixed)} fixed lost a row"
    )
    # Pages of a fixed size are each fetched two or three times.
    too_dear = [schedule for schedule, cost in costs.items() if cost > (3 if schedule.can_overlap else 5)]
    assert len(too_dear) <= math.ceil(len(costs) / 100), too_dear


@pytest.mark.parametrize("seed", range(FIRST, FIRST + math.ceil(SEEDS / 10)))
def test_a_repair_under_drawn_faults(play, seed):
    play(draw_for_repair(seed), RepairScene)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + math.ceil(SEEDS / 10)))
def test_a_pipeline_under_drawn_faults(play, seed):
    play(draw_for_pipeline(seed), PipelineScene)


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("name", "side"), [*itertools.product(["kill_worker"], SIDES), LOST_REPLY])
@pytest.mark.parametrize(("stage", "place"), pipelines.COMMITS)
def test_a_pipeline_survives_a_fault_at_every_commit(play, stage, place, name, side):
    for nth in itertools.count(1):
        if not play(pipelines.placed(fault(name, stage, place, side, nth)), PipelineScene).struck:
            assert nth > pipelines.COMMITS[stage, place]
            return
