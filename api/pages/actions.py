"""The buttons: run, cancel, resume, retry and discard."""

from fastapi import APIRouter, Request, Response

from ...config.parameters import parse_assignment
from ...records.errors import Conflict, UsageError
from ...service import failures, overview, runs
from ..bodies import Form
from ..pool import Pool
from .access import PageRoute, needs
from .addresses import run_address, subject_of, sync_address
from .rendering import go_to, page

router = APIRouter(route_class=PageRoute, dependencies=[needs("run")])


@router.get("/syncs/{name}/run")
def ask_for_parameters(request: Request, pool: Pool) -> Response:
    with pool.connection() as conn:
        about = subject_of(conn, request)
        return page(request, "start.html", about=about, sync=overview.sync(conn, about).sync, given={})


@router.post("/syncs/{name}/run")
def press_run(request: Request, pool: Pool, form: Form) -> Response:
    parameters = {name: parse_assignment(f"={text}")[1] for name, text in form.items()}  # As `--param` reads them.
    with pool.connection() as conn:
        about = subject_of(conn, request)
        try:
            run = runs.enqueue_applied(conn, about.sync, parameters, None)
        except UsageError as error:
            status, sync = 409 if isinstance(error, Conflict) else 400, overview.sync(conn, about).sync
            return page(request, "start.html", status, about=about, sync=sync, given=form, problem=str(error))
    return go_to(run_address(run.job_run_id))


@router.post("/runs/{job_run_id}/cancel")
def press_cancel(job_run_id: str, pool: Pool) -> Response:
    with pool.connection() as conn:
        runs.ask_to_cancel(conn, runs.get(conn, job_run_id))  # The run's page shows it stopping.
    return go_to(run_address(job_run_id))


@router.post("/runs/{job_run_id}/resume")
def press_resume(job_run_id: str, pool: Pool) -> Response:
    with pool.connection() as conn:
        runs.resume(conn, runs.get(conn, job_run_id))
    return go_to(run_address(job_run_id))


@router.post("/runs/{job_run_id}/retry")
@router.post("/syncs/{name}/retry")
def press_retry(request: Request, pool: Pool) -> Response:
    with pool.connection() as conn:
        run = failures.retry_applied(conn, subject_of(conn, request), {}, None)
    return go_to(run_address(run.job_run_id))


@router.post("/runs/{job_run_id}/retry-to-new-destination")
def press_retry_to_new_destination(job_run_id: str, pool: Pool) -> Response:
    with pool.connection() as conn:
        run = failures.retry_to_new_destination(conn, runs.get(conn, job_run_id))
    return go_to(run_address(run.job_run_id))


@router.get("/runs/{job_run_id}/discard")
@router.get("/syncs/{name}/discard")
def ask_to_discard(request: Request, pool: Pool) -> Response:
    with pool.connection() as conn:
        about = subject_of(conn, request)
        return page(request, "discard.html", about=about, summary=overview.sync(conn, about))


@router.post("/runs/{job_run_id}/discard")
@router.post("/syncs/{name}/discard")
def press_discard(request: Request, pool: Pool, form: Form) -> Response:
    """The form says how many rows were owed when it was shown, so that nobody gives up rows they never saw."""
    with pool.connection() as conn:
        about = subject_of(conn, request)
        summary = overview.sync(conn, about)
        if form.get("owed") != str(summary.owed):
            problem = "What the sync owes has changed, so nothing was discarded. Look again."
            return page(request, "discard.html", 409, about=about, summary=summary, problem=problem)
        discarded, _ = failures.discard(conn, about)
    return go_to(f"{sync_address(about.sync)}?discarded={discarded}")
