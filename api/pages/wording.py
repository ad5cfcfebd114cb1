"""The pages' words for statuses, numbers and times."""

from datetime import UTC, datetime, timedelta

from markupsafe import Markup, escape

from ...service.overview import LONGEST_TEXT

STATUSES = {
    "queued": "Queued",
    "running": "Running",
    "completed": "Completed",
    "completed_with_failures": "Completed with failures",
    "failed": "Failed",
    "cancelled": "Cancelled",
}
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


def exact(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def clipped(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"


def with_code(message: str) -> Markup:
    """The message as HTML, with what stands between backticks as code."""
    parts = message.split("`")
    if len(parts) % 2 == 0:
        return escape(message)
    return Markup().join(Markup("<code>{}</code>").format(part) if i % 2 else part for i, part in enumerate(parts))
