import pytest

from support.google_sheets import GoogleSheets
from support.receiver import sending_from


@pytest.fixture
def book():
    with GoogleSheets() as server:
        yield server


@pytest.fixture
def sender(project):
    with sending_from(project) as sender:
        yield sender
