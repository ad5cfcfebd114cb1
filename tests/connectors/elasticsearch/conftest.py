import os
from datetime import timedelta

import msgspec
import pytest

from rowcall.config.sync import Endpoint, Sync
from rowcall.connectors.registry import open_destination, open_source
from support.contexts import plain_context
from support.elasticsearch import FakeElasticsearch


@pytest.fixture
def fake():
    """Its index `orders` holds 25 documents."""
    with FakeElasticsearch({str(number): {"id": number} for number in range(25)}) as server:
        yield server


@pytest.fixture
def connector():
    """Call it with a side and its block for the connector itself, with no engine around it."""

    def open_one(side, block, *, since=None, **sync_keys):
        ends = dict.fromkeys(("source", "destination"), Endpoint(id="other", type="http", settings={}))
        ends[side] = Endpoint(id="search", type="elasticsearch", settings=block)
        sync = msgspec.convert(
            {"name": "direct", "workspace": "default", "mode": "append"} | msgspec.to_builtins(ends) | sync_keys, Sync
        )
        context = plain_context(
            sync, variables=os.environ, staging_id="0" * 16, lease=timedelta(seconds=30), since=since
        )
        return (open_source if side == "source" else open_destination)(context)

    return open_one
