import pytest

from support.databases import Databases


@pytest.fixture
def both(project, postgres):
    return Databases(project, postgres)
