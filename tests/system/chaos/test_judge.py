"""The harness can fail: without a defence, the judge objects to a schedule that passes with it."""

import pytest

from system.chaos.harness.judge import Objection
from system.chaos.harness.schedules import Schedule, fault


@pytest.fixture
def without(rig):
    yield lambda defence: setattr(rig.tripwire, "removed", defence)
    rig.tripwire.removed = None


def test_without_the_fence_a_woken_worker_counts_its_rows_again(play, without):
    """test_memory.py plays the same with the fence."""
    faults = [fault("freeze_worker_until_the_end", "pump", "claim", "after")]

    without("fence")
    with pytest.raises(Objection, match=r"^false receipt"):
        for _ in range(5):  # On a busy machine the store may time the woken worker out, before it does harm.
            play(Schedule("csv", "http", "upsert", faults, rows=900))


def test_without_the_sweep_a_dead_workers_run_is_stuck(play, without):
    schedule = Schedule("csv", "file", "append", [fault("kill_child", "pump", "claim", "after")], rows=900)
    play(schedule)

    without("sweep")
    with pytest.raises(Objection, match=r"^stuck"):
        play(schedule, patience=2)


def test_without_the_count_check_a_source_that_ends_early_loses_rows(play, without):
    faults = [fault("end_source_early", "plan", "claim", "after")]
    schedule = Schedule("cursor", "postgres", "append", faults, rows=1500)
    assert "count_mismatch" in play(schedule).stops

    without("count_check")
    with pytest.raises(Objection, match=r"^rows lost"):
        play(schedule)
