import pytest

from support.warehouses import WAREHOUSES, warehouse_of_kind


@pytest.fixture(params=WAREHOUSES)
def lake(request, tmp_path):
    """Any of the three. The fixture `warehouse` is the Postgres database that other tests write to."""
    return warehouse_of_kind(request.param, tmp_path, request.getfixturevalue)
