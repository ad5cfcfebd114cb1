"""On SIGTERM a worker hands its slices back, whatever they wait for. The lease is too long to do it instead."""

import signal
import threading

from rowcall.connectors.testing import Reply, numbered_rows
from rowcall.service import projects, runs, stores
from support.processes import wait_until
from support.receiver import sending_from, tally
from support.verdicts import assert_whole

LOCK = 80_211
STREAM = f"""
    SELECT n::bigint AS id, 'row ' || n AS name FROM generate_series(1, 30000) n
     WHERE CASE WHEN n = 25000 THEN pg_advisory_xact_lock_shared({LOCK})::text = '' ELSE true END
"""


def _start(project):
    with stores.connect(project.cluster.store.url) as conn:
        stores.apply(conn, projects.load(project.file).select([project.sync]))
        runs.enqueue_applied(conn, project.sync, {}, project.sync)
    return {"job_run_id": project.sync}


def stop_a_busy_worker(private_cluster, project_on, api, send, start_method):
    cluster = private_cluster(processes=3, variables={"ROWCALL_LEASE": "1h", "ROWCALL_START_METHOD": start_method})
    [worker], (requesting, streaming, waiting) = cluster.workers, (project_on(cluster) for _ in range(3))
    warehouse = streaming.warehouse
    with warehouse.connect() as blocker, sending_from(waiting) as sender:
        api.on_request(lambda request: Reply(held_until=threading.Event()), nth=2)
        requesting.define(api.source("cursor", size=10) | {"timeout": "1h"})
        blocker.execute(f"SELECT pg_advisory_lock({LOCK})")
        streaming.define({"type": "postgres", "url": warehouse.url, "query": STREAM})
        sender.receiver.intercept = lambda request: Reply(status=429, headers=[("Retry-After", "110")])
        sender.define(numbered_rows(1))
        requested, streamed, sent = map(_start, (requesting, streaming, waiting))
        has_streamed = "SELECT id FROM sync_runs WHERE sync = %s AND read > 0"
        wait_until(lambda: cluster.store.query(has_streamed, [streaming.sync]), "the stream to be under way")
        wait_until(lambda: len(api.requests) == 2 and "request.retrying" in worker.log(), "the others to wait")

        send(worker.pid, signal.SIGTERM)
        wait_until(lambda: not worker.running, "the worker to exit")

        slices = cluster.store.query("SELECT state, silent_claims FROM sync_slices WHERE state <> 'done'")
        assert slices == [{"state": "ready", "silent_claims": 0}] * 3
        assert cluster.store.query("SELECT id FROM sync_runs WHERE restarts > 0") == []
        blocker.close()
        sender.receiver.intercept = lambda request: None
        cluster.store.query("DELETE FROM sync_throttles")
        cluster.start_workers()
        assert_whole(requesting, sender.ended(requested), api.rows)
        assert_whole(streaming, sender.ended(streamed), numbered_rows(30_000))
        assert tally(sender.ended(sent)) == (1, 0, 0)
