import pytest

from rowcall.connectors.testing import DestinationContract, SourceContract
from support.airtable import FakeAirtable


class OnATable:
    @pytest.fixture(autouse=True)
    def serve(self):
        with FakeAirtable(fields=("id", "name")) as self.airtable:
            self.airtable.token = self.secret
            yield


class TestAirtableSource(OnATable, SourceContract):
    def source(self, rows):
        for row in rows:
            self.airtable.add(row)
        return self.airtable.source(page_size=self.page_size)

    def as_given(self, row):
        return {"id": row["fields.id"], "name": row.get("name")}

    def disturb(self, *, lasting):
        self.airtable.break_down(lasting=lasting)


class TestAirtableDestination(OnATable, DestinationContract):
    modes = ("append", "upsert", "mirror")

    def destination(self):
        return self.airtable.destination()

    def rows(self):
        return self.airtable.rows()

    def refuse(self, row_id):
        self.airtable.refuses = lambda cells: cells["id"] == row_id
