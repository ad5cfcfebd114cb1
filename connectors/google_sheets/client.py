"""The Sheets API: finding a sheet, reading a range of it, and what its errors mean."""

from collections.abc import Callable
from datetime import timedelta
from itertools import zip_longest
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from ...records.errors import Side, StartOver, SyncError, TransientError, bad_configuration
from ..context import Context
from ..shared.http.api import Api, Shape
from ..shared.http.client import Reply
from .cells import is_number, value_of
from .settings import GoogleSheetsSettings, parse_spreadsheet

Cells = list[list[Any]]

_QUOTA_WAIT = timedelta(seconds=15)  # The quota refills each minute, which the usual backoff would not outlast.


class Grid(msgspec.Struct, frozen=True, rename="camel"):
    row_count: int
    column_count: int
    frozen_row_count: int = 0


class Sheet(msgspec.Struct, frozen=True, rename="camel"):
    title: str
    sheet_id: int = 0
    hidden: bool = False
    grid: Grid = msgspec.field(default=Grid(0, 0), name="gridProperties")  # A chart's sheet has none.

    def range(self, cells: str = "") -> str:
        """A range of this sheet in A1 notation. The title is quoted, or one such as TAB1 would be read as a cell."""
        return "'" + self.title.replace("'", "''") + "'" + f"!{cells}" * bool(cells)


class _Tab(msgspec.Struct):
    properties: Sheet


class _Spreadsheet(msgspec.Struct):
    sheets: list[_Tab]


class _Values(msgspec.Struct):
    range: str  # A blank range has no `values`, so only this tells it from a reply that says nothing.
    values: Cells = []


class SheetsApi(Api):
    def __init__(self, settings: GoogleSheetsSettings, context: Context, side: Side) -> None:
        super().__init__(settings, context, side)
        try:
            spreadsheet, self._sheet_id = parse_spreadsheet(settings.spreadsheet)
        except ValueError as error:
            raise bad_configuration(f"`spreadsheet` {error}.") from None
        base = urlsplit(self.http.url).path.rstrip("/").removesuffix("/spreadsheets").removesuffix("/v4")
        self._root = f"{base}/v4/spreadsheets/{quote(spreadsheet)}"
        self._title = settings.sheet
        self._quota_wait = min(_QUOTA_WAIT, context.sync.retry.max_wait)
        self._settings = settings
        self.spreadsheet = context.secrets.redact(spreadsheet)
        self.where = f"The spreadsheet {self.spreadsheet}"
        # How each request is made: a source's with retries, a destination's only in step with the quota.
        self.make: Callable[[Callable[[], Any]], Any] = lambda request: request()

    def sheet(self) -> Sheet:
        listed = self.call("GET", "?fields=sheets.properties", _Spreadsheet).sheets
        sheets = [tab.properties for tab in listed if tab.properties.grid.row_count]
        if self._title:
            found = [sheet for sheet in sheets if sheet.title == self._title]
            found = found or [s for s in sheets if s.title.strip().casefold() == self._title.strip().casefold()]
            what = f"no sheet named {self._title!r}"
        elif self._sheet_id is not None:
            found, what = [s for s in sheets if s.sheet_id == self._sheet_id], "no sheet with the `gid` in its URL"
        else:
            found, what = [sheet for sheet in sheets if not sheet.hidden], "several sheets"
        if len(found) != 1:
            names = ", ".join(repr(sheet.title) for sheet in sheets[:20])
            raise self.permanent("bad_configuration", f"has {what}. Set `sheet` to one of {names}")
        return found[0]

    def values(self, cells: str, *, with_dates: bool = False) -> Cells:
        """Read a range. Blank cells are None, but those that end a row are left out, as are blank rows at the end."""
        rows = self._rendered(cells, "SERIAL_NUMBER")
        shown = rows
        if with_dates and any(is_number(cell) for row in rows for cell in row):
            shown = self._rendered(cells, "FORMATTED_STRING")[: len(rows)]
            if not all(_are_alike(*pair) for pair in zip_longest(rows, shown, fillvalue=list[Any]())):
                raise self.moved()
        return [list(map(value_of, *pair)) for pair in zip(rows, shown, strict=True)]

    def _rendered(self, cells: str, dates: str) -> Cells:
        options = f"valueRenderOption=UNFORMATTED_VALUE&dateTimeRenderOption={dates}&prettyPrint=false"
        return self.call("GET", f"/values/{quote(cells, safe='')}?{options}", _Values).values

    def moved(self) -> SyncError:
        """The error for a sheet that changed between two requests. A read starts over, and a write is tried again."""
        kind = StartOver if self.side == "source" else TransientError
        return kind("source_shifted", f"{self.where} changed while it was read. Run the sync when nobody edits it.")

    def call(self, method: str, path: str, shape: type[Shape], body: Any = None) -> Shape:
        def request() -> Shape:
            reply = self.send_json(method, self._root + path, body)
            if not reply.ok:
                raise self._error_for(reply)
            return self.convert(self.http.document(reply), shape, "gave a reply of another shape. Check `url`")

        answer: Shape = self.make(request)
        return answer

    def _error_for(self, reply: Reply) -> SyncError:
        status, says = reply.status, reply.body.lower()
        answered = f"answered {status}"
        if status == 429 and "retry-after" not in reply.headers:
            message = f"{answered}: this minute's quota is spent. Lower `rate_limit` if others share the account"
            return self.transient("rate_limited", message, self._quota_wait)
        if status == 403 and "retry-after" not in reply.headers:
            if b"scope" in says:
                advice = f"the token lacks the scope {self._settings.default_scopes()[0]}"
            elif b"service_disabled" in says:
                advice = "the Sheets API is not enabled in the Google Cloud project of `auth`"
            else:
                role = "a viewer" if self.side == "source" else "an editor"
                advice = f"permission denied. Share it with the account in `auth`, as {role}"
            return self.permanent("auth_failed", f"{answered}: {advice}")
        self.http.check_status(reply)
        if b"exceeds grid limits" in says or b"unable to parse range" in says:
            return self.moved()
        if b"above the limit of" in says:
            return self.permanent(
                "limit_exceeded",
                "would pass its limit of 10 million cells, blank ones included. "
                "Delete unused columns or sheets, then resume the run",
            )
        if b"protected" in says:
            advice = "a range is protected. Let the account in `auth` edit it"
        elif b"not supported for this document" in says:
            advice = "it is an uploaded file. Save it as Google Sheets, and use the new id"
        else:
            advice = "there is no such spreadsheet. Check `spreadsheet`" if status == 404 else "check `url` and `sheet`"
        return self.refusal(f"{answered}: {advice}")


def _are_alike(row: list[Any], shown: list[Any]) -> bool:
    """Whether two reads of a row agree. Numbers may differ, since a formula such as NOW() changes by itself."""
    return row == shown or (
        len(row) == len(shown) and all(a == b or (is_number(a) and b != "") for a, b in zip(row, shown, strict=True))
    )
