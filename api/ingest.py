"""The route that takes pushed rows."""

from typing import TypedDict

from fastapi import APIRouter, HTTPException, Request

from ..records.limits import MAX_ROW_BYTES
from ..service import ingest
from .access import needs
from .bodies import read_body
from .pool import Pool
from .replies import Reply, answer

_LINE_TYPES = (
    "application/x-ndjson",
    "application/ndjson",
    "application/jsonl",
    "application/jsonlines",
    "application/x-jsonlines",
)
_BODIES = {
    "application/json": {"schema": {"anyOf": [{"type": "object"}, {"type": "array", "items": {}}]}},
    _LINE_TYPES[0]: {"schema": {"type": "string"}},
}

router = APIRouter(prefix="/v1", tags=["ingest"])


class Accepted(TypedDict):
    sync: str
    accepted: int


@router.post(
    "/syncs/{name}/ingest",
    dependencies=[needs("ingest")],
    status_code=202,
    openapi_extra={"requestBody": {"required": True, "content": _BODIES}},
    responses={202: answer(Accepted, "Every item is stored. A run will take them, unasked.")},
)
async def ingest_rows(name: str, request: Request, pool: Pool) -> Reply:
    """Needs `ingest`. Takes rows or envelopes. An item that is neither is stored too, and becomes poison."""
    as_lines = request.headers.get("content-type", "").partition(";")[0].strip().lower() in _LINE_TYPES
    try:
        accepted = await pool.call(ingest.accept, name, await read_body(request, MAX_ROW_BYTES), as_lines=as_lines)
    except ingest.TooManyItems as error:
        raise HTTPException(413, str(error)) from None
    except ingest.InboxFull as error:
        raise HTTPException(429, str(error), {"Retry-After": "5"}) from None
    return Reply(Accepted(sync=name, accepted=accepted), 202)
