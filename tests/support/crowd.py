"""Many runs at once."""

import time

from rowcall.engine.runs.orders import place_orders
from rowcall.service import projects, runs, stores

from .processes import PATIENCE_SECONDS


def enqueue(project, *names):
    """Queue these syncs, or all of the project's, in one transaction. Returns each one's `job_run_id`."""
    syncs = projects.load(project.file).syncs
    orders = place_orders([syncs[name] for name in names or syncs], {}, None)
    with stores.connect(project.cluster.store.url) as conn:
        return {run.sync: run.job_run_id for run in runs.enqueue(conn, orders)}


def ends_of(project, ids, meanwhile=lambda: None):
    """Each sync's row of `sync_runs`, once all have ended. Patience is renewed whenever one more has."""
    query = "SELECT * FROM sync_runs WHERE job_run_id = ANY(%s) AND ended_at IS NOT NULL"
    counting, wanted = query.replace("*", "count(*)"), list(ids.values())
    seen, deadline = -1, 0
    with project.cluster.store.connect() as conn:
        while (count := conn.execute(counting, [wanted]).fetchone()["count"]) < len(ids):
            if count > seen:
                seen, deadline = count, time.monotonic() + 2 * PATIENCE_SECONDS
            assert time.monotonic() < deadline, f"Only {count} of {len(ids)} runs ended."
            meanwhile()
            time.sleep(0.05)
        return {run["sync"]: run for run in conn.execute(query, [wanted])}
