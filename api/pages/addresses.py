"""Where the pages are, and what an address names."""

from urllib.parse import quote, urlencode

from fastapi import Request
from psycopg import Connection

from ...service import failures
from ...service.failures import Subject


def sync_address(name: str) -> str:
    return f"/syncs/{quote(name, safe='')}"


def run_address(job_run_id: str) -> str:
    return f"/runs/{quote(job_run_id, safe='')}"


def subject_address(about: Subject, page: str = "", **query: str | int) -> str:
    """The address of the run or sync, or of one of its pages. Those keep to the subject's tables, and omit a blank."""
    base = run_address(about.run.job_run_id) if about.run else sync_address(about.sync)
    given = {name: value for name, value in {"table": about.tables * bool(page), **query}.items() if value != ""}
    return f"{base}{page}?{urlencode(given, doseq=True)}".removesuffix("?")


def subject_of(conn: Connection, request: Request) -> Subject:
    """The run or the sync in the path, and the tables in the query."""
    path = request.path_params
    return failures.subject(conn, path.get("job_run_id"), path.get("name"), request.query_params.getlist("table"))
