import pytest

from rowcall.connectors.testing import DestinationContract, SourceContract
from support.hubspot import FakeHubspot


class OnAnObject:
    @pytest.fixture(autouse=True)
    def serve(self):
        with FakeHubspot("companies", properties=("ext_key", "name")) as self.hubspot:
            self.hubspot.token = self.secret
            yield

    def as_given(self, row):
        return {"id": int(row["ext_key"]), "name": row.get("name")}


class TestHubspotSource(OnAnObject, SourceContract):
    def source(self, rows):
        for row in rows:
            self.hubspot.add(ext_key=str(row["id"]), name=row["name"])
        return self.hubspot.source(page_size=self.page_size)

    def disturb(self, *, lasting):
        self.hubspot.break_down(after=2, lasting=lasting)  # The properties, and a page.


class TestHubspotDestination(OnAnObject, DestinationContract):
    modes = ("append", "upsert", "mirror")
    batch_size = 100
    sync_keys = {"columns": {"ext_key": "id", "name": "name"}, "key": ["ext_key"]}

    def destination(self):
        return self.hubspot.destination()

    def rows(self):
        return self.hubspot.rows()

    def refuse(self, row_id):
        self.hubspot.refuses = lambda properties: properties.get("ext_key") == str(row_id)
