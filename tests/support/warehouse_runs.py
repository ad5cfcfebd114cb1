"""Runs into a warehouse, driven without workers."""

import itertools
from operator import itemgetter

from rowcall.config.sync import Endpoint, Sync
from rowcall.connectors.registry import open_destination

from .contexts import plain_context
from .sql_destination import Judge, stage_in

_generations = itertools.count(1)


class Run:
    """A run whose rows are staged. `refused` has the reason for each that was not, by its position."""

    def __init__(self, lake, *batches, name="one", declared=None, block=None, **keys):
        settings = lake.block() | (block or {})
        end = Endpoint(id="end", type=settings.pop("type"), settings=settings)
        sync = Sync(name=name, workspace="w", source=end, destination=end, **{"mode": "append", "key": ("id",)} | keys)
        self._context = plain_context(sync, staging_id=name, generation=next(_generations))
        self.judge = Judge()
        self.staged, refusals = stage_in(self.opened(), batches, declared)
        self.refused = {it.position: it.reason for it in refusals}

    def opened(self):
        return open_destination(self._context)

    def publish(self, token=1, judge=None):
        self.judge = judge or Judge()
        self.opened().publish(token, self.staged, self.judge)

    def finish(self, token=1, judge=None):
        self.publish(token, judge)
        self.opened().clean_up()
        return self


class Pausing(Judge):
    """Has something happen after its last word, when the publisher has only to commit."""

    def __init__(self, meanwhile):
        super().__init__()
        self._meanwhile = meanwhile

    def stamping(self, table_id):
        self._meanwhile()


def rows(*ids):
    return [{"id": number} for number in ids]


def held(lake):
    return sorted(lake.rows(), key=itemgetter("id"))
