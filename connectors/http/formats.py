"""Telling a reply's format, and decoding it. CSV and JSON Lines go through the readers of the `file` source."""

import io
from contextlib import suppress
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from ...records.errors import PermanentError, SyncError
from ...records.rows import Row
from ..context import Context
from ..shared.http.api import Api
from ..shared.http.client import Reply
from .records import Unread
from .settings import Format, HttpSourceSettings
from .xml import HasEntities, parse_xml

MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/x-ndjson", "xml": "application/xml, text/xml"}
_SUBTYPES: dict[str, Format] = {
    **dict.fromkeys(("csv", "comma-separated-values", "tab-separated-values"), "csv"),
    **dict.fromkeys(("ndjson", "jsonl", "jsonlines", "json-lines"), "jsonl"),
    "xml": "xml",
}
_ROWS_A_PIECE = 5000


def _subtype(reply: Reply) -> str:
    return reply.headers.get("content-type", "").partition(";")[0].rpartition("/")[2].strip().lower().removeprefix("x-")


def _opening(reply: Reply) -> bytes:
    return reply.body[:4096].lstrip(b"\xef\xbb\xbf \t\r\n")[:1]


def format_of(reply: Reply) -> Format:
    """The format that a reply's type names, unless its body is plainly JSON, as some with the wrong type are."""
    subtype, opening = _subtype(reply), _opening(reply)
    named = _SUBTYPES.get(subtype.rpartition("+")[2] if subtype != "xhtml+xml" else "", "json")
    return "json" if opening == b"[" or (opening == b"{" and named != "jsonl") else named


class Decoder:
    def __init__(self, api: Api, settings: HttpSourceSettings, context: Context) -> None:
        self._api, self._settings = api, settings
        self._column_types = lru_cache(maxsize=16)(context.column_types)

    def format_of(self, reply: Reply) -> Format:
        found = self._settings.format or format_of(reply)
        return "json" if found == "jsonl" and self._settings.records else found

    def document(self, reply: Reply) -> Any:
        """What paths are applied to. For CSV and JSON Lines it is the list of rows."""
        match self.format_of(reply):
            case "json":
                return self._api.http.document(reply)
            case "xml":
                return self._xml(reply)
            case found:
                return self._rows(reply, found)

    def document_or_none(self, reply: Reply) -> Any:
        """A reply's JSON or XML, whichever it has, since an error may not come in the format of the rows."""
        with suppress(SyncError):
            return self._xml(reply) if _opening(reply) == b"<" else reply.json_or_none()
        return None

    def _xml(self, reply: Reply) -> Any:
        try:
            return parse_xml(reply.body if reply.is_utf8 else reply.body.decode(reply.charset))
        except RecursionError:
            raise self._api.permanent("limit_exceeded", "sent XML that is nested too deeply") from None
        except HasEntities:
            raise self._api.permanent("bad_reply", "sent XML with entities, which Rowcall does not expand") from None
        except ValueError:
            raise self._api.bad_reply(
                f"answered {reply.status} with something that is not whole XML. Check `url`, `path` and `format`"
            ) from None

    def _rows(self, reply: Reply, kind: Format) -> list[Row]:
        if _opening(reply) in ((b"<", b"{") if kind == "csv" else (b"<",)):
            what = "HTML or XML" if _opening(reply) == b"<" else "JSON"
            raise self._api.bad_reply(f"answered {reply.status} with {what}, not {kind}. Check `auth` and `format`")
        if self._settings.records:
            raise self._api.permanent("bad_reply", "answered with CSV, which is all rows. Remove `records`")
        try:
            rows = self._read(reply, kind, _ROWS_A_PIECE)
            # Paging needs each bad line in its place among the rows, which only pieces of one show.
            return self._read(reply, kind, 1) if Unread in map(type, rows) else rows
        except PermanentError as error:
            error.message += " Such keys go under `csv` in the source." * (kind == "csv" and "`" in error.message)
            raise

    def _read(self, reply: Reply, kind: Format, at_once: int) -> list[Row]:
        from ..files.source import formats
        from ..files.source.checkpoints import File, Segment
        from ..files.source.scan import Scan

        options = self._settings.csv
        tab = "tab" if _subtype(reply) == "tab-separated-values" else None
        # A guess at where the header is could differ from page to page.
        options = replace(options, skip_rows=options.skip_rows or 0, delimiter=options.delimiter or tab)
        scan = Scan(
            segment=Segment(File(self._api.where, len(reply.body), 0, "")),
            format="csv" if kind == "csv" else "jsonl",
            settings=options if reply.is_utf8 else replace(options, encoding=reply.charset),
            max_rows=at_once,
            open=lambda: io.BytesIO(reply.body),
            column_types=self._column_types,
        )
        return [row for piece in formats.read(scan) for row in (*piece.rows, *map(Unread.holding, piece.poison))]
