import threading

import pytest

from rowcall.connectors.testing import Reply
from rowcall.connectors.testing.server import LoopbackServer


@pytest.fixture(scope="session")
def shop(postgres):
    """The source: a database whose settings are as unlike the warehouse's as they can be."""
    database = postgres.create_database("shop")
    [found] = database.query("SELECT current_database() AS name")
    for setting in (
        "DateStyle = 'SQL, DMY'",
        "TimeZone = 'Asia/Kolkata'",
        "IntervalStyle = sql_standard",
        "extra_float_digits = -5",
        "bytea_output = escape",
    ):
        database.query(f"ALTER DATABASE {found['name']} SET {setting}")
    return database


class Crm(LoopbackServer):
    """Takes every row, once it is `open`."""

    def __init__(self):
        self.open = threading.Event()
        self.open.set()
        super().__init__(lambda _: Reply({}, held_until=self.open))

    def receives(self, project, source, *, batch_size=100, **keys):
        destination = {"type": "http", "url": self.url, "batch_size": batch_size}
        project.write(
            {"syncs": {project.sync: {"source": source, "destination": destination, "mode": "append"} | keys}}
        )

    @property
    def rows(self):
        return [row for request in self.requests for row in request.json]


@pytest.fixture
def crm():
    with Crm() as server:
        yield server


@pytest.fixture
def column_types(project):
    """Call it for the destination's columns."""
    statement = "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = %s::regclass"
    return lambda: dict(
        row.values() for row in project.warehouse.query(f"{statement} AND attnum > 0 AND atttypid > 0", [project.table])
    )
