"""The keys of `google_sheets`."""

import re
from typing import Annotated

import msgspec

from ...config.fields import HttpUrl, Positive, Rate, Text, checked
from ...config.sync import SyncOptions
from ..shared.http.settings import ClientSettings
from ..shared.settings import check_matching

_SCOPE = "https://www.googleapis.com/auth/spreadsheets"
_SPREADSHEET = re.compile(r"([\w-]+)|https?://[^/]+/(?:[^?#]*/)?spreadsheets/(?:u/\d+/)?d/(?!e/)([\w-]+)(?:[/?#].*)?")


def parse_spreadsheet(text: str) -> tuple[str, int | None]:
    """Its id, and that of the sheet which its URL points to."""
    match = _SPREADSHEET.fullmatch(text.strip())
    if not match:
        raise ValueError(
            "must be a spreadsheet's id, or its address from the browser, with /spreadsheets/d/<id>/ in it"
        )
    sheet = re.findall(r"[#?&]gid=(\d{1,12})", text)
    return match[1] or match[2], int(sheet[-1]) if sheet else None


def _check_spreadsheet(text: str) -> None:
    if "${" not in text:
        parse_spreadsheet(text)


class GoogleSheetsSettings(ClientSettings, frozen=True, kw_only=True):
    url: HttpUrl = "https://sheets.googleapis.com"
    rate_limit: Rate | None = "60/m"
    spreadsheet: Annotated[str, checked(_check_spreadsheet)]
    sheet: Text | None = None
    address_keys = ("url", "spreadsheet", "sheet")

    def default_scopes(self) -> tuple[str, ...]:
        return (_SCOPE,)


class GoogleSheetsSourceSettings(GoogleSheetsSettings, frozen=True, kw_only=True):
    skip_rows: Annotated[int, msgspec.Meta(ge=0, le=1_000_000)] | None = None
    page_size: Positive | None = None

    def default_scopes(self) -> tuple[str, ...]:
        return (f"{_SCOPE}.readonly",)


class GoogleSheetsDestinationSettings(GoogleSheetsSettings, frozen=True, kw_only=True):
    def takes_one_writer(self) -> bool:
        return True

    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        check_matching(sync, None, most_fields=len(sync.key))
