"""The pages that only show."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from ...records.advice import without
from ...records.errors import UsageError
from ...service import failures, overview, reports, tracing
from ...service.overview import FILTERS, PAGE_SIZE
from ...store.owed_groups import Choice
from ..pool import Pool
from . import charts
from .access import PageRoute, needs
from .addresses import Text, pager, subject_of
from .rendering import page

_LIVE_SECONDS = 1
_CALM_SECONDS = 10
_ENDED_SECONDS = 3  # For a run that someone else may resume.
_TABLES_SHOWN = 100

_Number = Annotated[int | None, Query(ge=-(2**63), lt=2**63)]

router = APIRouter(route_class=PageRoute, dependencies=[needs("read")])


@router.get("/")
def syncs_page(
    request: Request,
    pool: Pool,
    q: Text = "",
    show: Literal["all", "attention", "live", "owing", "scheduled"] = "all",
    number: Annotated[int, Query(alias="page", ge=1, lt=2**31)] = 1,
) -> Response:
    with pool.connection() as conn:
        summaries, processes = overview.syncs(conn), overview.worker_processes(conn)
        found = overview.matching(summaries, q)
        filtered = {name: list(filter(test, found)) for name, test in FILTERS.items()}
        shown = filtered[show][(number - 1) * PAGE_SIZE : number * PAGE_SIZE]
        recent = overview.recent_runs(conn, shown)
    return page(
        request,
        "syncs.html",
        summaries=summaries,
        processes=processes,
        search=q,
        show=show,
        filtered=filtered,
        shown=shown,
        recent=recent,
        pager=pager(request, {"page": number + 1} if len(filtered[show]) > number * PAGE_SIZE else None),
        every=_CALM_SECONDS,
    )


@router.get("/syncs/{name}")
def sync_page(request: Request, pool: Pool, before: _Number = None) -> Response:
    with pool.connection() as conn:
        about = subject_of(conn, request)
        summary, runs = overview.sync(conn, about), overview.runs(conn, about.sync, before=before)
        return page(
            request,
            "sync.html",
            about=about,
            summary=summary,
            advice=failures.advise(conn, about, summary),
            processes=overview.worker_processes(conn),
            runs=runs,
            changes=overview.schema_changes(conn, about.sync),
            differences=overview.differences(conn, summary.verdict.job_run_id if summary.verdict else None),
            pager=pager(request, {"before": runs.items[-1].id} if runs.has_more else None),
            every=_ENDED_SECONDS if summary.live else _CALM_SECONDS,
        )


@router.get("/syncs/{name}/trace")
def trace_page(request: Request, pool: Pool, key: Annotated[tuple[str, ...], Query()] = (), of: Text = "") -> Response:
    """`of` picks one table of many. The form can ask for the fields of a key only once that is known."""
    with pool.connection() as conn:
        about = subject_of(conn, request)
        sync = traced = overview.sync(conn, about).sync
        found = problem = None
        try:
            traced = tracing.sync_to_trace(conn, sync, [of] if of else []) if of or not sync.has_tables else sync
            if any(key) and not traced.has_tables:
                found = tracing.trace(conn, traced, key)
        except UsageError as error:
            problem = str(error)
    shown = {"sync": sync, "fields": traced.key, "of": of, "key": key, "found": found}
    return page(request, "trace.html", 400 if problem else 200, about=about, problem=problem, **shown)


@router.get("/runs/{job_run_id}")
def run_page(request: Request, pool: Pool, all_tables: bool = False) -> Response:
    with pool.connection() as conn:
        about = subject_of(conn, request)
        assert about.run is not None
        run, summary, step = about.run, overview.sync(conn, about), failures.step_output(conn, about)
        report = reports.report(conn, run, owed=summary.owed)
        tables, other_tables = reports.tables_to_show(report.receipt, None if all_tables else _TABLES_SHOWN)
        advice = without(failures.advise(conn, about, summary), "differences", *["failures"] * bool(step))
        return page(
            request,
            "run.html",
            about=about,
            summary=summary,
            advice=advice,
            processes=overview.worker_processes(conn),
            report=report,
            tables=tables,
            other_tables=other_tables,
            step=step,
            steps=failures.steps_to_keep_error_text(conn, about) if step and step.suppressed_by else [],
            refusals=overview.reasons(conn, about) if run.error_code and not run.failed else [],
            differences=overview.differences(conn, run.job_run_id if run.kind.compares else None),
            segments=charts.where_rows_went(report),
            every=_LIVE_SECONDS if run.is_live else _ENDED_SECONDS if run.error_code else _CALM_SECONDS,
        )


@router.get("/runs/{job_run_id}/failed-records")
@router.get("/syncs/{name}/failed-records")
def failed_records_page(
    request: Request, pool: Pool, reason: Text = "", of: Text = "", scope: Text = "", after: _Number = None
) -> Response:
    with pool.connection() as conn:
        about = subject_of(conn, request)
        summary = overview.sync(conn, about)
        found = overview.failures(
            conn, about, reason=reason, after=None if after is None else (scope, after), of_table=of
        )
        table, last = found.items[-1] if found.has_more else ("", None)
        switches = sorted({failure.suppressed_by for _, failure in found.items if failure.suppressed_by})
        return page(
            request,
            "failed_records.html",
            about=about,
            summary=summary,
            advice=without(failures.advise(conn, about, summary), "failures", "dead-letters", "discard"),
            owed=failures.extent(conn, about, Choice("rows", reason)).total,
            reasons=overview.reasons(conn, about),
            reason=reason,
            switches=switches,
            steps=failures.steps_to_keep_error_text(conn, about) if switches else [],
            page=found,
            pager=pager(request, {"of": table, "scope": last.scope, "after": last.ordinal} if last else None),
        )


@router.get("/runs/{job_run_id}/dead-letters")
@router.get("/syncs/{name}/dead-letters")
def dead_letters_page(request: Request, pool: Pool, after: _Number = None) -> Response:
    with pool.connection() as conn:
        about = subject_of(conn, request)
        summary, found = overview.sync(conn, about), overview.letters(conn, about, after=after or 0)
        advice = failures.advise(conn, about, summary) if found.items else []
        return page(
            request,
            "dead_letters.html",
            about=about,
            summary=summary,
            advice=without(advice, "failures", "dead-letters", "discard"),
            left=overview.letters_left_by(conn, about),
            page=found,
            pager=pager(request, {"after": found.items[-1]["id"]} if found.has_more else None),
        )
