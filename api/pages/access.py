"""Who may see a page or press a button: signing in, roles, a form's origin, and the pages that refuse.

The token travels in a form, a cookie or a bearer header, and never in an address.
"""

import json
import re
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.routing import APIRoute
from fastapi.security.utils import get_authorization_scheme_param
from starlette.exceptions import HTTPException as RouterException

from ...service import tokens
from ...store.tokens import Role
from ..access import check_role
from ..bodies import Form
from ..pool import Pool
from .rendering import go_to, page

COOKIE = "rowcall_token"
_HEADINGS = {403: "Not allowed", 404: "Not found", 409: "Not just now", 503: "The store is not answering"}
_FOR_PROGRAMS = re.compile(r"/(v\d+(/.*)?|metrics|healthz|openapi\.json)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Visitor:
    role: Role
    by_cookie: bool

    @property
    def may_act(self) -> bool:
        return tokens.allows(self.role, "run")


def needs(role: Role) -> Any:
    """A dependency that refuses every other visitor. The JSON API has its own, which never looks at the cookie."""

    async def check(request: Request, pool: Pool) -> None:
        scheme, bearer = get_authorization_scheme_param(request.headers.get("Authorization"))
        by_cookie = scheme.lower() != "bearer"
        secret = request.cookies.get(COOKIE) if by_cookie else bearer
        if not secret:
            raise HTTPException(401, "")
        held = await _recognise(pool, secret)
        request.state.visitor = Visitor(held, by_cookie)
        check_role(held, role)

    return Depends(check)


async def _recognise(pool: Pool, secret: str) -> Role:
    if role := await pool.call(tokens.role_of, secret):
        return role
    raise HTTPException(401, "That token is unknown, or has been revoked.")


def _check_origin(request: Request) -> None:
    """Refuse a form that was not sent from one of these pages.

    SameSite is not enough: it takes another port of this host, or a sibling domain, for the same site.
    """
    if site := request.headers.get("Sec-Fetch-Site"):
        is_ours = site == "same-origin"
    elif origin := request.headers.get("Origin"):
        is_ours = origin == f"{request.url.scheme}://{request.headers.get('Host')}"
    else:
        is_ours = COOKIE not in request.cookies
    if not is_ours:
        raise HTTPException(403, "This form was not sent from one of Rowcall's own pages, so nothing was done.")


class PageRoute(APIRoute):
    """A page's route. It checks where a form came from, and refuses with a page instead of JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            try:
                if request.method == "POST":
                    _check_origin(request)
                return await handle(request)
            except Exception as error:
                if refusal := await _as_the_api_refuses(request, error):
                    return _refusal_page(request, *refusal)
                raise

        return guarded


async def _as_the_api_refuses(request: Request, error: Exception) -> tuple[int, str] | None:
    """The status and message of the application's own handler, so that both doors agree. None for a bug."""
    handlers = request.app.exception_handlers
    kind = next((kind for kind in type(error).__mro__ if kind in handlers and kind is not Exception), None)
    if kind is None:
        return None
    reply = await handlers[kind](request, error)
    return reply.status_code, json.loads(reply.body)["error"]["message"]


async def refuse_a_wrong_address(request: Request, error: Exception) -> Response:
    """Answer for an address that has no route, or none for this method: with a page, unless it is the API's."""
    assert isinstance(error, RouterException)
    if _FOR_PROGRAMS.fullmatch(request.url.path):
        reply: Response = await request.app.exception_handlers[RouterException](request, error)
        return reply
    if request.method == "GET" and request.url.path.rstrip("/") in ("/syncs", "/runs"):
        return go_to("/")
    reply = _refusal_page(request, error.status_code, "There is no page at this address.")
    reply.headers.update(error.headers or {})
    return reply


def _way_back(request: Request, status: int) -> str | None:
    """The address of the run or sync that the refused address lies under, unless that is what was not found."""
    found = re.match(r"/(runs|syncs)/[\w.~%:+-]+", request.scope["raw_path"].decode("latin-1"), re.ASCII)
    return found[0] if found and not (status == 404 and request.path_params) else None


def _refusal_page(request: Request, status: int, message: str) -> Response:
    if status != 401:
        heading = _HEADINGS.get(status, "That cannot be done")
        return page(request, "refusal.html", status, heading=heading, message=message, back=_way_back(request, status))
    asked_for = request.scope["raw_path"].decode("latin-1") if request.method == "GET" else "/"
    return _sign_in_form(request, status, asked_for, message)


def _sign_in_form(request: Request, status: int, then: str, problem: str | None) -> Response:
    from_elsewhere = request.headers.get("Sec-Fetch-Site") == "cross-site"
    reply = page(
        request, "sign_in.html", status, next=_own_address(then), problem=problem, from_elsewhere=from_elsewhere
    )
    if status == 401:
        reply.headers["WWW-Authenticate"] = "Bearer"
    return reply


def _own_address(address: str) -> str:
    """The address if it is a path on this site, else `/`. Signing in must never lead on to another site."""
    return address if re.fullmatch(r"(/[\w.~%-]+)+", address, re.ASCII) else "/"


router = APIRouter(route_class=PageRoute)


@router.get("/sign-in")
async def ask_for_token(request: Request) -> Response:
    return _sign_in_form(request, 200, "/", None)


@router.post("/sign-in")
async def sign_in(request: Request, pool: Pool, form: Form) -> Response:
    secret, then = form.get("token", "").strip(), form.get("next", "/")
    try:
        check_role(await _recognise(pool, secret), "read")
    except HTTPException as refusal:
        return _sign_in_form(request, refusal.status_code, then, refusal.detail)
    reply = go_to(_own_address(then))
    reply.set_cookie(COOKIE, secret, httponly=True, samesite="strict", secure=_is_https(request))
    return reply


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    reply = go_to("/sign-in")
    reply.delete_cookie(COOKIE, httponly=True, samesite="strict", secure=_is_https(request))
    return reply


def _is_https(request: Request) -> bool:
    """Whether the browser uses HTTPS. Behind a proxy that ends TLS, the form's Origin still tells."""
    return request.url.scheme == "https" or request.headers.get("Origin", "").startswith("https://")
