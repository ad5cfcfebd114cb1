"""200 syncs at once."""

import pytest

from rowcall.connectors.testing import PagedApi, numbered_rows
from support.crowd import ends_of, enqueue

SYNCS, WORKERS, PROCESSES = 200, 4, 1
NO_SPARES = {"ROWCALL_SPARE_PROCESSES": "0"}  # On a busy machine, any task may last long enough to get one.


@pytest.mark.timeout(900)
def test_all_end_right_within_the_stated_connections(postgres, private_cluster, project_on):
    project = project_on(cluster := private_cluster(workers=WORKERS, processes=PROCESSES, variables=NO_SPARES))
    warehouse = postgres.create_database("crowd")
    peaks = {"store": 0, "crowd": 0}
    with PagedApi(numbered_rows(SYNCS + 20)) as api, cluster.store.connect() as watcher:
        modes, paginators = ("append", "upsert", "replace", "mirror"), ("offset", "cursor", "link")
        syncs = {
            f"sync_{n}": {
                "source": api.source(paginators[n % 3], size=200),
                "destination": {"type": "postgres", "url": warehouse.url, "table": f"table_{n}"},
                "mode": modes[n % 4],
                "key": ["id"],
                "where": f"id > `{n}`",  # So that no two tables are alike.
            }
            for n in range(SYNCS)
        }
        project.write({"syncs": syncs})

        def sample():
            [counts] = watcher.execute(
                """SELECT count(*) FILTER (WHERE datname = current_database()) AS store,
                          count(*) FILTER (WHERE datname LIKE 'crowd%') AS crowd
                     FROM pg_stat_activity WHERE backend_type = 'client backend' AND application_name LIKE 'rowcall%'"""
            )
            peaks.update({name: max(peaks[name], count) for name, count in counts.items()})

        ends = ends_of(project, enqueue(project), meanwhile=sample)

    assert {(end["status"], end["read"]) for end in ends.values()} == {("completed", len(api.rows))}
    with warehouse.connect() as conn:
        for n in range(SYNCS):
            assert conn.execute(f"SELECT * FROM table_{n} ORDER BY id").fetchall() == api.rows[n:]
            assert ends[f"sync_{n}"]["delivered"] == len(api.rows) - n
    print(f"Peak connections: {peaks}")
    assert WORKERS < peaks["store"] <= WORKERS * (1 + 5 * PROCESSES)
    assert 0 < peaks["crowd"] <= WORKERS * PROCESSES * 2
