import pytest

from support.local import local_project


@pytest.fixture
def folder(tmp_path):
    """Where the project is. Parametrize this to put it elsewhere."""
    return tmp_path


@pytest.fixture
def local(tmp_path, folder):
    with local_project(tmp_path / folder) as project:
        yield project
