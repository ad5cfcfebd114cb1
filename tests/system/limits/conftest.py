import pytest

from support.cluster import capped_cluster


@pytest.fixture(scope="package")
def cluster(postgres, tmp_path_factory):
    """Work that outgrows a process's memory ends as `internal_error` or `worker_lost`."""
    with capped_cluster(postgres, tmp_path_factory.mktemp("cluster")) as capped:
        yield capped
