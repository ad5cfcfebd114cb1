from contextlib import ExitStack, closing

import pytest

from support.broker import running_redis
from support.queues import Queue
from support.rabbitmq import running_rabbitmq


@pytest.fixture(scope="session")
def redis():
    with running_redis() as server:
        yield server


@pytest.fixture(scope="session")
def rabbitmq():
    with running_rabbitmq() as server:
        yield server


@pytest.fixture(params=["redis", pytest.param("rabbitmq", marks=pytest.mark.services)])
def broker(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def queue_on():
    """Call it with a broker, and any of kombu's options for a queue."""
    with ExitStack() as stack:
        yield lambda broker, **declaration: stack.enter_context(closing(Queue(broker.url, **declaration)))


@pytest.fixture
def queue(queue_on, broker):
    return queue_on(broker)
