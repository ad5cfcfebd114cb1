import pytest

from support.file_source import Folder


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)
