"""The operator's settings. They live in the store, and hold for every sync in it."""

import re
from datetime import timedelta
from typing import Annotated, Any

import msgspec

from ..records.error_text import Switch
from ..records.errors import UsageError
from .document import Node, Problem
from .fields import Settings, Text
from .reader import read, suggest
from .units import format_duration

_LISTS = ("blocked_connections", "blocked_workspaces")


class OperatorSettings(Settings, frozen=True):
    capture_error_detail: bool = False
    blocked_connections: tuple[Text, ...] = ()
    blocked_workspaces: tuple[Text, ...] = ()
    max_error_length: Annotated[int, msgspec.Meta(ge=1, le=65_536)] = 2048
    keep_decisions: timedelta = timedelta(hours=24)
    keep_error_text: timedelta = timedelta(hours=72)
    keep_runs: timedelta = timedelta(days=30)

    @property
    def decision_lifetime(self) -> timedelta:
        """How long a decision is kept: no longer than its run, or the next run to take that id would inherit it."""
        return min(self.keep_decisions, self.keep_runs)

    def blocklist_with(self, connection: str, workspace: str) -> Switch | None:
        """The first list that bars the error text of a sync with this connection and workspace."""
        if connection in self.blocked_connections:
            return "blocked_connections"
        return "blocked_workspaces" if workspace in self.blocked_workspaces else None

    def as_written(self) -> dict[str, Any]:
        values = msgspec.structs.asdict(self)
        return {name: format_duration(v) if isinstance(v, timedelta) else v for name, v in values.items()}


def parse_setting(name: str, text: str) -> Any:
    """A setting's value, from its text. Lists are comma-separated, and an empty text empties one."""
    if name not in OperatorSettings.__struct_fields__:
        raise UsageError(f"There is no setting `{name}`. {suggest(name, OperatorSettings.__struct_fields__)}")
    items = [item.strip() for item in text.split(",") if item.strip()]
    if not all(item.isprintable() for item in items):
        raise UsageError(f"The value for `{name}` holds a character that cannot be printed.")
    if name == "blocked_connections" and not all(re.fullmatch(r"[^:\s]+:[^:\s]+", item) for item in items):
        raise UsageError("A connection is written SOURCE_ID:DESTINATION_ID. `rowcall check --json` shows each sync's.")
    node = Node([Node(item, 1) for item in items] if name in _LISTS else text.strip(), 1)
    try:
        return getattr(read(OperatorSettings, Node({name: node}, 1), "settings"), name)
    except Problem as problem:
        raise UsageError(f"{problem.message}.") from None
