import pytest

from rowcall.connectors.testing import DestinationContract, SourceContract
from support.elasticsearch import FakeElasticsearch


class OnAnIndex:
    @pytest.fixture(autouse=True)
    def serve(self):
        with FakeElasticsearch({}) as self.fake:
            self.block = self.fake.block(auth={"type": "bearer", "token": self.secret})
            yield


class TestElasticsearchSource(OnAnIndex, SourceContract):
    def source(self, rows):
        self.fake.documents = {str(row["id"]): row for row in rows}
        return self.block | {"page_size": self.page_size}

    def disturb(self, *, lasting):
        self.fake.break_down(after=4, lasting=lasting)  # The version, the point in time, its size and a page.


class TestElasticsearchDestination(OnAnIndex, DestinationContract):
    modes = ("append", "upsert", "mirror")

    def destination(self):
        return self.block | {"batch_size": self.batch_size}

    def rows(self):
        return self.fake.documents.values()

    def refuse(self, row_id):
        refusal = {"status": 400, "error": {"type": "document_parsing_exception"}}
        self.fake.refuse = lambda verb, name, document: refusal if document["id"] == row_id else None
