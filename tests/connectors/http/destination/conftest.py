import pytest

from support.receiver import sending_from


@pytest.fixture
def sender(project):
    with sending_from(project) as sender:
        yield sender


@pytest.fixture
def receiver(sender):
    return sender.receiver
