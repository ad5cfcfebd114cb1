import pytest

from support.hubspot import FakeHubspot


@pytest.fixture
def hubspot():
    with FakeHubspot() as fake:
        yield fake
