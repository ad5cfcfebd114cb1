"""A few of the histories. `make chaos` plays 500 for each destination."""

import pytest

from system.histories.history import DESTINATIONS, running_stage


@pytest.fixture(scope="module")
def stage(postgres, tmp_path_factory):
    with running_stage(postgres, tmp_path_factory.mktemp("cluster")) as shared:
        yield shared


@pytest.mark.parametrize("seed", range(1, 5))
@pytest.mark.parametrize("destination", DESTINATIONS)
def test_a_green_run_leaves_what_its_mode_promises(stage, tmp_path, destination, seed):
    stage.play(destination, seed, tmp_path)
