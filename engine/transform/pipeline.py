"""Between reading and delivering: shape a step's rows, and hold back those that are filtered or unchanged."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import not_
from typing import Any

from ...connectors.registry import is_staged, takes_columns
from ...records.columns import Columns, TextRows
from ...records.identity import identities, key_of, keys_of
from ...records.rows import Row, ShapedRow, source_of, to_json
from ...records.sifting import Sifted
from ...store import seen_rows
from ..read.batches import Step
from ..read.parents import with_parents
from ..worker.execution import Stint
from .changes import Changes
from .field_checks import Spelling, check_declared_names
from .window import Window


@dataclass(slots=True)
class _Rows:
    rows: Sequence[Row]
    identities: list[int]
    beside: list[Any] = field(default_factory=list)  # Cursors, and later contents.
    as_read: Sequence[Row] = field(default_factory=list)

    def keep(self, verdicts: Sequence[bool]) -> list[int]:
        """Returns the identities of the others."""
        if all(verdicts):
            return []
        others = list(compress(self.identities, map(not_, verdicts)))
        self.rows, self.identities, self.beside, self.as_read = (
            self.rows.only(verdicts) if isinstance(self.rows, TextRows) else list(compress(self.rows, verdicts)),
            list(compress(self.identities, verdicts)),
            list(compress(self.beside, verdicts)),
            list(compress(self.as_read, verdicts)),
        )
        return others


class Sieve:
    """Serves one stint, and is given its steps in source order."""

    def __init__(self, stint: Stint, *, checks_names: bool) -> None:
        self._stint = stint
        self._sync = stint.sync
        self._shaper = stint.shaper
        self._changes = Changes(stint) if stint.sync.changes_only else None
        self._checks_names = checks_names
        self._has_met_rows = False
        self._gives_columns = takes_columns(stint.sync.destination)
        self._spelling = Spelling(stint)

    def sift(self, step: Step, window: Window | None, origin: Stint) -> Step:
        """`origin` is the stint that read these rows."""
        if self._sync.is_sifted:
            if isinstance(step.rows, Columns) and not (isinstance(step.rows, TextRows) and self._sync.only_compares):
                step.rows = list(step.rows)
            self._sift(step, window, origin)
        else:
            step.rows = self._shaped(step.rows)
        if isinstance(step.rows, Columns) and not self._gives_columns:
            step.rows = list(step.rows)
        return step

    def sift_again(self, step: Step) -> Step:
        """Owed rows go out under today's definition, and keep the identities that they are owed under."""
        if not self._sync.is_sifted:
            step.rows = self._shaper.shape(list(map(source_of, step.rows)))
            return step
        sifted = Sifted()
        batch = _Rows(list(map(source_of, step.rows)), step.progress.identities)
        # Without `columns`, a row's parents are not kept with it.
        if self._shaper.where and (self._sync.columns or not self._sync.for_each):
            verdicts = zip(batch.rows, self._shaper.wanted(batch.rows), strict=True)
            sifted.filtered = batch.keep([is_wanted or isinstance(row, ShapedRow) for row, is_wanted in verdicts])
        batch.rows = [row if isinstance(row, ShapedRow) else self._shaper.shape([row])[0] for row in batch.rows]
        return self._finish(step, batch, sifted)

    def check_all_fields_were_found(self) -> None:
        if self._has_met_rows:
            self._spelling.check_all_were_found()

    def _sift(self, step: Step, window: Window | None, origin: Stint) -> None:
        sync, progress = self._sync, step.progress
        sifted = Sifted(read=progress.identities)
        known_as = progress.identities if sync.key else [0] * len(step.rows)
        if sync.key and (sync.folds_key or not known_as):
            known_as = identities(step.rows, origin.source_key)
        views = step.rows
        if origin.scope and (sync.columns or sync.where):
            views = [with_parents(row, origin.scope) for row in views]
        self._has_met_rows |= bool(views)
        self._spelling.check(views, is_tabular=bool(step.types))
        batch = _Rows(views if sync.columns else step.rows, known_as)
        if window:
            batch.beside, batch.as_read = window.moments(step.rows, step.clock), step.rows
        if self._shaper.where:
            sifted.filtered += batch.keep(self._shaper.wanted(views))
        if window and (since := window.since) is not None:
            before = batch.keep([moment is None or moment >= since for moment in batch.beside])
            (sifted.filtered if window.is_first else sifted.unchanged).extend(before)
        batch.rows = self._shaped(batch.rows)
        if window:
            verdicts = window.are_new(batch.rows, batch.as_read, batch.beside, batch.identities, sifted)
            sifted.unchanged += batch.keep(verdicts)
            window.note(sifted, step.bookmarks)
            self._forget_versions(batch)
        step.types = self._shaper.types(step.types)
        self._finish(step, batch, sifted)

    def _shaped(self, rows: Sequence[Row]) -> Sequence[Row]:
        rows = self._shaper.shape(rows)
        if self._checks_names and rows:
            self._checks_names = False
            check_declared_names(self._stint, rows)
        return rows

    def _forget_versions(self, batch: _Rows) -> None:
        memory = self._stint.memory
        if batch.rows and self._sync.mode.upserts and not (memory.is_preview or is_staged(self._sync.destination)):
            with self._stint.remembering() as conn:
                seen_rows.forget_versions(conn, memory, batch.identities)

    def _finish(self, step: Step, batch: _Rows, sifted: Sifted) -> Step:
        if self._changes and batch.rows:
            verdicts, batch.beside = self._changes.judge(batch.rows, batch.identities)
            sifted.unchanged += batch.keep(verdicts)
            sifted.contents = batch.beside
        if self._sync.tracks_keys:
            sifted.records = [to_json(key_of(row, self._sync.key)) for row in keys_of(batch.rows, self._sync.key)]
        is_known = self._sync.key or any(batch.identities)
        step.rows, step.progress.identities = batch.rows, batch.identities if is_known else []
        step.progress.read, step.progress.sifted = len(batch.rows), sifted
        return step
