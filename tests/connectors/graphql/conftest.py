import pytest

from rowcall.connectors.testing import numbered_rows
from support.relay import RelayServer


@pytest.fixture
def server():
    with RelayServer(numbered_rows(55, step=10)) as relay:
        yield relay
