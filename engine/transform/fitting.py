"""Fitting a batch's values to their columns, as `on_inexact` and `infer_types` ask.

It comes last, just before a batch is written. So rows are compared and owed as the source has them, and a change to
either setting applies to a retry.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import is_not
from typing import Any

from ...config.sync import Sync
from ...records.batches import fields_of, is_all_of_type, values_of, with_values
from ...records.column_types import TEXT, Type, type_named
from ...records.columns import types_in
from ...records.destinations import ExistingColumn, HasColumns
from ...records.inference import NO_TYPE, evidence_in, value_as, values_as
from ...records.losses import Rule, count_losses, fits, may_change, rule_for, with_loss
from ...records.misfits import BadValue, Unfit, blaming
from ...records.outcome import Fault, Fit
from ...records.rows import Row
from ...records.values import plain_pattern
from ...records.wording import counted

_NAMES_IN_A_NOTICE = 20
_HELD_KINDS = ("boolean", "bigint", "numeric")


@dataclass(slots=True)
class Fitted:
    rows: Sequence[Row]
    types: Mapping[str, str]
    fit: Fit = field(default_factory=Fit)
    faults: dict[int, Fault] = field(default_factory=dict)  # By index: the rows that misfit an inferred type.


class Fitter:
    """Fits the batches for one destination. `table` is that destination, if its columns have types."""

    def __init__(self, sync: Sync, table: HasColumns | None) -> None:
        self._sync = sync
        self._table = table
        self._infers = sync.infer_types and table is not None
        self._identifying = {*sync.key, *sync.within}
        self._existing: dict[str, ExistingColumn | None] = {}
        self._ruled_out: set[str] = set()  # Fields that no later value could give a type.

    def apply(self, rows: Sequence[Row], declared: Mapping[str, str]) -> Fitted:
        """The rows as they are to be written, which leaves those given as they are. `declared` is the source's word."""
        if not (self._infers or self._sync.on_inexact):
            return Fitted(rows, declared)
        fields = [name for name in fields_of(rows, declared) if name not in self._identifying]
        self._look_up(fields)
        inferable = {name for name in fields if self._is_inferable(name, declared.get(name))}
        # That a source calls a column text says nothing against its inferred type.
        fitted = Fitted(rows, {name: "" if name in inferable else kind for name, kind in declared.items()})
        if self._infers:
            fitted.fit.evidence = {name: self._evidence(rows, name, name in inferable) for name in fields}
        changed = {name: self._new_values(fitted, name, name in inferable) for name in fields}
        fitted.rows = with_values(rows, {name: values for name, values in changed.items() if values})
        return fitted

    def _new_values(self, batch: Fitted, name: str, is_inferable: bool) -> list[Any]:
        """A field's values if any must change, or else an empty list. It notes the batch's losses and faults."""
        existing, rule = self._existing[name], rule_for(name, self._sync.on_inexact)
        held_as = existing.type.kind if is_inferable and existing and existing.is_own else None
        types = self._types_of(name, batch.types.get(name))
        types = [each for each in types if may_change(each, rule) and not is_all_of_type(batch.rows, name, each)]
        if not (types or held_as in _HELD_KINDS):
            return []
        exact = given = values_of(batch.rows, name)
        if held_as and held_as in _HELD_KINDS:
            exact = _held(name, held_as, given, {} if rule == "null" else batch.faults)
        values = reduce(partial(_with_losses, rule), types, exact)
        lost = count_losses(exact, values)
        if rule == "null":
            lost += exact.count(None) - given.count(None)
        if lost:
            (batch.fit.nulled if rule == "null" else batch.fit.rounded)[name] = lost
        return values if any(map(is_not, given, values)) else []

    def _is_inferable(self, name: str, declared: str | None) -> bool:
        is_text = not declared or bool((found := type_named(declared)) and found.is_text)
        return self._infers and is_text and name not in self._sync.types

    def _look_up(self, fields: Sequence[str]) -> None:
        if new := [name for name in fields if name not in self._existing]:
            found = self._table.existing_columns(new) if self._table else {}
            self._existing |= {name: found.get(name) for name in new}

    def _evidence(self, rows: Sequence[Row], name: str, is_inferable: bool) -> list[str]:
        """What these rows show of a field's type. Rows that are not looked at rule out any, whatever others show."""
        is_open = is_inferable and not (self._existing[name] or name in self._ruled_out)
        shown = evidence_in(values_of(rows, name)) if is_open else {NO_TYPE}
        if NO_TYPE in shown:
            self._ruled_out.add(name)
        return sorted(shown)

    def _types_of(self, name: str, declared: str | None) -> list[Type]:
        """The types that a field's values must fit. The one with the fewest places is first, so none rounds twice."""
        existing, chosen = self._existing[name], self._sync.types.get(name)
        if existing and not existing.is_own:
            types = [existing.type, type_named(chosen or "")]
        elif chosen or declared:
            types = [type_named(chosen or declared or "")]
        else:
            types = [existing.type if existing and not existing.widens else None]
        return sorted(filter(None, types), key=_places)


def _places(column: Type) -> float:
    column = column.element or column
    return 0 if column.kind == "bigint" else math.inf if column.scale is None else column.scale


def _held(name: str, kind: str, values: list[Any], faults: dict[int, Fault]) -> list[Any]:
    """The values of a column that is known to hold numbers or booleans. A misfit is null, and is noted in `faults`."""
    try:
        return values_as(kind, values)
    except BadValue:
        held: list[Any] = [None] * len(values)
    for index, value in enumerate(values):
        try:
            with blaming(name):
                held[index] = value_as(kind, value)
        except Unfit as unfit:
            faults.setdefault(index, unfit.fault)
    return held


def _with_losses(rule: Rule, values: list[Any], column: Type) -> list[Any]:
    present = [value for value in values if value is not None]
    if _need_no_rounding(column, present) if rule == "round" else _all_fit(column, present):
        return values
    return [with_loss(column, rule, value) for value in values]


def _all_fit(column: Type, values: list[Any]) -> bool:
    """Whether a few of a column's values show it: its extremes, or all its text as one."""
    types = types_in(values)
    if types == {int} and column.family == "whole":
        return fits(column, min(values)) and fits(column, max(values))
    return types == {str} and column == TEXT and fits(column, "".join(values))


def _need_no_rounding(column: Type, values: list[Any]) -> bool:
    """Whether one match of the whole column shows it. A value that is out of range is beyond rounding anyway."""
    pattern = plain_pattern(column)
    return bool(pattern and re.fullmatch(f"(?:(?:{pattern})\0)*+", "\0".join([*map(str, values), ""]), re.ASCII))


def loss_notices(fit: Fit) -> Iterator[tuple[str, str]]:
    """Each notice on what `on_inexact` or the default `null_values` changed, with its topic."""
    for topic, counts, what in (
        ("rounded", fit.rounded, "rounded, as `on_inexact` allows"),
        ("nulled", fit.nulled, "made null, as `on_inexact` allows"),
        ("null_words", fit.null_words, "read as null, being a word such as NA that `null_values` has by default"),
    ):
        if total := sum(counts.values()):
            most = sorted(counts, key=lambda name: (-counts[name], name))[:_NAMES_IN_A_NOTICE]
            where = ", ".join(f"{counts[name]:,} in `{name}`" for name in most)
            verb = "was" if total == 1 else "were"
            yield topic, f"{counted(total, 'value')} {verb} {what}: {where}."
