import pytest

from support.ingest import Ingest


@pytest.fixture
def ingest_on():
    return Ingest


@pytest.fixture
def ingest(project):
    yield Ingest(project)
    project.cluster.store.query("DELETE FROM sync_inbox WHERE sync = %s", [project.sync])  # Or its runs would go on.
