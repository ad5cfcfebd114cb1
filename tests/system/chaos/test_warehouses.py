"""Kills on both sides of each warehouse's commit. `make chaos` strikes at every step."""

import pytest

from system.chaos.harness.rig import running_rig
from system.chaos.harness.schedules import Schedule, fault

pytestmark = pytest.mark.services

# The step of publishing that is the first worker's commit, and the one that is its successor's, counting on.
COMMITS = {"delta": (3, 5), "iceberg": (3, 5), "clickhouse": (10, 16)}


@pytest.fixture(scope="module")
def rig(tmp_path_factory, clickhouse):
    with running_rig(tmp_path_factory.mktemp("rig"), clickhouse=clickhouse) as own:
        yield own


@pytest.mark.parametrize("destination", COMMITS)
def test_rows_arrive_once_after_a_kill_before_the_commit_and_one_after_it(play, destination):
    before, after = COMMITS[destination]
    faults = [
        fault("kill_child", "finish", "warehouse", "before", before),
        fault("kill_child", "finish", "warehouse", "after", after),
    ]

    assert set(play(Schedule("cursor", destination, "append", faults, refused=1, rows=300)).struck) == set(faults)
