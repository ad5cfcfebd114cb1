"""Going from one slice of a whole's tables to the next in the same process, since most tables are small."""

import time
from datetime import timedelta
from functools import partial

from ...store import database, slices
from ..verify import stages
from ..worker.finish import finish
from ..worker.plan import plan
from ..worker.pump import pump
from ..worker.turn import TURN_SECONDS, Turn, take_turn

_DELIVERING = {"plan": plan, "read": pump, "finish": finish}
_COMPARING = {"plan": stages.plan, "read": stages.pump, "finish": stages.finish}

_SHORTEST_REST = timedelta(milliseconds=2)
_LONGEST_REST = timedelta(milliseconds=200)
_PATIENCE = timedelta(milliseconds=30)


def work(turn: Turn) -> None:
    """Do what the turn's kind of slice is for."""
    (_COMPARING if turn.run.kind.compares and not turn.sync.has_tables else _DELIVERING)[turn.lease.kind](turn)


class Helper:
    """Takes the due slices of one whole's tables without waiting for their messages, which its claims make void."""

    def __init__(self, whole_id: int, last_run_id: int = 0) -> None:
        self._whole_id = whole_id
        self._last_run_id = last_run_id
        self._rest = timedelta()

    def take_a_slice(self) -> timedelta:
        """Take a turn at one, if any is due. Returns how long to rest: not at all, or longer each time that none is."""
        if run := take_turn(partial(slices.next_in_pool, whole_id=self._whole_id, after_run=self._last_run_id), work):
            self._last_run_id, self._rest = run.id, timedelta()
        else:
            self._rest = min(max(self._rest * 2, _SHORTEST_REST), _LONGEST_REST)
        return self._rest

    def is_all_done(self) -> bool:
        """Whether no slice of any table is open, or waits to be."""
        if not self._rest:
            return False  # There was one a moment ago, so asking for the next will tell sooner.
        with database.connection() as conn:
            slices.admit(conn, self._whole_id)  # A table that fails does not make way itself.
            return not slices.any_in_pool(conn, self._whole_id)

    def go_on_for_a_turn(self) -> None:
        """Take slices until a turn's time has passed or none comes, and then let the other workers know."""
        ends_at = time.monotonic() + TURN_SECONDS
        while time.monotonic() < ends_at and (rest := self.take_a_slice()) < _PATIENCE:
            time.sleep(rest.total_seconds())
        with database.connection() as conn:
            slices.call_for_help(conn, self._whole_id)
