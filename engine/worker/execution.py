"""A stint: some time spent reading for a sync. A turn is one, and so is a preview, or one `for_each` value's read."""

import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import msgspec
from psycopg import Connection

from ...config.environment import lease_duration
from ...config.secrets import Secrets
from ...config.sync import Sync
from ...connectors.context import Context
from ...connectors.registry import is_staged, open_destination, takes_columns
from ...records.destinations import Typed
from ...records.rows import Row, Scalar
from ...store import database
from ...store.memory import Memory
from ...store.vault import StoredVault
from ..transform.shaping import Shaper
from .requests import Requests


@dataclass(kw_only=True, eq=False)
class Stint:
    sync: Sync
    parameters: dict[str, Scalar]
    memory: Memory
    began_at: datetime  # When the run did, by the store's clock.
    share: int  # Requests that it may have in flight.
    lanes: int = 1  # How many slices of the run the cluster can work on at once.
    restarts: int = 0
    failures: int = 0  # Attempts already spent at this checkpoint.
    staging_id: str = ""
    scope: Row = field(default_factory=dict)  # The `for_each` parents, by name.
    over: threading.Event = field(default_factory=threading.Event)
    log_fields: dict[str, Any] = field(default_factory=dict)
    can_resume: bool = True  # Whether another could go on from this one's checkpoints.
    is_on_trial: bool = False  # No row has arrived yet, so refusals are being held back.
    goes_singly: bool = False
    has_spent_quota: bool = False  # Of a slow rate limit.
    unsaved_quotas: set[str] = field(default_factory=set)  # The slow ones that were drawn on since the last step.

    @property
    def time_is_up(self) -> bool:
        return False

    def confirm_lease(self) -> None:
        """Raises LeaseLost where another has taken over. Only a turn has a lease."""

    def remembering(self) -> AbstractContextManager[Connection]:
        """For changing what the sync remembers. A turn that has been taken over would undo its successor's work."""
        return database.connection()

    def go_singly(self) -> None:
        """Under a slow rate limit, requests made ahead would take the slots of those that are needed first."""
        self.share, self.lanes, self.goes_singly = 1, 1, True

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets(self.sync, os.environ)

    @cached_property
    def shaper(self) -> Shaper:
        return Shaper(self.sync)

    @cached_property
    def source_key(self) -> tuple[str, ...]:
        """The sync's `key`, as it applies to rows that have not been shaped yet."""
        return self.shaper.source_key(self.scope, folded=True)

    @cached_property
    def paging_key(self) -> tuple[str, ...]:
        """Spellings that are one record at the destination are still several rows of the source."""
        return self.shaper.source_key(self.scope, folded=False)

    @cached_property
    def context(self) -> Context:
        sync = self.sync
        return Context(
            sync=msgspec.structs.replace(sync, parameters=self.parameters),  # So that a parent counts as declared.
            parameters=self.parameters,
            secrets=self.secrets,
            staging_id=self.staging_id,
            generation=self.memory.generation,
            lease=lease_duration(),
            # Staged rows are put in order when they are published.
            keeps_order=sync.changes_only or (sync.mode.upserts and not is_staged(sync.destination)),
            column_types=self._column_types,
            requests=lambda quota: Requests(self, quota),
            takes_columns=takes_columns(sync.destination) and not sync.is_sifted,
            vault=StoredVault(),
        )

    def branch(self, sync: Sync, scope: Row, parameters: Mapping[str, Scalar], *, share: int, failures: int) -> "Stint":
        """For reading the source of this sync, or of one of its parents, under one `for_each` value."""
        branch = Stint(
            sync=sync,
            parameters=self.parameters | dict(parameters),
            memory=self.memory,
            began_at=self.began_at,
            share=share,
            restarts=self.restarts,
            failures=failures,
            scope=scope,
            over=self.over,
            log_fields=self.log_fields,
        )
        branch.secrets = self.secrets
        if sync is self.sync:
            branch.shaper = self.shaper
        column_types = self.context.column_types if sync is self.sync else lambda fields: {}
        branch.context = replace(branch.context, column_types=column_types)
        return branch

    def _column_types(self, fields: Sequence[str]) -> dict[str, str]:
        names = {name: new for name, new in self.shaper.new_names(fields).items() if new not in self.sync.epochs}
        with closing(open_destination(self.context)) as destination:
            existing = destination.column_types(list(names.values())) if isinstance(destination, Typed) else {}
        types = {**existing, **self.sync.types}
        return {name: types[new] for name, new in names.items() if new in types}
