import pytest

from rowcall.connectors.testing import DestinationContract
from support.warehouses import warehouse_of_kind

pytestmark = pytest.mark.services


class Warehouse(DestinationContract):
    modes = ("append", "upsert", "replace", "mirror")

    @pytest.fixture(autouse=True)
    def open_warehouse(self, tmp_path, request):
        self.warehouse = warehouse_of_kind(self.kind, tmp_path, request.getfixturevalue)

    def destination(self):
        return self.warehouse.block()

    def rows(self):
        return self.warehouse.rows()


class TestDelta(Warehouse):
    kind = "delta"


class TestIceberg(Warehouse):
    kind = "iceberg"


class TestClickhouse(Warehouse):
    kind = "clickhouse"


class TestSnowflake(Warehouse):
    kind = "snowflake"


class TestBigquery(Warehouse):
    kind = "bigquery"
