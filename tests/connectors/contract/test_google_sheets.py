import pytest

from rowcall.connectors.testing import DestinationContract, SourceContract
from support.google_sheets import TOKEN, GoogleSheets


class OnASheet:
    secret = TOKEN

    @pytest.fixture(autouse=True)
    def serve(self):
        with GoogleSheets() as self.book:
            yield


class TestGoogleSheetsSource(OnASheet, SourceContract):
    def source(self, rows):
        cells = [[row["id"], row["name"] or ""] for row in rows]
        self.book.seed([["id", "name"], *cells], grid_rows=len(cells) + 5)
        return self.book.source(page_size=self.page_size)

    def disturb(self, *, lasting):
        self.book.break_down(after=3, lasting=lasting)  # The sheet's size, and the first window twice.


class TestGoogleSheetsDestination(OnASheet, DestinationContract):
    """It has no `refuse`, since Sheets takes or refuses a whole request."""

    modes = ("append", "upsert", "mirror")

    def destination(self):
        return self.book.destination()

    def rows(self):
        return self.book.records()
