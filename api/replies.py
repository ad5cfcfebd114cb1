"""JSON replies and refusals, and their description in OpenAPI.

Every refusal has one form: `{"error": {"code", "message"}}`.
"""

import logging
from collections.abc import Mapping
from typing import Any, TypedDict

import msgspec
import psycopg
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ..records.errors import Conflict, NotFound, Unavailable, UsageError
from ..records.rows import to_json

_schemas: dict[str, Any] = {}
log = logging.getLogger(__name__)
_CODES = {
    400: "bad_request",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    409: "conflict",
    413: "too_large",
    415: "unsupported_media_type",
    429: "inbox_full",
    500: "internal_error",
    503: "store_unavailable",
}
_ROUTER_MESSAGES = {
    "Not Found": "There is no such route. /openapi.json lists them.",
    "Method Not Allowed": "This route does not take that method. /openapi.json lists those it takes.",
}
_STORE_FAULTS = (Unavailable, psycopg.OperationalError, psycopg.InterfaceError)


class Reply(JSONResponse):
    """A JSON reply in which numbers keep every digit."""

    def render(self, content: Any) -> bytes:
        return to_json(content).encode()


def answer(kind: type, description: str) -> dict[str, Any]:
    """The OpenAPI description of a reply. Bodies are msgspec's types, which FastAPI cannot describe by itself."""
    return {"description": description, "content": _json(kind)}


def optional_body(kind: type) -> dict[str, Any]:
    return {"requestBody": {"required": False, "content": _json(kind)}}


def add_schemas(app: FastAPI) -> None:
    """Add the types that routes have described to the OpenAPI document. Call it once every route is added."""
    app.openapi().setdefault("components", {}).setdefault("schemas", {}).update(_schemas)


def _json(kind: type) -> dict[str, Any]:
    [schema], named = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
    _schemas.update(named)
    return {"application/json": {"schema": schema}}


class Error(TypedDict):
    code: str
    message: str


class Refusal(TypedDict):
    error: Error


REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": answer(Refusal, "Refused. The message says why."),
    503: answer(Refusal, "Rowcall's store cannot be reached."),
}


def handle_errors(app: FastAPI) -> None:
    for kind in (HTTPException, RequestValidationError, UsageError, ClientDisconnect, *_STORE_FAULTS, Exception):
        app.add_exception_handler(kind, _refusal_for)


async def _refusal_for(request: Request, error: Exception) -> Reply:
    match error:
        case HTTPException():
            return _refuse(error.status_code, _ROUTER_MESSAGES.get(error.detail, error.detail), error.headers)
        case RequestValidationError():
            return _refuse(400, " ".join(f"`{fault['loc'][-1]}`: {fault['msg']}." for fault in error.errors()))
        case UsageError():
            return _refuse(
                404 if isinstance(error, NotFound) else 409 if isinstance(error, Conflict) else 400, str(error)
            )
        case ClientDisconnect():
            return _refuse(400, "The connection closed before the body had arrived.")
    if isinstance(error, _STORE_FAULTS):
        # The cause may name a host or a user, and the caller may have no token.
        log.warning("api.store_unavailable", extra={"cause": type(error).__name__})
        return _refuse(503, "Rowcall's store cannot be used just now. Try again.", {"Retry-After": "1"})
    return _refuse(500, "Rowcall hit a bug. The API's log says where.")


def _refuse(status: int, message: str, headers: Mapping[str, str] | None = None) -> Reply:
    return Reply(Refusal(error=Error(code=_CODES.get(status, _CODES[400]), message=message)), status, headers)
