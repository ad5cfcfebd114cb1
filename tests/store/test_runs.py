import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg import errors

from rowcall.config.sync import Endpoint, Sync
from rowcall.engine.runs import lifecycle
from rowcall.engine.runs.orders import Order, Retry
from rowcall.records.errors import Conflict
from rowcall.service import runs, stores
from rowcall.store import runs as stored_runs


def test_of_many_who_enqueue_one_sync_at_once_only_one_gets_a_run(store, conn, enqueue):
    together = threading.Barrier(6)

    def try_to_enqueue(number):
        with stores.connect(store.url) as own:
            together.wait()
            try:
                return enqueue(own, f"run-{number}").status
            except Conflict:
                return "refused"

    with ThreadPoolExecutor(6) as callers:
        assert sorted(callers.map(try_to_enqueue, range(6))) == ["queued"] + ["refused"] * 5


def test_an_id_that_exists_returns_that_run_unless_it_is_another_syncs(conn, enqueue):
    first = enqueue(conn, "nightly")
    assert enqueue(conn, "nightly").id == first.id
    with pytest.raises(Conflict, match="another sync"):
        enqueue(conn, "nightly", name="customers")


def test_a_run_cannot_be_resumed_once_a_later_one_has_started(conn, enqueue):
    first = runs.cancel(conn, enqueue(conn, "first"))
    runs.cancel(conn, enqueue(conn, "second"))
    with pytest.raises(Conflict, match="a later run, second"):
        runs.resume(conn, first)


def test_a_queues_run_that_may_have_published_must_be_resumed(conn):
    source, table = (Endpoint(id=kind, type=kind, settings={}) for kind in ("queue", "postgres"))
    sync = Sync(name="events", workspace="default", source=source, destination=table, mode="append")
    runs.enqueue(conn, [Order(sync=sync, job_run_id="first", parameters={})])
    conn.execute("UPDATE sync_runs SET reads_inbox = true, phase = 'publishing'")
    lifecycle.fail(conn, runs.get(conn, "first"), "destination_unavailable", "It hung up.")
    with pytest.raises(Conflict, match="rowcall resume first"):
        runs.enqueue(conn, [Order(sync=sync, job_run_id="second", parameters={})])


def test_a_retry_and_the_run_before_it_take_turns(conn, enqueue):
    first = runs.cancel(conn, enqueue(conn, "first"))
    of_all = Retry(snapshot=first.snapshot, of_run=None)
    [retry] = runs.enqueue(conn, [Order(sync=first.snapshot, job_run_id="retry", parameters={}, retry=of_all)])
    with pytest.raises(Conflict, match="rowcall cancel retry"):
        runs.resume(conn, first)
    runs.cancel(conn, retry)
    assert runs.resume(conn, first).is_live
    with pytest.raises(Conflict, match="rowcall cancel first"):
        enqueue(conn, "second")
    runs.cancel(conn, first)
    with pytest.raises(Conflict, match="a later run, first"):  # Its staged rows may be older than the run's.
        runs.resume(conn, retry)


@pytest.mark.parametrize(
    ("counts", "constraint"),
    [("delivered = 9", "every_row_is_accounted_for"), ("delivered = 9, failed = 1", "completed_runs_lost_nothing")],
)
def test_the_database_refuses_a_false_receipt(conn, enqueue, counts, constraint):
    enqueue(conn, "first")
    with pytest.raises(errors.CheckViolation, match=constraint):
        conn.execute(
            f"UPDATE sync_runs SET status = 'completed', ended_at = now(), proof = '{{}}', read = 10, {counts}"
        )


def test_a_run_can_be_read_after_a_notice_has_quoted_half_a_surrogate_pair(conn, enqueue):
    run = enqueue(conn, "first")

    stored_runs.add_notice(conn, run.id, "names", "A field is named q\ud83d.")

    assert stored_runs.get(conn, run.id).notices == {"names": "A field is named q\ud83d."}
