import os
from unittest import mock

import pytest

from support.processes import child_environment


@pytest.fixture(autouse=True)
def on_the_shared_cluster(cluster):
    with mock.patch.dict(os.environ, child_environment(cluster.variables), clear=True):
        yield
