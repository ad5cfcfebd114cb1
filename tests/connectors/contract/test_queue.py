from contextlib import closing

import pytest

from rowcall.connectors.testing import SourceContract
from support.queues import Queue, envelopes


class TestRedisQueue(SourceContract):
    @pytest.fixture(autouse=True)
    def declare(self, cluster):
        with closing(Queue(cluster.broker.url)) as self.queue:
            yield

    def source(self, rows):
        self.queue.send(envelopes(rows))
        return self.queue.source
