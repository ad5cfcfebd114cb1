import pytest

from support.airtable import FakeAirtable


@pytest.fixture
def airtable():
    with FakeAirtable() as fake:
        yield fake
