"""Routes that say what is wrong with a run or a sync, and which request would mend it."""

from typing import Any, NotRequired, TypedDict
from urllib.parse import quote, urlencode

from fastapi import APIRouter
from psycopg import Connection

from ..records.advice import Action, ProblemKind
from ..service import failures
from .access import needs
from .pool import Pool
from .replies import Reply, answer


class Call(TypedDict):
    method: str
    path: str
    body: NotRequired[dict[str, Any]]


class CallableAction(Action):
    request: Call | None  # None for an action that the API does not have.


class CallableProblem(TypedDict):
    kind: ProblemKind
    message: str
    job_run_id: NotRequired[str]
    actions: list[CallableAction]


class Advice(TypedDict):
    advice: list[CallableProblem]


_ADVICE: dict[int | str, dict[str, Any]] = {200: answer(Advice, "The problems, gravest first. Empty if all is well.")}
_ORDERS = {"run": "/runs", "verify": "/verify", "resume": "/resume", "retry": "/retry"}
_LISTS_OF_A_RUN = {
    "show": "",
    "failures": "/failed-records",
    "dead-letters": "/dead-letters",
    "differences": "/differences",
}

router = APIRouter(prefix="/v1", tags=["advice"], dependencies=[needs("read")], responses=_ADVICE)


@router.get("/runs/{job_run_id}/advice")
async def advise_on_run(job_run_id: str, pool: Pool) -> Reply:
    """Needs `read`. What is wrong with an ended run now, and the actions that can work, best first."""
    return Reply(await pool.call(_advice, job_run_id, None))


@router.get("/syncs/{name}/advice")
async def advise_on_sync(name: str, pool: Pool) -> Reply:
    """Needs `read`. Why the sync needs attention, and the actions that can work, best first."""
    return Reply(await pool.call(_advice, None, name))


def _advice(conn: Connection, job_run_id: str | None, name: str | None) -> dict[str, Any]:
    problems = failures.advise(conn, failures.subject(conn, job_run_id, name))
    return {"advice": [{**it, "actions": [{**a, "request": _call(a)} for a in it["actions"]]} for it in problems]}


def _call(action: Action) -> Call | None:
    name, run, options = action["action"], action.get("job_run_id"), action["options"]
    base = f"/v1/runs/{quote(run, safe='')}" if run else f"/v1/syncs/{quote(action['sync'], safe='')}"
    if name in _ORDERS and not options.get("explain"):
        return Call(method="POST", path=base + _ORDERS[name], body=options)
    if name in _LISTS_OF_A_RUN and run:
        query = urlencode({"table": options.get("tables", [])}, doseq=True)
        return Call(method="GET", path=f"{base}{_LISTS_OF_A_RUN[name]}?{query}".removesuffix("?"))
    return None
