"""A throwaway ClickHouse on loopback: its own engine, through chdb. Tests that use it are marked `services`."""

import re
import sys
from contextlib import closing, contextmanager

from .apart import installed_apart
from .paths import TESTS
from .processes import Process

_CREDENTIALS = "loader:clickhouse-dummy-word"


class Clickhouse(Process):
    def __init__(self, directory):
        command = [sys.executable, "-P", TESTS / "support" / "chdb_server.py", directory, _CREDENTIALS]
        super().__init__(command, directory / "clickhouse.log", variables={"PYTHONPATH": str(installed_apart("chdb"))})

    def connect(self):
        import clickhouse_connect

        port = self.wait_until(lambda: re.search(r"Listening on (\d+)\.", self.log()), "ClickHouse was ready")[1]
        self.url = f"clickhouse://{_CREDENTIALS}@127.0.0.1:{port}"
        self.client = clickhouse_connect.get_client(dsn=self.url, autogenerate_session_id=False, compress=False)
        return self.client


@contextmanager
def running_clickhouse(directory):
    with Clickhouse(directory) as server, closing(server.connect()):
        yield server
