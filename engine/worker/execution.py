"""An execution: a sync's definition at work in one process. A turn is one, as are a preview and a `for_each` read."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

import msgspec

from ...config.environment import lease_duration
from ...config.references import fill
from ...config.secrets import Secrets
from ...config.sync import Shaping, Sync
from ...config.variables import Variables
from ...connectors.capabilities import Delivery, existing_types, spellings_in_table
from ...connectors.context import Context
from ...connectors.shared.http.templates import as_text
from ...connectors.shared.tabular.columns import kind_of
from ...connectors.shared.tabular.header import spelt_as
from ...records.expressions import Bindings
from ...records.moments import iso
from ...records.rows import Row, Scalar
from ...records.sources import Quota
from ...store.frames import StoredFrame
from ...store.memory import Memory
from ...store.vault import StoredVault
from ..transform.naming import Names
from ..transform.shaping import Shaper
from .pacing import Pacing
from .requests import Requests


@dataclass(kw_only=True, eq=False)
class Execution:
    """The sync, its memory and its pacing, and the helpers that are made from them once."""

    sync: Sync
    parameters: dict[str, Scalar]
    memory: Memory
    began_at: datetime  # When the run did, by the store's clock.
    pacing: Pacing
    job_run_id: str = "preview"
    restarts: int = 0
    staging_id: str = ""
    snapshot: str | None = None
    scope: Row = field(default_factory=dict)  # The `for_each` parents, by name.
    log_fields: dict[str, Any] = field(default_factory=dict)
    # How the source has been told to read the cells of each header that it has met, until the memory takes note.
    told_kinds: deque[dict[str, str]] = field(default_factory=deque)

    @cached_property
    def delivery(self) -> Delivery:
        return Delivery.to(self.sync.destination, lambda: self._context_for(Delivery()))

    @cached_property
    def variables(self) -> Variables:
        return Variables(self.sync.directory)

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets(self.sync, self.variables)

    @cached_property
    def shaper(self) -> Shaper:
        bindings = self._bindings(lambda name: self.secrets.resolve({name: f"${{{name}}}"})[name])
        return Shaper(self.sync.shaping, bindings, self.names, keeps_sources=self.sync.keeps_source_rows)

    @cached_property
    def names(self) -> Names:
        """A preview stores no new names, and nor does the read of a `for_each` parent's sync."""
        is_own_run = self.sync.name == self.memory.sync and not self.memory.is_preview
        return Names(self.sync.name, self.sync.shaping, self.memory.generation if is_own_run else None)

    def earlier_shaper(self, shaping: Shaping) -> Shaper:
        """A shaper for a definition that the sync once had, to know rows by. Its variables may no longer be set."""
        bindings = self._bindings(lambda name: self.variables.get(name, "").strip("\r\n"))
        return Shaper(shaping, bindings, Names(self.sync.name, shaping, None))

    def _bindings(self, variable: Callable[[str], str]) -> Bindings:
        declared = {name: self.parameters.get(name) for name in self.sync.parameters}
        texts = {name: as_text(value) for name, value in declared.items()}
        filled = partial(fill, variable=variable, parameters=texts)
        return Bindings(filled, declared, run_id=self.job_run_id, loaded_at=iso(self.began_at.astimezone(UTC)))

    @cached_property
    def source_key(self) -> tuple[str, ...]:
        """The sync's `key`, as it applies to rows that have not been shaped yet."""
        return self.shaper.source_key(self.scope, folded=True)

    @cached_property
    def paging_key(self) -> tuple[str, ...]:
        """The key without case folding, for the paging guards: each spelling is a row of the source."""
        if self.sync.unnest:
            return self.shaper.parents_source_key(self.scope)
        return self.shaper.source_key(self.scope, folded=False)

    @cached_property
    def parent_key(self) -> tuple[str, ...]:
        """The fields of `key` that identify a row's parent, where the sync deletes the children that one has lost."""
        return (
            tuple(self.shaper.inherited_key.values()) if self.sync.removes_children and self.delivery.is_stamped else ()
        )

    @cached_property
    def context(self) -> Context:
        """What connectors are told."""
        return self._context_for(self.delivery)

    def _context_for(self, delivery: Delivery) -> Context:
        sync = self.sync
        return Context(
            sync=msgspec.structs.replace(sync, parameters=self.parameters),  # So that a parent counts as declared.
            parameters=self.parameters,
            secrets=self.secrets,
            staging_id=self.staging_id,
            generation=self.memory.generation,
            lease=lease_duration(),
            # Staged rows are put in order when they are published.
            keeps_order=sync.changes_only or (sync.mode.upserts and not delivery.is_staged),
            column_types=self._tell_column_types,
            spellings=self._spellings,
            requests=self.requests,
            takes_columns=(delivery.takes_columns and sync.keeps_columns) or self._rehashes_lines,
            takes_lines=delivery.only_encodes and sync.sends_rows_as_read and bool(sync.key),
            vault=StoredVault(),
            frame=StoredFrame(self.job_run_id) if sync.reads_frame else None,
            snapshot=self.snapshot,
        )

    @property
    def _rehashes_lines(self) -> bool:
        """Whether an `append` has hashes of COPY's lines, and so must be given lines to know its rows by."""
        return self.sync.mode.appends and any(hashing.has_lines for hashing in self.memory.hashings)

    def remember(self, memory: Memory) -> None:
        """Use this memory from now on."""
        self.memory = memory
        vars(self).pop("context", None)

    def requests(self, quota: Quota) -> Requests:
        """The way to make requests under this quota, with retries and within its rate limit."""
        return Requests(self.pacing, quota, self.sync.retry, self.secrets.redact, self.log_fields)

    def for_table(self, sync: Sync) -> "Execution":
        """An execution for one of this sync's tables, which can ask about its ends and shape its rows."""
        return Execution(
            sync=sync,
            parameters=self.parameters,
            memory=replace(self.memory, sync=sync.name),
            began_at=self.began_at,
            pacing=self.pacing,
            job_run_id=self.job_run_id,
        )

    def branch(
        self, sync: Sync, scope: Row, parameters: Mapping[str, Scalar], *, share: int, failures: int
    ) -> "Execution":
        """An execution that reads the source of this sync, or of a parent sync, for one `for_each` parent."""
        branch = Execution(
            sync=sync,
            parameters=self.parameters | dict(parameters),
            memory=self.memory,
            began_at=self.began_at,
            job_run_id=self.job_run_id,
            pacing=Pacing(share=share, failures=failures, over=self.pacing.over, meter=self.pacing.meter),
            restarts=self.restarts,
            scope=scope,
            log_fields=self.log_fields,
        )
        branch.secrets = self.secrets
        if sync is self.sync:
            branch.shaper, branch.delivery = self.shaper, self.delivery
        column_types = self.context.column_types if sync is self.sync else lambda fields: {}
        spellings = self.context.spellings if sync is self.sync else lambda headings: {}
        branch.context = replace(branch.context, column_types=column_types, spellings=spellings)
        return branch

    def cell_kinds(self, fields: Sequence[str]) -> dict[str, str]:
        """What a source of untyped text, such as a CSV file, reads each of these fields as: a number, a date."""
        return _kinds(fields, self._column_types(fields))

    def _spellings(self, headings: Sequence[str]) -> dict[str, str]:
        """The name for each of a file's headings that the sync, or else its table, spells otherwise."""
        sync = self.sync
        if sync.columns or sync.names or sync.unnest:  # The sync makes its own names.
            return {}
        used = [use.path[0] for each in self.shaper.expressions.values() for use in each.uses]
        followed = [sync.incremental.field.strip('"')] if sync.incremental and sync.incremental.field else []
        named = {*sync.key, *sync.types, *sync.on_inexact, *sync.within, *sync.drop, *followed, *used}
        spellings = spelt_as(headings, named - (sync.add.keys() - set(used)))
        in_table = spellings_in_table(self.context, [spellings.get(name, name) for name in headings])
        taken = named | sync.add.keys()
        return spellings | {old: new for old, new in in_table.items() if old not in taken and new not in taken}

    def _tell_column_types(self, fields: Sequence[str]) -> dict[str, str]:
        types = self._column_types(fields)
        self.told_kinds.append(_kinds(fields, types))
        return types

    def _column_types(self, fields: Sequence[str]) -> dict[str, str]:
        """The type that `types`, or else the destination, gives each of these source fields."""
        names = {name: new for name, new in self.shaper.new_names(fields).items() if new not in self.sync.epochs}
        types = {**existing_types(self.context, list(names.values())), **self.sync.types}
        return {name: types[new] for name, new in names.items() if new in types}


def _kinds(fields: Sequence[str], types: Mapping[str, str]) -> dict[str, str]:
    return {name: kind_of(types.get(name, "text")) for name in fields}
