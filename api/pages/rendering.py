"""Turning a template into a reply, with the headers that every page needs."""

from datetime import UTC, datetime
from pathlib import Path

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ...records.rows import to_json
from ...records.wording import SWITCHES, claims, counted, findings
from ...service.overview import RECENT_RUNS
from . import addresses, assets, charts, wording

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",  # Under `no-referrer`, a browser would hide the Origin of these pages' own forms.
    "X-Content-Type-Options": "nosniff",
}

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(
    RECENT_RUNS=RECENT_RUNS,
    STATUSES=wording.STATUSES,
    SWITCHES=SWITCHES,
    asset=assets.address,
    claims=claims,
    columns=charts.columns,
    run_address=addresses.run_address,
    subject_address=addresses.subject_address,
    sync_address=addresses.sync_address,
    where_time_went=charts.where_time_went,
)
_templates.filters.update(
    ago=wording.ago,
    clipped=wording.clipped,
    counted=counted,
    exact=wording.exact,
    findings=findings,
    json=to_json,
    label=wording.label,
    moment=datetime.fromisoformat,
    number=wording.number,
    seconds=wording.seconds,
    sentence=wording.sentence,
    share=wording.share,
    span=wording.length,
    with_code=wording.with_code,
)


def page(request: Request, template: str, status: int = 200, /, **values: object) -> Response:
    """Render a template. With `every`, the page refreshes itself after that many seconds."""
    usual = {
        "about": None,
        "every": None,
        "fragment": "Rowcall-Fragment" in request.headers,
        "now": datetime.now(UTC),
        "problem": None,
        "visitor": getattr(request.state, "visitor", None),
    }
    text = _templates.get_template(template).render(usual | values)
    # A source's text may hold NUL, or half a surrogate pair.
    body = text.replace("\0", "␀").encode(errors="backslashreplace")
    return Response(body, status, _HEADERS, media_type="text/html")


def go_to(address: str) -> Response:
    return RedirectResponse(address, 303, _HEADERS)
