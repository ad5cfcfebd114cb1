import pytest

from support.change_capture import Followed, running_logical_postgres


@pytest.fixture(scope="session")
def logical():
    with running_logical_postgres() as server:
        yield server


@pytest.fixture
def both(project, postgres, logical):
    return Followed(project, postgres, logical)
