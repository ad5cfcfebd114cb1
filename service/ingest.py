"""Taking pushed rows: a body is cut into items, and each is stored as it came. The worker reads them."""

import io
import json
import re
import threading
import time
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import msgspec
from psycopg import Connection

from ..connectors.ingest.settings import IngestSourceSettings
from ..records.errors import UsageError
from ..records.limits import MB
from ..records.sources import Message
from ..store import inbox, slices
from . import runs

MAX_ITEMS = 100_000

_BYTES_BESIDE_AN_ITEM = 100  # About what Postgres adds to each.
_SPACE = " \t\r\n"
_COMMAS_FOR_ONE_PASS = 1_000_000  # msgspec cannot stop part way, and millions of tiny items would fill the memory.
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])
_LENIENT = json.JSONDecoder(strict=False, parse_int=len, parse_float=len)  # Only where a value ends matters.
_OPENING = re.compile(f"\\[[{_SPACE}]*")
_SEPARATOR = re.compile(f"[{_SPACE}]*(?:,[{_SPACE}]*|(?P<last>]\\Z))")


class TooManyItems(UsageError):
    """The body is sound, but must be sent in parts."""


class InboxFull(UsageError):
    """The body may be sent again once runs have made room."""


@dataclass
class _Gauge:
    """An inbox's size. Measuring reads all of it, so between measurements only this process's additions are counted."""

    size: int = 0
    stale_at: float = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def admits(self, conn: Connection, sync: str, items: list[bytes], limit: int) -> bool:
        """Count these items in, if the inbox has any room. A whole body is then taken, so none is refused for good."""
        with self.lock:
            if (began := time.monotonic()) >= self.stale_at:
                self.size = _weight(*inbox.size(conn, sync))
                self.stale_at = began + max(1, 20 * (time.monotonic() - began))
            if self.size >= limit:
                return False
            self.size += _weight(len(items), sum(map(len, items)))
            return True


_gauges: dict[str, _Gauge] = {}


def _weight(count: int, size: int) -> int:
    return size + count * _BYTES_BESIDE_AN_ITEM


def accept(conn: Connection, sync: str, body: bytes, *, as_lines: bool) -> int:
    """Stores every item or none, and returns how many."""
    definition = runs.in_service(conn, sync)
    if not definition.ingests:
        raise UsageError(
            f"The source of {sync} is `{definition.source.type}`. Only an `ingest` source takes rows here."
        )
    body = body.removeprefix(BOM_UTF8)
    items = _lines(body) if as_lines else _values(body.strip(_SPACE.encode()))
    if len(items) > MAX_ITEMS:
        raise TooManyItems(f"The body holds more than the {MAX_ITEMS:,} items that one request may. Send it in parts.")
    if items:
        limit = msgspec.convert(definition.source.settings, IngestSourceSettings).max_inbox_mb
        if not _gauges.setdefault(sync, _Gauge()).admits(conn, sync, items, limit * MB):
            raise InboxFull(
                f"The inbox of {sync} holds its limit of {limit:,} MB, so nothing was stored. Send these rows again "
                "later. If it stays full, see why the sync's runs fail, or raise `max_inbox_mb`."
            )
        with conn.transaction():
            inbox.add(conn, sync, [Message(body=item, id=None) for item in items])
            slices.wake_workers(conn)
    return len(items)


def _lines(body: bytes) -> list[bytes]:
    lines = (line.removesuffix(b"\n").removesuffix(b"\r") for line in io.BytesIO(body) if not line.isspace())
    items = list(islice(lines, MAX_ITEMS + 1))
    if items and not any(map(_is_json, items)):
        raise UsageError("No line of the body is JSON, so nothing was stored. JSON Lines hold one object a line.")
    return items


def _values(body: bytes) -> list[bytes]:
    try:
        if body.startswith(b"["):
            return _items_of_array(body)
        if body.startswith(b"{"):
            _LENIENT.decode(body.decode("latin-1"))
            return [body]
    except RecursionError:
        raise UsageError("The body is nested too deeply, so nothing was stored.") from None
    except ValueError:
        pass
    raise UsageError(
        "The body is not a JSON array or object, so nothing was stored. "
        "For JSON Lines, send `Content-Type: application/x-ndjson`."
    )


def _is_json(line: bytes) -> bool:
    try:
        _LENIENT.decode(line.decode("latin-1"))
    except (ValueError, RecursionError):
        return False
    return True


def _items_of_array(body: bytes) -> list[bytes]:
    if body.count(b",") < _COMMAS_FOR_ONE_PASS:
        try:
            return list(map(bytes, _ARRAY.decode(body)))
        except ValueError:
            pass  # msgspec refuses a whole array for one unsound string, which concerns only the item that holds it.
    return list(islice(_items_one_by_one(body), MAX_ITEMS + 1))


def _items_one_by_one(body: bytes) -> Iterator[bytes]:
    text = body.decode("latin-1")  # One character a byte, whatever the bytes are.
    separator = _OPENING.match(text)
    while separator and not separator.lastgroup:
        _, end = _LENIENT.raw_decode(text, separator.end())
        yield body[separator.end() : end]
        separator = _SEPARATOR.match(text, end)
    if separator is None:
        raise ValueError
