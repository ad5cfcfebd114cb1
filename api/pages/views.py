"""The pages that only show."""

from typing import Annotated
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Query, Request, Response

from ...service import failures, overview, reports
from ..pool import Pool
from . import charts
from .access import PageRoute, needs
from .addresses import subject_of
from .rendering import page

_LIVE_SECONDS = 1
_CALM_SECONDS = 10
_TABLES_SHOWN = 100

_Number = Annotated[int | None, Query(ge=-(2**63), lt=2**63)]
_Text = Annotated[str, Query(pattern=r"^[^\x00]*$")]

router = APIRouter(route_class=PageRoute, dependencies=[needs("read")])


@router.get("/")
def syncs_page(request: Request, pool: Pool) -> Response:
    with pool.connection() as conn:
        summaries, processes = overview.syncs(conn), overview.worker_processes(conn)
    return page(request, "syncs.html", summaries=summaries, processes=processes, every=_CALM_SECONDS)


@router.get("/syncs/{name}")
def sync_page(request: Request, pool: Pool, before: _Number = None, discarded: _Number = None) -> Response:
    with pool.connection() as conn:
        about = subject_of(conn, request)
        summary, processes = overview.sync(conn, about), overview.worker_processes(conn)
        runs = overview.runs(conn, about.sync, before=before)
        differences = overview.differences(conn, summary.verdict.job_run_id if summary.verdict else None)
    return page(
        request,
        "sync.html",
        about=about,
        summary=summary,
        processes=processes,
        runs=runs,
        differences=differences,
        discarded=discarded,
        every=_CALM_SECONDS if before is None else None,
        first=before is not None and _list_address(request),
        next=runs.has_more and _list_address(request, before=runs.items[-1].id),
    )


@router.get("/runs/{job_run_id}")
def run_page(request: Request, pool: Pool, all_tables: bool = False) -> Response:
    with pool.connection() as conn:
        about = subject_of(conn, request)
        assert about.run is not None
        summary, processes = overview.sync(conn, about), overview.worker_processes(conn)
        report = reports.report(conn, about.run, owed=summary.owed)
        has_other_ends = failures.owes_between_other_ends(conn, about.run)
        step = failures.step_output(conn, about)
        differences = overview.differences(conn, about.run.job_run_id if about.run.kind.compares else None)
        successor = overview.successor(conn, about.run)
        left_out = (
            failures.left_out_of(conn, about.run) if about.run.kind.sends_owed and not about.run.is_live else None
        )
    tables, other_tables = reports.tables_to_show(report.receipt, None if all_tables else _TABLES_SHOWN)
    return page(
        request,
        "run.html",
        about=about,
        summary=summary,
        processes=processes,
        report=report,
        tables=tables,
        other_tables=other_tables,
        has_other_ends=has_other_ends,
        left_out=left_out,
        step=step,
        differences=differences,
        successor=successor,
        segments=charts.where_rows_went(report),
        every=_LIVE_SECONDS if about.run.is_live else None,
    )


@router.get("/runs/{job_run_id}/failed-records")
@router.get("/syncs/{name}/failed-records")
def failed_records_page(
    request: Request, pool: Pool, reason: _Text = "", of: _Text = "", scope: _Text = "", after: _Number = None
) -> Response:
    with pool.connection() as conn:
        about = subject_of(conn, request)
        # Counting reads every record, so only the first page does it.
        summary, reasons = (overview.sync(conn, about), overview.reasons(conn, about)) if after is None else (None, [])
        found = overview.failures(
            conn, about, reason=reason, after=None if after is None else (scope, after), of_table=of
        )
    table, last = found.items[-1] if found.has_more else ("", None)
    return page(
        request,
        "failed_records.html",
        about=about,
        summary=summary,
        reasons=reasons,
        reason=reason,
        page=found,
        first=after is not None and _list_address(request, reason=reason),
        next=last and _list_address(request, reason=reason, of=table, scope=last.scope, after=last.ordinal),
    )


@router.get("/runs/{job_run_id}/dead-letters")
@router.get("/syncs/{name}/dead-letters")
def dead_letters_page(request: Request, pool: Pool, after: _Number = None) -> Response:
    with pool.connection() as conn:
        about = subject_of(conn, request)
        summary, found = overview.sync(conn, about), overview.letters(conn, about, after=after or 0)
    return page(
        request,
        "dead_letters.html",
        about=about,
        summary=summary,
        page=found,
        first=after is not None and _list_address(request),
        next=found.has_more and _list_address(request, after=found.items[-1]["id"]),
    )


def _list_address(request: Request, **query: str | int) -> str:
    """The address of another page of the same list."""
    given = {"table": request.query_params.getlist("table")} | {name: v for name, v in query.items() if v != ""}
    return f"{quote(request.scope['path'])}?{urlencode(given, doseq=True)}"
