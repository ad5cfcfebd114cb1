"""Routes that start, show and steer runs."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request
from psycopg import Connection, OperationalError

from ..records.errors import NotFound
from ..records.receipt import LIVE, FailedStepReport, Receipt
from ..service import failures, reports, runs
from ..store.runs import Run
from . import orders
from .access import needs
from .bodies import Patience, ResumeOrder, RetryOrder, SyncOrder, VerifyOrder, read_order
from .pool import ConnectionPool, Pool
from .replies import Reply, answer, optional_body
from .waiting import Waiter

router = APIRouter(prefix="/v1", tags=["runs"])

_RECEIPT: dict[int | str, dict[str, Any]] = {200: answer(Receipt, "The run's receipt.")}


def _queues_a_run(path: str, body: type[Patience]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return router.post(
        path,
        dependencies=[needs("run")],
        status_code=202,
        openapi_extra=optional_body(body),
        responses={
            200: answer(Receipt, "With `wait`: the run has ended, well or not. See `status`."),
            202: answer(Receipt, "The run exists. With `wait`: it had not ended within the server's limit."),
        },
    )


@_queues_a_run("/syncs/{name}/runs", SyncOrder)
async def start_run(name: str, request: Request, pool: Pool) -> Reply:
    """Needs `run`. Starts a run of the sync's applied definition. 409 while another is live."""
    order = await read_order(request, SyncOrder)
    return await _accepted(request, pool, lambda conn: orders.run(conn, name, order), order)


@_queues_a_run("/syncs/{name}/verify", VerifyOrder)
async def start_verify(name: str, request: Request, pool: Pool) -> Reply:
    """Needs `run`. Starts a verify, whose receipt has `verification`. 409 while a run of the sync is live."""
    order = await read_order(request, VerifyOrder)
    return await _accepted(request, pool, lambda conn: orders.verify(conn, name, order), order)


@router.get("/runs/{job_run_id}", dependencies=[needs("read")], responses=_RECEIPT)
async def show_run(job_run_id: str, pool: Pool) -> Reply:
    """Needs `read`."""
    return Reply(await pool.call(_receipt, job_run_id))


@router.get(
    "/runs/{job_run_id}/failed-step",
    dependencies=[needs("read")],
    responses={200: answer(FailedStepReport, "The step's number, and its output if error text is kept.")},
)
async def show_failed_step(job_run_id: str, pool: Pool) -> Reply:
    """Needs `read`. What the step of `then` that failed the run said. 404 if none said anything."""
    output = await pool.call(lambda conn: failures.step_output(conn, failures.subject(conn, job_run_id, None)))
    if output is None:
        raise NotFound(f"The run {job_run_id} has no failed step that said anything.")
    return Reply(failures.step_report(output))


@router.post("/runs/{job_run_id}/cancel", dependencies=[needs("run")], responses=_RECEIPT)
async def cancel_run(job_run_id: str, pool: Pool) -> Reply:
    """Needs `run`. A run that has ended stays as it is, and one that is publishing may still succeed."""
    return Reply(await pool.call(lambda conn: reports.receipt(conn, runs.cancel(conn, runs.get(conn, job_run_id)))))


@_queues_a_run("/runs/{job_run_id}/resume", ResumeOrder)
async def resume_run(job_run_id: str, request: Request, pool: Pool) -> Reply:
    """Needs `run`. Continues a failed or cancelled run. 409 once a later run has started."""
    order = await read_order(request, ResumeOrder)
    return await _accepted(request, pool, lambda conn: orders.resume(conn, job_run_id, order), order)


@_queues_a_run("/runs/{job_run_id}/retry", RetryOrder)
async def retry_run(job_run_id: str, request: Request, pool: Pool) -> Reply:
    """Needs `run`. Starts a new run over this one's owed rows and dead letters. 409 if it could send none."""
    order = await read_order(request, RetryOrder)
    return await _accepted(request, pool, lambda conn: orders.retry(conn, job_run_id, None, order), order)


@_queues_a_run("/syncs/{name}/retry", RetryOrder)
async def retry_sync(name: str, request: Request, pool: Pool) -> Reply:
    """Needs `run`. Starts a run over all that the sync owes. 409 if it could send none."""
    order = await read_order(request, RetryOrder)
    return await _accepted(request, pool, lambda conn: orders.retry(conn, None, name, order), order)


def _receipt(conn: Connection, job_run_id: str) -> Receipt:
    return reports.receipt(conn, runs.get(conn, job_run_id))


async def _accepted(
    request: Request, pool: ConnectionPool, start: Callable[[Connection], Run], order: Patience
) -> Reply:
    receipt = await pool.call(lambda conn: reports.receipt(conn, start(conn)))
    job_run_id = receipt["job_run_id"]
    if order.wait and receipt["status"] in LIVE:
        waiter: Waiter = request.app.state.waiter
        await waiter.wait(job_run_id, request)
        # The run exists whatever has become of the store since, and the client needs its id.
        with suppress(OperationalError):
            receipt = await pool.call(_receipt, job_run_id)
    status = 200 if order.wait and receipt["status"] not in LIVE else 202
    return Reply(receipt, status, {"Location": f"/v1/runs/{job_run_id}"})
