"""The pipeline that rows pass on their way: `where`, `unnest`, the incremental window, shaping, then `changes_only`.

It runs on the read-ahead thread, and stores nothing about the run. What it learns goes with the batch, as `Findings`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import not_, or_
from typing import Any

from msgspec.structs import replace

from ...records.batches import as_dicts, copies_of, rows_kept, text_of, with_own_types
from ...records.identity import LOWEST_KEYED, identities, records_of
from ...records.outcome import Findings
from ...records.rows import CHILD_FIELD, Row, ShapedRow, source_of
from ..read.batches import ReadBatch
from ..read.looks import Search
from ..read.parents import parents_in
from ..worker.execution import Execution
from .changes import Changes
from .field_checks import FieldCheck, check_declared_names
from .unnesting import families_in
from .window import Window

_MORE_THAN_CAN_BE_IN_FLIGHT = 100_000
_NO_KEY = LOWEST_KEYED - 1  # In place of an identity, as for a parent that is counted since it gave no row.


@dataclass(slots=True)
class _Rows:
    """The rows that are still in a batch, with what is known of each."""

    rows: Sequence[Row]
    identities: list[int]
    beside: list[Any] = field(default_factory=list)  # Cursor values or dead letters' ids, and later contents.
    as_read: Sequence[Row] = field(default_factory=list)

    def keep(self, verdicts: Sequence[bool]) -> list[int]:
        """Keep the rows whose verdict is true, and return the identities of the others."""
        if all(verdicts):
            return []
        others = list(compress(self.identities, map(not_, verdicts)))
        self.rows, self.identities, self.beside, self.as_read = (
            rows_kept(self.rows, verdicts),
            list(compress(self.identities, verdicts)),
            list(compress(self.beside, verdicts)),
            rows_kept(self.as_read, verdicts),
        )
        return others


class Pipeline:
    """Transforms the batches of one execution, which it must be given in source order."""

    def __init__(self, execution: Execution, *, checks_names: bool, search: Search | None = None) -> None:
        """Given a `search`, it takes only the rows that this picks. The others are not counted."""
        self._search = search
        self._execution = execution
        self._sync = execution.sync
        self._shaper = execution.shaper
        self._changes = Changes(execution) if execution.sync.changes_only else None
        self._upserts_directly = execution.sync.mode.upserts and not execution.delivery.is_staged
        self._sent: set[int] = set()
        self._sent_earlier: set[int] = set()
        self._checks_names = checks_names
        self._has_met_rows = self._has_met_children = False
        self._gives_columns = execution.delivery.takes_columns or execution.context.takes_lines
        self._field_check = FieldCheck(execution)
        self._is_transformed, self._makes_rows = self._sync.is_transformed, self._sync.makes_rows
        self._only_compares = self._sync.only_compares
        self._keeps_columns = self._sync.keeps_columns and self._gives_columns and execution.delivery.is_staged

    def apply(self, batch: ReadBatch, window: Window | None, origin: Execution) -> ReadBatch:
        """Shape a batch from the source, and hold back its filtered and unchanged rows. `origin` has read it."""
        batch.progress.types = batch.types
        if self._is_transformed:
            findings = Findings(read=batch.progress.identities_read)
            if self._changes:
                self._changes.rehash_lines(batch.rows, findings)
            are_lines_compared = self._only_compares and text_of(batch.rows) is not None
            if not (are_lines_compared or self._keeps_columns):
                batch.rows = as_dicts(batch.rows)
            self._apply(batch, window, origin, findings)
        else:
            batch.rows = self._shaped(batch.rows)
        if not self._gives_columns:
            batch.rows = as_dicts(batch.rows)
        return batch

    def apply_to_owed(self, batch: ReadBatch, overtaken: Callable[[list[int], list[int]], set[int]]) -> ReadBatch:
        """Shape the owed rows that were kept unshaped. All keep the identities that they are owed under.

        Given rows' dead letters and identities, `overtaken` says which must not be sent.
        """
        batch.progress.types, batch.types = batch.types, self._shaper.types(batch.types)
        findings, letters = Findings(), batch.progress.consumed
        if not (self._sync.is_transformed or letters):
            batch.rows = self._shaper.shape(list(map(source_of, batch.rows)))
            return batch
        kept = _Rows(list(map(source_of, batch.rows)), batch.progress.identities, letters)
        if self._shaper.unnesting:
            kept = self._unnest_owed(kept, findings)
        if letters and kept.rows and self._sync.mode.upserts:
            late = overtaken(kept.beside, kept.identities)
            findings.overtaken = kept.keep([index not in late for index in range(len(kept.rows))])
            findings.filtered += [_NO_KEY] * len(late)  # Under its own key, it would settle a later row that is owed.
        # A row that is sent as it was read is kept without its parents or its file.
        is_whole = self._makes_rows or not (self._sync.for_each or self._shaper.names_the_file)
        if self._shaper.where and is_whole and not (self._shaper.unnesting or self._sync.cdc):  # Some are deletes.
            verdicts = zip(kept.rows, self._shaper.wanted(kept.rows), strict=True)
            findings.filtered += kept.keep([is_wanted or isinstance(row, ShapedRow) for row, is_wanted in verdicts])
        kept.rows = [row if isinstance(row, ShapedRow) else self._shaper.shape([row])[0] for row in kept.rows]
        return self._finish(batch, kept, findings, {})

    def check_all_fields_were_found(self) -> None:
        if self._has_met_rows:
            self._field_check.check_all_were_found(has_children=self._has_met_children)

    def _apply(self, batch: ReadBatch, window: Window | None, origin: Execution, findings: Findings) -> None:
        sync = self._sync
        if window and sync.backfill:
            _keep_to_the_backfill(batch, window, findings)
        scope = self._shaper.scope_in(origin.scope, file=batch.file)
        key = origin.source_key if scope is origin.scope else self._shaper.source_key(scope, folded=True)
        take = self._children_of if self._shaper.unnesting else self._wanted_of
        kept = take(batch, window, scope, key, findings)
        if window and (since := window.since) is not None:
            before = kept.keep([moment is None or moment >= since for moment in kept.beside])
            (findings.filtered if window.is_first else findings.unchanged).extend(before)
        kept.rows = self._shaped(kept.rows)
        if window:
            verdicts = window.are_new(kept.rows, kept.as_read, kept.beside, kept.identities, findings)
            if self._upserts_directly:
                verdicts = self._or_on_their_way(verdicts, kept)
            findings.unchanged += kept.keep(verdicts)
            window.note(findings, batch.bookmarks)
        batch.types = self._shaper.types(batch.types)
        if sync.where or window:
            kept.rows = with_own_types(kept.rows, batch.types)
        if self._shaper.hashes_less and not sync.key:  # So that the next run's row settles an owed one.
            kept.identities = identities(self._shaper.comparable(kept.rows), ())
        self._finish(batch, kept, findings, scope)

    def _wanted_of(
        self, batch: ReadBatch, window: Window | None, scope: Row, key: tuple[str, ...], findings: Findings
    ) -> _Rows:
        """The batch's rows that pass `where`, ready to be shaped."""
        sync = self._sync
        known_as = batch.progress.identities if sync.key else [0] * len(batch.rows)
        if sync.key and (sync.folds_key or not known_as):
            known_as = identities(batch.rows, key)
        if self._search and batch.rows:
            picked, findings.found = self._search.pick(batch.rows, known_as, key)
            batch.rows, known_as = rows_kept(batch.rows, picked), list(compress(known_as, picked))
        views = self._views(batch, scope, findings)
        kept = _Rows(views if self._makes_rows else batch.rows, known_as)
        if window:
            kept.beside = window.moments(batch.rows, batch.clock)
        if (window and window.knows_rows_as_read) or (self._changes and self._changes.needs_sources):
            kept.as_read = copies_of(batch.rows) if self._shaper.works_in_place else batch.rows
        wanted = self._shaper.wanted(views) if self._shaper.where else []
        if window:
            window.note_witnesses(batch.rows, kept.beside, wanted, findings)
        findings.filtered += kept.keep(wanted)
        return kept

    def _children_of(
        self, batch: ReadBatch, window: Window | None, scope: Row, key: tuple[str, ...], findings: Findings
    ) -> _Rows:
        """The children of the batch's rows that pass `where`, each with its parent's cursor value."""
        parents, batch.progress.expected_rows = self._views(batch, scope, findings), None
        batch.progress.poison = [replace(it, rows_before=None) for it in batch.progress.poison]  # Those were parents.
        moments = window.moments(batch.rows, batch.clock) if window else [None] * len(parents)
        unnested = self._shaper.unnested(parents)
        if window:
            window.note_witnesses(batch.rows, moments, [bool(each.children) for each in unnested], findings)
        children = [child for each in unnested for child in each.children]
        beside = [moment for each, moment in zip(unnested, moments, strict=True) for _ in each.children]
        views = [self._shaper.view(child, scope) for child in children] if scope else children
        kept = _Rows(views, identities(children, key) if key else [0] * len(children), beside, children)
        self._has_met_children |= bool(views)
        findings.fields += self._field_check.check(views, is_tabular=False, are_children=True)
        if not self._search:
            findings.filtered += [_NO_KEY for each in unnested if not each.children]
        elif children:
            picked, findings.found = self._search.pick(children, kept.identities, key)
            kept.keep(picked)
        if self._execution.parent_key:
            parent_key = self._shaper.source_key(scope, folded=True, part=self._execution.parent_key)
            findings.families = list(families_in(unnested, parent_key, key, self._sync.key))
        return kept

    def _views(self, batch: ReadBatch, scope: Row, findings: Findings) -> Sequence[Row]:
        """The batch's rows as expressions see them, once they are checked for the fields that those name."""
        views = batch.rows
        if scope and (self._makes_rows or self._sync.where):
            views = [self._shaper.view(row, scope) for row in views]
        self._has_met_rows |= bool(views)
        findings.fields = self._field_check.check(views, is_tabular=bool(batch.types))
        return views

    def _unnest_owed(self, kept: _Rows, findings: Findings) -> _Rows:
        """Unnest the parents among the rows of a retry: dead letters, and rows owed since before `unnest`."""
        rows, known_as, key = list[Row](), list[int](), self._execution.source_key
        are_letters, letters = bool(kept.beside), list[int]()
        for index, (row, owed_as) in enumerate(zip(kept.rows, kept.identities, strict=True)):
            if isinstance(row, ShapedRow) or row.pop(CHILD_FIELD, False):
                rows.append(row)
                known_as.append(owed_as)
                letters += kept.beside[index : index + 1]
                continue
            children = self._shaper.unnested([row])[0].children
            scope = parents_in(row)
            rows += [self._shaper.view(child, scope) for child in children]
            known_as += identities(rows[len(known_as) :], key)
            letters += kept.beside[index : index + 1] * len(children)
            if not (are_letters and children):
                findings.filtered.append(_NO_KEY if are_letters else owed_as)
        return _Rows(rows, known_as, letters)

    def _shaped(self, rows: Sequence[Row]) -> Sequence[Row]:
        rows = self._shaper.shape(rows)
        if self._checks_names and rows:
            self._checks_names = False
            check_declared_names(self._execution, rows)
        return rows

    def _or_on_their_way(self, verdicts: list[bool], kept: _Rows) -> list[bool]:
        """Also send each row whose key is being sent, or was lately, so that its last version stands."""
        if all(verdicts):
            return verdicts
        again = self._sent.intersection(kept.identities) | self._sent_earlier.intersection(kept.identities)
        again.update(compress(kept.identities, verdicts))
        return list(map(or_, verdicts, map(again.__contains__, kept.identities))) if again else verdicts

    def _note_on_their_way(self, sent: list[int]) -> None:
        if len(self._sent) > _MORE_THAN_CAN_BE_IN_FLIGHT:
            self._sent, self._sent_earlier = set(), self._sent
        self._sent.update(sent)

    def _finish(self, batch: ReadBatch, kept: _Rows, findings: Findings, scope: Row) -> ReadBatch:
        if self._changes and kept.rows:
            have_changed, kept.beside = self._changes.of(kept.rows, kept.identities, kept.as_read, scope, findings)
            findings.unchanged += kept.keep(self._or_on_their_way(have_changed, kept))
            findings.contents = kept.beside
        if self._sync.changes_only or (self._sync.incremental and self._upserts_directly):
            self._note_on_their_way(kept.identities)
        if self._sync.tracks_keys:
            findings.records = records_of(kept.rows, self._sync.key)
        is_known = self._sync.key or any(kept.identities)
        batch.rows, batch.progress.identities = kept.rows, kept.identities if is_known else []
        batch.progress.read, batch.progress.findings = len(kept.rows), findings
        return batch


def _keep_to_the_backfill(batch: ReadBatch, window: Window, findings: Findings) -> None:
    """Filter out the rows outside the range. They are counted under no key, so that one which is owed stays so."""
    verdicts = window.are_in_the_backfill(batch.rows)
    findings.filtered += [_NO_KEY] * verdicts.count(False)
    batch.rows = rows_kept(batch.rows, verdicts)
    batch.progress.identities = list(compress(batch.progress.identities, verdicts))
