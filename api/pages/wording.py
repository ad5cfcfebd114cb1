"""The pages' words for statuses, numbers and times."""

import re
from datetime import UTC, datetime, timedelta

from cronsim import CronSim
from markupsafe import Markup, escape

from ...config.schedules import CONTINUOUS
from ...records.wording import counted
from ...service.overview import LONGEST_TEXT

STATUSES = {
    "queued": "Queued",
    "running": "Running",
    "completed": "Completed",
    "completed_with_failures": "Completed with failures",
    "failed": "Failed",
    "cancelled": "Cancelled",
}
TONES = {  # Each kind of problem takes the colour and icon of a status.
    **dict.fromkeys(("stopped", "different"), "failed"),
    **dict.fromkeys(("owed", "dropped", "overdue"), "completed_with_failures"),
}
FATES = {
    "owed": ("Still owed", ""),
    "settled": ("Settled", "A later run delivered it, or found it gone"),
    "discarded": ("Discarded", "Someone gave it up"),
    "sample": ("Not owed", "A sample. Its run stopped, and has yet to send it"),
    "unpublished": ("Not owed", "Its run has not published"),
    "gone": ("No longer owed", "Delivered or discarded since"),
}
_NEWS = {
    "stale": "That page was out of date, so nothing was changed. This is how things stand now.",
    "started": "A run had already started, so no other was made. This is that run.",
    "unsendable": "A retry could send nothing, so no run was made.",
}
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]")
_BETWEEN_VALUES = re.compile(r'([",;|\t\n])')
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


def number(value: int) -> str:
    return f"{value:,}"


def share(part: int, whole: int) -> str:
    """A percentage, which is never rounded to 0% or to 100%."""
    percent = 100 * part / whole
    if 0 < percent < 0.1:
        return "<0.1%"
    return ">99.9%" if 99.9 < percent < 100 else f"{percent:.1f}%".replace(".0%", "%")


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def label(name: str) -> str:
    return sentence(name.replace("_", " "))


def length(span: timedelta, units: int = 2) -> str:
    rest, parts = max(0, int(span.total_seconds())), list[str]()
    for name, seconds in _UNITS:
        amount, rest = divmod(rest, seconds)
        if amount or parts:
            parts.append(f"{amount} {name}")
    return " ".join(parts[:units]) or "<1 s"


def seconds(amount: float) -> str:
    if amount >= 10:
        return length(timedelta(seconds=amount))
    return f"{amount:.1f} s" if amount >= 0.1 else "<0.1 s"


def ago(moment: datetime) -> str:
    span = datetime.now(UTC) - moment
    return "just now" if span < timedelta(seconds=5) else f"{length(span, units=1)} ago"


def until(moment: datetime) -> str:
    span = moment - datetime.now(UTC)
    return f"in {length(span)}" if span >= timedelta(seconds=1) else "due now"


def schedule_in_words(schedule: str) -> str:
    return "Continuously" if schedule == CONTINUOUS else CronSim(schedule, datetime.now(UTC)).explain()


def news(code: str) -> tuple[str, str] | None:
    """The tone and the sentence for what a button has just done."""
    if discarded := re.fullmatch(r"discarded-([0-9]{1,18})", code):
        return "completed", f"Discarded {counted(int(discarded[1]), 'row')}."
    return ("cancelled", _NEWS[code]) if code in _NEWS else None


def exact(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def clipped(text: str, most: int = LONGEST_TEXT) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def data(text: str, most: int = LONGEST_TEXT) -> Markup:
    """A key or a row as HTML. Each right-to-left value is set apart, or it would swap places with its neighbours."""
    parts = _BETWEEN_VALUES.split(clipped(text, most))
    return Markup().join(Markup("<bdi>{}</bdi>").format(it) if _RIGHT_TO_LEFT.search(it) else it for it in parts)


def with_code(message: str) -> Markup:
    """The message as HTML, with what stands between backticks as code."""
    parts = message.split("`")
    if len(parts) % 2 == 0:
        return escape(message)
    return Markup().join(Markup("<code>{}</code>").format(part) if i % 2 else part for i, part in enumerate(parts))
