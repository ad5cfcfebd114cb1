import uuid
from contextlib import ExitStack, closing

import pytest

from rowcall.connectors.testing import PagedApi
from support.database_sources import shop  # noqa: F401

from .direct import Direct
from .loader import Loader


@pytest.fixture
def loader(project):
    with PagedApi() as api:
        yield Loader(project, api)


@pytest.fixture
def direct(warehouse):
    """Call it, with sync keys, to drive the destination with no engine, where a test must choose each step's order."""
    with ExitStack() as stack:
        yield lambda **keys: stack.enter_context(closing(Direct(warehouse, f"schema_{uuid.uuid4().hex}", **keys)))
