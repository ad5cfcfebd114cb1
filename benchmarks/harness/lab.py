"""The servers, worker and datasets that all trials share."""

import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from support.cluster import Cluster, running_cluster
from support.postgres import Database, Postgres, running_postgres

from .cases import Case
from .datasets import Dataset
from .search_index import SearchIndices

WORKER_PROCESSES = 2
# In place of the tests' settings, which give up durability. All else is Postgres's default.
POSTGRES_SETTINGS = ("listen_addresses=", "fsync=on", "timezone=UTC")


class Lab:
    def __init__(self, directory: Path, postgres: Postgres, cluster: Cluster, stack: ExitStack) -> None:
        self.indices = SearchIndices(stack)
        self.directory = directory
        self.cluster = cluster
        self.worker = cluster.workers[0]
        self._postgres = postgres
        self._maintenance = postgres.database("postgres")
        self._datasets: dict[tuple, Dataset] = {}
        self.postgres_pid = int(Path(self.postgres_setting("data_directory"), "postmaster.pid").read_text().split()[0])

    def postgres_setting(self, name: str) -> str:
        return self._maintenance.query("SELECT current_setting(%s) AS value", [name])[0]["value"]

    def dataset(self, case: Case, *, edition: int = 1) -> Dataset:
        key = (case.shape, case.rows, edition, case.copies)
        return self._datasets.setdefault(key, Dataset(self._postgres, *key))

    @contextmanager
    def empty_database(self) -> Iterator[Database]:
        database = self._postgres.create_database("warehouse")
        name = database.query("SELECT current_database() AS name")[0]["name"]
        yield database
        # Or autovacuum works on it during the next trial. After an error, the whole server is about to go.
        self._maintenance.query(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def running_lab() -> Iterator[Lab]:
    with (
        tempfile.TemporaryDirectory(prefix="rowcall-bench-") as name,
        mock.patch("support.postgres.SETTINGS", POSTGRES_SETTINGS),
        mock.patch("support.postgres.ROOM_IN_MEMORY", math.inf),  # So that its files are on a disk.
        mock.patch.dict(os.environ, FRESH_PROCESSES="1"),
        running_postgres() as postgres,
        running_cluster(postgres, Path(name), processes=WORKER_PROCESSES) as cluster,
        ExitStack() as stack,
    ):
        yield Lab(Path(name), postgres, cluster, stack)
