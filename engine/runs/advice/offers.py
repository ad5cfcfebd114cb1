"""What a sync's present state allows, and making an action of it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from psycopg import Connection

from ....config.masking import masked
from ....config.sync import Sync
from ....records.advice import Action, ActionName
from ....records.rows import Scalar
from ....store import runs
from ....store.runs import Run
from .. import lifecycle
from ..health import SyncSummary

# The keys that only one run has, and those that do not bear on how a run goes.
_BESIDE_THE_WORK = (
    *("full_refresh", "backfill", "only_tables", "follows", "explains", "masked"),
    *("schedule", "timezone", "verify", "notify", "after", "capture_errors"),
)


class SomeTables(NamedTuple):
    patterns: Sequence[str]
    syncs: Collection[str]  # Those of the tables that the patterns pick.


class Offers:
    def __init__(self, conn: Connection, summary: SyncSummary, only: SomeTables | None = None) -> None:
        self.conn, self.summary, self.sync, self.only = conn, summary, summary.sync, only
        self.last = last = runs.last(conn, self.sync.name)
        # A chain of runs that follows a log makes way for any other.
        self.live = last if last and last.is_live and not last.snapshot.follows else None
        self.may_retry = not (self.live or (last and lifecycle.may_have_published(conn, last)))
        is_filed = not (summary.is_pruned or self.sync.is_unfiled)
        self.may_run = is_filed and not (self.live or (last and lifecycle.must_be_resumed(conn, last, self.sync)))

    def action(self, name: ActionName, purpose: str, run: Run | None = None, /, **options: Any) -> Action:
        given = {option: value for option, value in options.items() if value}
        action = Action(action=name, purpose=purpose, sync=self.sync.name, options=given)
        if run:
            action["job_run_id"] = run.job_run_id
        return action

    def watching(self) -> list[Action]:
        return [self.action("show", "A run is live, and must end first. Watch it", self.live)] if self.live else []

    def unusual(self, parameters: Mapping[str, Scalar]) -> dict[str, Scalar]:
        """Those that the sync declares, and that are not its defaults."""
        return {name: value for name, value in parameters.items() if self.sync.parameters.get(name, value) != value}

    def is_edited_since(self, run: Run) -> bool:
        return _work_of(run.snapshot) != _work_of(self.sync.for_retry() if run.kind.sends_owed else self.sync)


def _work_of(sync: Sync) -> dict[str, Any]:
    """What a definition has a run do. Its secrets are left out, since sealed ones cannot be compared."""
    document = msgspec.json.decode(msgspec.json.encode(masked(sync)[0]))
    return {key: value for key, value in document.items() if key not in _BESIDE_THE_WORK}
