import pytest

from rowcall.connectors.testing import DestinationContract, Reply, SourceContract
from support.receiver import Receiver


class TestHttpSource(SourceContract):
    @pytest.fixture(autouse=True)
    def serve(self, api):
        self.api = api

    def source(self, rows):
        self.api.rows = rows
        return self.api.source("offset", size=self.page_size) | {"auth": {"type": "bearer", "token": self.secret}}

    def disturb(self, *, lasting):
        self.api.break_down(lasting=lasting)


class TestHttpDestination(DestinationContract):
    modes = ("append", "upsert", "mirror")

    @pytest.fixture(autouse=True)
    def serve(self):
        self.deleted = set()
        with Receiver() as self.receiver:
            self.receiver.intercept = self.delete
            yield

    def delete(self, request):
        if request.method != "DELETE":
            return None
        self.deleted.add(int(request.path.rpartition("/")[2]))
        return Reply({})

    def destination(self):
        auth = {"type": "bearer", "token": self.secret}
        block = {"type": "http", "url": self.receiver.url, "auth": auth, "batch_size": self.batch_size}
        return block | {"delete_path": "/{row.id}"}

    def rows(self):
        return [row for key, row in self.receiver.latest.items() if key not in self.deleted]

    def refuse(self, row_id):
        self.receiver.refuse_ids(row_id)
