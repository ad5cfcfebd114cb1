import pytest

from rowcall.config.sync import Endpoint, Sync
from rowcall.engine.runs.orders import Order
from rowcall.service import runs, stores


@pytest.fixture
def store(postgres):
    """A store that no worker watches."""
    return postgres.create_database("store")


@pytest.fixture
def conn(store):
    with stores.connect(store.url) as connection:
        yield connection


@pytest.fixture
def enqueue():
    def enqueue_on(conn, job_run_id, name="orders"):
        end = Endpoint(id=name, type="http", settings={})
        sync = Sync(name=name, workspace="default", source=end, destination=end, mode="append")
        return runs.enqueue(conn, [Order(sync=sync, job_run_id=job_run_id, parameters={})])[0]

    return enqueue_on
