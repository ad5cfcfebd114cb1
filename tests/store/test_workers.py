from datetime import timedelta
from uuid import uuid4

from rowcall.store import database, workers
from support.processes import wait_until


def test_a_killed_worker_stops_counting_with_its_connection(conn):
    """Or the next local run would leave half of its `concurrency` to the last one's worker."""
    workers.report(conn, uuid4(), 2, timedelta(hours=1))
    with database.connect(conn.info.dsn) as its_own:
        workers.report(its_own, uuid4(), 3, timedelta(hours=1))
        assert workers.live_processes(conn) == 5
    wait_until(lambda: workers.live_processes(conn) == 2, "only the live worker counted")
