import pytest

from rowcall.connectors.testing import numbered_rows
from support.odata import OdataService


@pytest.fixture
def service():
    with OdataService(numbered_rows(55, step=10)) as server:
        yield server
