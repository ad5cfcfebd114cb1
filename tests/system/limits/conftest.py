import sys
from pathlib import Path
from unittest import mock

import pytest

from support.cluster import running_cluster


@pytest.fixture(scope="package")
def cluster(postgres, tmp_path_factory):
    """One worker of two processes. Work that outgrows their memory ends as `internal_error` or `worker_lost`."""
    with running_cluster(postgres, tmp_path_factory.mktemp("cluster"), workers=0) as capped:
        with mock.patch("support.cluster.ROWCALL", [sys.executable, Path(__file__).with_name("capped_worker.py")]):
            capped.start_workers()
        yield capped
