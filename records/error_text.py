"""A destination's reply, on its way to becoming the error text of a failed record."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from typing import Literal, Self

from .redaction import redacted
from .rows import parse_json, to_json

Switch = Literal["capture_error_detail", "capture_errors", "blocked_connections", "blocked_workspaces"]

EMPTY = ("", "''", "{}")
_KEYS_BY_RANK = ("reason", "response", "Error", "error")
_CHARACTERS_READ = 2**17  # Twice the highest cap, since redacting shortens a text.
_LONGEST_SECRET = 2**15


@dataclass(frozen=True, slots=True, kw_only=True)
class CaptureKey:
    """The run and sync that a refusal belongs to. None of it comes from a request or a row."""

    job_run_id: str
    sync: str
    connection: str
    workspace: str
    redact: Callable[[str], str] = str


class ErrorText(str):
    """The text to store, with whether it was clipped, or which switch suppressed it."""

    clipped: bool
    suppressed_by: Switch | None

    def __new__(cls, text: str = "", *, clipped: bool = False, suppressed_by: Switch | None = None) -> Self:
        self = super().__new__(cls, text)
        self.clipped, self.suppressed_by = clipped, suppressed_by
        return self


def envelope(response: str, gave_up: str | None = None) -> str:
    """Wrap a reply as JSON for `prepare`. `gave_up` says why Rowcall, and not the destination, failed the row."""
    if response.strip() in EMPTY:
        return to_json({"reason": gave_up}) if gave_up else ""
    if gave_up:
        return to_json({"reason": f"{gave_up} The last reply was: {response}", "response": response})
    return to_json({"response": response})


def prepare(raw: str, redact: Callable[[str], str], max_bytes: int, *, keeps_end: bool = False) -> ErrorText:
    """Unwrap, redact, clip, sanitise. Redacting comes before clipping, or half a secret could survive the cut.

    `keeps_end` is for a program's output, which says last what went wrong.
    """
    text = _unwrap(raw)
    is_long = len(text) > _CHARACTERS_READ + _LONGEST_SECRET
    # Invalid text becomes "?", one byte, since U+FFFD would take three.
    data = (_redacted_head if is_long else redacted)(text, redact).encode("utf-8", "replace")
    kept = (data[-max_bytes:] if keeps_end else data[:max_bytes]).decode("utf-8", "ignore").replace("\0", "")
    return ErrorText(kept, clipped=is_long or len(data) > max_bytes)


def _unwrap(raw: str) -> str:
    try:
        fields = parse_json(raw)
    except (ValueError, RecursionError):
        return raw
    if not isinstance(fields, dict) or fields.keys().isdisjoint(_KEYS_BY_RANK):
        return raw
    value = next((fields[name] for name in _KEYS_BY_RANK if fields.get(name)), "")
    return value if isinstance(value, str) else to_json(value)


def _redacted_head(text: str, redact: Callable[[str], str]) -> str:
    """The start of a text that is too long to redact whole, with no half of a secret at its end.

    Two lengths are redacted. A secret that the shorter cut splits is whole in the longer, so they differ from there.
    """
    shorter, longer = (redacted(text[: _CHARACTERS_READ + more], redact) for more in (0, _LONGEST_SECRET))
    return shorter[: sum(takewhile(bool, map(eq, shorter, longer)))]
