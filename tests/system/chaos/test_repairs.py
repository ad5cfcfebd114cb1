"""A verify and its repair survive their workers. `make chaos` draws many more such schedules."""

from system.chaos.harness.repairs import RepairScene, placed
from system.chaos.harness.schedules import fault


def test_a_repair_outlives_deaths_as_it_looks_and_as_it_publishes(play):
    faults = [
        fault("kill_child", "pump", "store", "after", 2),
        fault("kill_child", "finish", "destination", "after", 3),
    ]
    assert len(play(placed("table", *faults), RepairScene).struck) == 2
