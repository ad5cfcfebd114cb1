"""Turning a template into a reply, with the headers that every page needs."""

import re
from datetime import UTC, datetime
from pathlib import Path

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ...records.rows import parse_json, to_json
from ...records.wording import SWITCHES, claims, counted, findings, listing
from ...service.overview import RECENT_RUNS
from . import addresses, assets, buttons, charts, wording

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",  # Under `no-referrer`, a browser would hide the Origin of these pages' own forms.
    "X-Content-Type-Options": "nosniff",
}

_NEWS_COOKIE = "rowcall_news"
_NEWS_SECONDS = 30
# A source's text may hold NUL, or a control that would turn the text around it backwards.
_MADE_VISIBLE = {0: "␀"} | {code: f"⟨U+{code:04X}⟩" for code in (*range(0x202A, 0x202F), *range(0x2066, 0x206A))}
_UNSEEN = re.compile(f"[{''.join(map(chr, _MADE_VISIBLE))}]")

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(
    FATES=wording.FATES,
    TONES=wording.TONES,
    RECENT_RUNS=RECENT_RUNS,
    STATUSES=wording.STATUSES,
    SWITCHES=SWITCHES,
    asset=assets.address,
    button_for=buttons.button_for,
    claims=claims,
    columns=charts.columns,
    over_time=charts.over_time,
    run_address=addresses.run_address,
    subject_address=addresses.subject_address,
    sync_address=addresses.sync_address,
    where_time_went=charts.where_time_went,
)
_templates.filters.update(
    ago=wording.ago,
    clipped=wording.clipped,
    counted=counted,
    data=wording.data,
    exact=wording.exact,
    findings=findings,
    in_words=wording.schedule_in_words,
    json=to_json,
    label=wording.label,
    listing=listing,
    moment=datetime.fromisoformat,
    number=wording.number,
    parsed=parse_json,
    seconds=wording.seconds,
    sentence=wording.sentence,
    share=wording.share,
    span=wording.length,
    until=wording.until,
    with_code=wording.with_code,
)


def page(request: Request, template: str, status: int = 200, /, **values: object) -> Response:
    """Render a template. With `every`, the page refreshes itself after that many seconds."""
    is_fragment = "Rowcall-Fragment" in request.headers
    news = "" if is_fragment else request.cookies.get(_NEWS_COOKIE, "")
    usual = {
        "about": None,
        "every": None,
        "fragment": is_fragment,
        "news": wording.news(news),
        "now": datetime.now(UTC),
        "problem": None,
        "visitor": getattr(request.state, "visitor", None),
    }
    text = _UNSEEN.sub(
        lambda found: _MADE_VISIBLE[ord(found[0])], _templates.get_template(template).render(usual | values)
    )
    body = text.encode(errors="backslashreplace")  # It may hold half a surrogate pair.
    reply = Response(body, status, _HEADERS, media_type="text/html")
    if news:
        reply.delete_cookie(_NEWS_COOKIE)
    return reply


def go_to(address: str, news: str = "") -> Response:
    """Send the browser on. `news` is for the next page to tell once. It goes by cookie, so that no link can fake it."""
    reply = RedirectResponse(address, 303, _HEADERS)
    if news:
        reply.set_cookie(_NEWS_COOKIE, news, _NEWS_SECONDS, httponly=True, samesite="strict")
    return reply
