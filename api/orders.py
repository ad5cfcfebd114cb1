"""Carrying out an order, whether it came as a JSON body or from a page's button."""

from psycopg import Connection

from ..engine.runs.orders import backfill_of
from ..service import failures, runs, verifying
from ..store.runs import Run
from .bodies import ResumeOrder, RetryOrder, SyncOrder, VerifyOrder


def run(conn: Connection, name: str, order: SyncOrder) -> Run:
    return runs.enqueue_applied(
        conn,
        name,
        order.parameters or {},
        order.job_run_id,
        full_refresh=bool(order.full_refresh),
        backfill=backfill_of(order.start, order.end),
        tables=order.tables or (),
    )


def verify(conn: Connection, name: str, order: VerifyOrder) -> Run:
    return verifying.enqueue_applied(
        conn, name, order.parameters or {}, order.job_run_id, repair=bool(order.repair), tables=order.tables or ()
    )


def resume(conn: Connection, job_run_id: str, order: ResumeOrder) -> Run:
    return runs.resume(conn, runs.get(conn, job_run_id), allow_mass_delete=bool(order.allow_mass_delete))


def retry(conn: Connection, job_run_id: str | None, name: str | None, order: RetryOrder) -> Run:
    about = failures.subject(conn, job_run_id, name, order.tables or ())
    return failures.retry_applied(
        conn, about, order.parameters or {}, order.job_run_id, to_new_destination=bool(order.to_new_destination)
    )
