"""What a run costs the store and the broker, which all workers share. The store has a Postgres of its own here."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

from support.api import Api
from support.cluster import Cluster, running_cluster
from support.postgres import running_postgres
from support.project import Project

from . import process_trees
from .cases import CASES
from .checksums import table_contents
from .figures import Figure, Reading
from .lab import POSTGRES_SETTINGS, WORKER_PROCESSES, Lab
from .scripts import BenchmarkError
from .servers import running_api
from .shapes import TABLE

_SMALL_RUNS = 20
_SETTLING_SECONDS = 11  # An idle connection reports its statistics within ten.
_UNITS = {
    "store statements": "{:.1f}",
    "store CPU": "{:.2f} ms",
    "store wall": "{:.2f} ms",
    "store WAL": "{:,.0f} bytes",
    "broker commands": "{:.1f}",
    "broker CPU": "{:.2f} ms",
}


def costs(lab: Lab, _: Api, scale: float) -> Iterator[Reading]:
    case = CASES["offset"].scaled(scale)
    dataset = lab.dataset(case)
    with (
        metered_cluster(lab, processes=WORKER_PROCESSES) as (meter, directory),
        running_api(dataset.file, directory) as url,
        lab.empty_database() as warehouse,
        closing(Project(directory, meter.cluster, warehouse)) as project,
    ):
        source = {"type": "http", "url": f"{url}/offset", "records": "data"}
        project.define(source | {"paginate": {"type": "none"}, "total": False}, key=["id"])
        project.run()
        meter.settle()
        for _run in range(_SMALL_RUNS):
            project.run()
        small = meter.lap()
        idle = meter.settle()
        paging = {"paginate": {"type": "offset", "size": case.source.page_size}, "total": "meta.total"}
        project.rename()
        project.define(source | paging, destination={"table": TABLE}, key=["id"])
        project.run()
        large = meter.lap()
        late = meter.settle()
        if table_contents(warehouse, case.columns) != dataset.contents:
            raise BenchmarkError("costs: the destination does not have the source's rows.")
    small["store wall"] += idle.pop("store wall")
    large["store wall"] += late["store wall"]
    of_store = [name for name in _UNITS if name.startswith("store")]
    yield from _each("a batch of 1,000 rows", large, case.rows / case.source.page_size, of_store)
    yield from _each("a second of one busy process", large, large["seconds"] * WORKER_PROCESSES, of_store)
    yield from _each("a slice's turn in a one-page run", small, small["turns"], list(_UNITS))
    yield from _each("a second of an idle worker", idle, idle["seconds"], [name for name in _UNITS if name in idle])


def _each(what: str, spent: dict[str, float], count: float, names: list[str]) -> Iterator[Reading]:
    for name in names:
        yield Figure(f"{what}: {name}", _UNITS[name]), spent[name] / count


@contextmanager
def metered_cluster(
    lab: Lab, *, processes: int, variables: dict[str, str] | None = None
) -> Iterator[tuple["Meter", Path]]:
    """A cluster of one worker, whose store has a Postgres of its own. Yields its meter, and a folder to work in."""
    with (
        mock.patch("support.postgres.SETTINGS", (*POSTGRES_SETTINGS, "shared_preload_libraries=pg_stat_statements")),
        running_postgres() as postgres,
        tempfile.TemporaryDirectory(dir=lab.directory) as name,
        running_cluster(postgres, Path(name), processes=processes, variables=variables) as cluster,
    ):
        cluster.store.query("CREATE EXTENSION pg_stat_statements")
        yield Meter(cluster, postgres.process.pid), Path(name)


class Meter:
    def __init__(self, cluster: Cluster, postgres_pid: int) -> None:
        self.cluster, self._postgres_pid = cluster, postgres_pid
        self._last = self._totals()

    def lap(self) -> dict[str, float]:
        """What was spent since the last lap."""
        before, self._last = self._last, self._totals()
        return {name: self._last[name] - before[name] for name in before}

    def connections(self) -> int:
        """How many the workers have open now. A pool keeps its idle ones for a minute."""
        return len(self.cluster.store.query("SELECT pid FROM pg_stat_activity WHERE application_name = 'rowcall'"))

    def settle(self) -> dict[str, float]:
        time.sleep(_SETTLING_SECONDS)
        return self.lap()

    def _totals(self) -> dict[str, float]:
        [store] = self.cluster.store.query(
            """
            SELECT sum(calls) AS "store statements", pg_current_wal_insert_lsn() - '0/0' AS "store WAL",
                   (SELECT sum(active_time) FROM pg_stat_database) AS "store wall",
                   sum(rows) FILTER (WHERE query ~ 'silent_claims = silent_claims [+]') AS turns
              FROM pg_stat_statements
            """
        )
        broker = self.cluster.broker.client().info()
        return {name: float(value or 0) for name, value in store.items()} | {
            "store CPU": process_trees.cpu_seconds([self._postgres_pid]) * 1000,
            "broker commands": broker["total_commands_processed"],
            "broker CPU": (broker["used_cpu_sys"] + broker["used_cpu_user"]) * 1000,
            "seconds": time.perf_counter(),
        }
