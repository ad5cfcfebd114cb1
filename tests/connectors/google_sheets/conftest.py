import pytest

from support.google_sheets import GoogleSheets


@pytest.fixture
def book():
    with GoogleSheets() as server:
        yield server
