"""Fixtures for every test. Each pytest process starts its own servers, when a test first needs them."""

import gc
import signal
from contextlib import ExitStack, closing

import pytest

pytest.register_assert_rewrite("support")

from rowcall.connectors.testing import PagedApi, numbered_rows  # noqa: E402
from support.clickhouse import running_clickhouse  # noqa: E402
from support.clouds import running_cloud  # noqa: E402
from support.cluster import running_cluster  # noqa: E402
from support.postgres import running_postgres  # noqa: E402
from support.project import Project  # noqa: E402
from support.receiver import sending_from  # noqa: E402
from support.s3 import running_s3  # noqa: E402
from support.shop import Contacts, Shop, destination_of_kind  # noqa: E402

SLOW_FOLDERS = ("tests/system/", "tests/service/", "tests/connectors/tables/")


def pytest_configure():
    # A terminated test run then tears its fixtures down, as an interrupted one does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it, as its commands would.
    gc.set_threshold(50_000)


def pytest_collection_modifyitems(items):
    # The longest files go first, so that no process is left to run one alone at the end.
    items.sort(key=lambda item: not item.nodeid.startswith(SLOW_FOLDERS))


def pytest_collection_finish():
    gc.freeze()  # The tests and all that they import stay to the end, so no collection need look at them again.


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def warehouse(postgres):
    """The destination: a database apart from every store."""
    return postgres.create_database("warehouse")


@pytest.fixture(scope="session")
def cluster(postgres, tmp_path_factory):
    """One worker of two processes, shared by all tests. Override this fixture to give `project` another cluster."""
    with running_cluster(postgres, tmp_path_factory.mktemp("cluster")) as shared:
        yield shared


@pytest.fixture(scope="module")
def two_workers(postgres, tmp_path_factory):
    """A cluster of two workers with one process each, so that two slices at once need both."""
    directory = tmp_path_factory.mktemp("cluster")
    with running_cluster(postgres, directory, workers=2, processes=1, variables={"WORKER_NAME": "none"}) as pair:
        yield pair


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with running_s3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="session")
def clickhouse(tmp_path_factory):
    with running_clickhouse(tmp_path_factory.mktemp("clickhouse")) as server:
        yield server


@pytest.fixture(scope="session")
def snowflake(tmp_path_factory):
    with running_cloud("snowflake", tmp_path_factory.mktemp("snowflake")) as account:
        yield account


@pytest.fixture(scope="session")
def bigquery(tmp_path_factory):
    with running_cloud("bigquery", tmp_path_factory.mktemp("bigquery")) as account:
        yield account


@pytest.fixture(scope="session")
def s3_cluster(postgres, s3, tmp_path_factory):
    """A cluster whose `s3://` paths lead to the `s3` server."""
    with running_cluster(postgres, tmp_path_factory.mktemp("cluster"), variables=s3.variables) as shared:
        yield shared


@pytest.fixture
def private_cluster(postgres, tmp_path_factory):
    """Call it, with `workers`, `processes` and `variables`, for a cluster that ends with the test."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            running_cluster(postgres, tmp_path_factory.mktemp("cluster"), **options)
        )


@pytest.fixture
def project_on(warehouse, tmp_path_factory):
    """Call it with a cluster for a project that runs there."""
    with ExitStack() as stack:
        yield lambda cluster: stack.enter_context(
            closing(Project(tmp_path_factory.mktemp("project"), cluster, warehouse))
        )


@pytest.fixture
def project(project_on, cluster):
    return project_on(cluster)


@pytest.fixture
def api():
    """A paged API of 95 rows, with the ids 10, 20 and so on."""
    with PagedApi(numbered_rows(95, step=10)) as server:
        yield server


@pytest.fixture
def shop():
    with Shop() as server:
        yield server


@pytest.fixture
def contacts():
    with Contacts() as server:
        yield server


@pytest.fixture(params=["postgres", "http"])
def either_destination(request, project):
    """One that stages its rows, and one that takes them as they come."""
    with destination_of_kind(request.param, project) as destination:
        yield destination


@pytest.fixture
def sender(project):
    """A sync to an HTTP API that records what it is sent."""
    with sending_from(project) as sender:
        yield sender


@pytest.fixture
def receiver(sender):
    return sender.receiver
