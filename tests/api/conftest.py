import pytest

from rowcall.service import projects, stores
from support.api import running_api


@pytest.fixture(scope="session")
def server(cluster, tmp_path_factory):
    with running_api(cluster, tmp_path_factory.mktemp("api")) as started:
        yield started


@pytest.fixture
def client(server):
    with server.client() as session:
        yield session


@pytest.fixture(scope="session")
def apply():
    """Call it with a project, to apply its file. It returns the address of the project's sync."""

    def applied(project):
        with stores.connect(project.cluster.store.url) as conn:
            stores.apply(conn, list(projects.load(project.file).syncs.values()))
        return f"/v1/syncs/{project.sync}"

    return applied
