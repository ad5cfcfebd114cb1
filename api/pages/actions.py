"""The buttons: run, verify, cancel, resume, retry and discard.

A form says when its page was shown. One that events have overtaken changes nothing, and leads to what is true now.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Literal, TypeVar

from fastapi import APIRouter, Depends, Request, Response
from psycopg import Connection

from ...config.parameters import parse_assignment
from ...records.errors import Conflict, NothingToSend, UsageError
from ...service import failures, overview, runs
from ...service.failures import Subject
from ...store.owed_groups import Choice
from ...store.runs import Run
from .. import orders
from ..bodies import Form, Patience, ResumeOrder, RetryOrder, SyncOrder, VerifyOrder, parse_order
from ..pool import Pool
from .access import PageRoute, needs
from .addresses import Text, run_address, subject_address, subject_of, sync_address
from .rendering import go_to, page

_OPTIONS, _SHOWN = ".options", ".shown"  # No parameter can have such a name.
_Order = TypeVar("_Order", bound=Patience)

router = APIRouter(route_class=PageRoute, dependencies=[needs("run")])


@router.get("/syncs/{name}/run")
def ask_for_parameters(request: Request, pool: Pool) -> Response:
    with pool.connection() as conn:
        about = subject_of(conn, request)
        return page(request, "start.html", about=about, summary=overview.sync(conn, about), given={})


@router.post("/syncs/{name}/run")
def press_run(request: Request, pool: Pool, form: Form) -> Response:
    typed = {name: text for name, text in form.items() if name not in (_OPTIONS, _SHOWN)}
    with pool.connection() as conn:
        about, order = subject_of(conn, request), _order(form, SyncOrder)
        order.parameters = (order.parameters or {}) | {  # As `--param` reads them.
            name: parse_assignment(f"={text}")[1] for name, text in typed.items()
        }
        try:
            return _start(conn, about, form, ("sync",), lambda: orders.run(conn, about.sync, order))
        except UsageError as error:
            summary = overview.sync(conn, about)
            return page(request, "start.html", 400, about=about, summary=summary, given=typed, problem=str(error))


@router.post("/syncs/{name}/verify")
def press_verify(request: Request, pool: Pool, form: Form) -> Response:
    with pool.connection() as conn:
        about, order = subject_of(conn, request), _order(form, VerifyOrder)
        return _start(conn, about, form, ("verify", "repair"), lambda: orders.verify(conn, about.sync, order))


@router.post("/runs/{job_run_id}/retry")
@router.post("/syncs/{name}/retry")
def press_retry(request: Request, pool: Pool, form: Form) -> Response:
    of_run, name = map(request.path_params.get, ("job_run_id", "name"))
    with pool.connection() as conn:
        about, order = subject_of(conn, request), _order(form, RetryOrder)
        order.tables = order.tables or list(about.tables)
        return _start(conn, about, form, ("retry",), lambda: orders.retry(conn, of_run, name, order))


@router.post("/runs/{job_run_id}/resume")
def press_resume(job_run_id: str, request: Request, pool: Pool, form: Form) -> Response:
    with pool.connection() as conn:
        about, order, shown = subject_of(conn, request), _order(form, ResumeOrder), _shown_at(form)
        assert about.run
        if not about.run.is_live and shown and about.run.ended_at and about.run.ended_at > shown:
            return go_to(run_address(job_run_id), "stale")
        return _start(conn, about, form, (), lambda: orders.resume(conn, job_run_id, order))


@router.get("/runs/{job_run_id}/allow-deletes")
def ask_to_allow_deletes(job_run_id: str, request: Request, pool: Pool) -> Response:
    with pool.connection() as conn:
        about = subject_of(conn, request)
        summary = overview.sync(conn, about)
        offered = (action for problem in failures.advise(conn, about, summary) for action in problem["actions"])
    if not any(it["options"].get("allow_mass_delete") and it.get("job_run_id") == job_run_id for it in offered):
        return go_to(run_address(job_run_id), "stale")
    return page(request, "allow_deletes.html", about=about, summary=summary)


@router.post("/runs/{job_run_id}/cancel")
def press_cancel(job_run_id: str, pool: Pool) -> Response:
    with pool.connection() as conn:
        run = runs.get(conn, job_run_id)
        runs.ask_to_cancel(conn, run)  # The run's page shows it stopping.
    return go_to(run_address(job_run_id), "" if run.is_live or run.status == "cancelled" else "stale")


def _order(form: dict[str, str], kind: type[_Order]) -> _Order:
    return parse_order(form.get(_OPTIONS, "{}"), kind)


def _shown_at(form: dict[str, str]) -> datetime | None:
    try:
        return datetime.strptime(form[_SHOWN], "%Y-%m-%dT%H:%M:%S.%f%z") if _SHOWN in form else None
    except ValueError:
        raise UsageError("The form is damaged. Load its page again.") from None


def _start(
    conn: Connection, about: Subject, form: dict[str, str], kinds: tuple[str, ...], start: Callable[[], Run]
) -> Response:
    """Start a run and go to its page, unless one of these kinds has started since the form was shown."""
    if (shown := _shown_at(form)) and (since := overview.started_since(conn, about.sync, shown, kinds)):
        return go_to(run_address(since), "started")
    try:
        return go_to(run_address(start().job_run_id))
    except Conflict as conflict:
        if live := overview.sync(conn, about).live:
            return go_to(run_address(live.job_run_id), "started")
        return go_to(subject_address(about), "unsendable" if isinstance(conflict, NothingToSend) else "stale")


def _choice(only: Literal["", "rows", "letters"] = "", reason: Text = "") -> Choice:
    return Choice(only, reason)


_Chosen = Annotated[Choice, Depends(_choice)]


@router.get("/runs/{job_run_id}/discard")
@router.get("/syncs/{name}/discard")
def ask_to_discard(request: Request, pool: Pool, choice: _Chosen) -> Response:
    with pool.connection() as conn:
        return _confirmation(request, conn, subject_of(conn, request), choice)


@router.post("/runs/{job_run_id}/discard")
@router.post("/syncs/{name}/discard")
def press_discard(request: Request, pool: Pool, form: Form, choice: _Chosen) -> Response:
    with pool.connection() as conn:
        about = subject_of(conn, request)
        try:
            discarded, _ = failures.discard(conn, about, choice=choice, shown=form.get("digest", ""))
        except Conflict as conflict:
            return _confirmation(request, conn, about, choice, str(conflict))
    return go_to(sync_address(about.sync), f"discarded-{discarded}")


def _confirmation(request: Request, conn: Connection, about: Subject, choice: Choice, problem: str = "") -> Response:
    # The digest is taken first. If the rows change before their keys are read, the discard is refused.
    extent = failures.extent(conn, about, choice)
    shown = {"extent": extent, "keys": overview.owed_keys(conn, about, choice), "summary": overview.sync(conn, about)}
    return page(request, "discard.html", 409 if problem else 200, about=about, choice=choice, problem=problem, **shown)
