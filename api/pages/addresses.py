"""Where the pages are, and what an address names."""

from typing import Annotated, NamedTuple
from urllib.parse import parse_qsl, quote, urlencode

from fastapi import Query, Request
from psycopg import Connection

from ...service import failures
from ...service.failures import Subject

Text = Annotated[str, Query(pattern=r"^[^\x00]*$")]
_PLACE = ("page", "before", "after", "scope", "of")  # The parts of a query that say where in a list a page starts.
_STEPS_BACK = 20


class Pager(NamedTuple):
    """The addresses of the other pages of a list, where there are such."""

    first: str | None
    previous: str | None
    next: str | None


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


def pager(request: Request, following: dict[str, str | int] | None) -> Pager:
    """The pages around this one. `following` says where the next starts.

    A list is read only forwards, by key. So each address carries, as `back`, the places of the last few pages.
    """
    query = request.query_params
    kept = [(name, value) for name, value in query.multi_items() if name not in (*_PLACE, "back")]
    here, trail = [(name, query[name]) for name in _PLACE if name in query], query.getlist("back")

    def address(place: list[tuple[str, str]], back: list[str]) -> str:
        whole = urlencode([*kept, *place, *(("back", step) for step in back[-_STEPS_BACK:])])
        return f"{quote(request.scope['path'])}?{whole}".removesuffix("?")

    onward = [(name, str(value)) for name, value in (following or {}).items() if value != ""]
    return Pager(
        first=address([], []) if here and trail != [""] else None,
        previous=address(parse_qsl(trail[-1]), trail[:-1]) if here and trail else None,
        next=address(onward, [*trail, urlencode(here)]) if following else None,
    )
