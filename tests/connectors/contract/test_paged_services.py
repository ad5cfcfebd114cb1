import pytest

from rowcall.connectors.testing import SourceContract
from support.odata import OdataService
from support.relay import RelayServer


class PagedService(SourceContract):
    @pytest.fixture(autouse=True)
    def serve(self):
        with self.server_type([]) as self.server:
            self.server.cap = self.page_size
            yield

    def source(self, rows):
        self.server.rows = rows
        return self.server.source(auth={"type": "bearer", "token": self.secret})

    def disturb(self, *, lasting):
        self.server.break_down(lasting=lasting)


class TestOdataSource(PagedService):
    server_type = OdataService


class TestGraphqlSource(PagedService):
    server_type = RelayServer
