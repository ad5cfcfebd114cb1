"""From a source's row to the row that is sent: `where`, `unnest`, a sequence of steps, and epoch times.

The steps are `columns` or `drop` and `add`, and then `flatten` and `names`.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, partial, reduce
from typing import Any

from ...config.sync import Shaping, Sync
from ...records.batches import fields_of, text_of, values_of, with_converted
from ...records.column_types import MICROSECOND_PLACES, Type
from ...records.columns import Columns
from ...records.dates import iso_pattern
from ...records.errors import PermanentError
from ...records.expressions import Bindings, Expression
from ...records.identity import ComputedKey, digest
from ...records.moments import MICROSECONDS, as_number, from_epoch, iso, likely_unit
from ...records.poison import Unreadable
from ...records.rows import CHILD_FIELD, FILE_FIELD, Row, ShapedRow, to_json
from ..read.parents import with_parents
from .naming import Names, Naming
from .steps import Fields, Step, blaming
from .unnesting import Unnested, Unnesting

_EPOCH_DIGITS = (10, 13)
# The first is what a table will ask of them, so a match spares another pass.
_ISO_TIMES = (iso_pattern(Type("timestamptz", scale=MICROSECOND_PLACES)), r"\d{4}-[^\t\n]*+")


def shape_of(sync: Sync) -> int:
    """A hash of the sync's `columns`, or 0 where it has none."""
    return digest(to_json(sorted(sync.columns.items()))) if sync.columns else 0


class Shaper:
    """Applies one sync's shaping. Call `wanted`, then `unnesting`, and `shape` on the rows that are left."""

    def __init__(
        self,
        shaping: Shaping,
        bindings: Bindings | None = None,
        names: Names | None = None,
        *,
        keeps_sources: bool = False,
    ) -> None:
        """Without `keeps_sources` a shaped row has no link to its source, so no dropped field can be stored with it."""
        self._keeps_sources = keeps_sources
        self._key = shaping.key
        self._folded = shaping.key if shaping.folds_key else ()
        self._times = dict(shaping.times)
        self._keeps_others = not shaping.columns
        self.expressions = {key: Expression(text, bindings) for key, text in shaping.expressions.items()}
        self.where = self.expressions.get("where")
        setting = "columns" if shaping.columns else "add"
        made = {name: self.expressions[f"{setting}.{name}"] for name, _ in shaping.columns or shaping.add}
        self._naming = Naming(names, shaping.flatten) if names and (shaping.flatten or shaping.names) else None
        fields = Fields(setting, made, shaping.drop, is_last=not self._naming) if shaping.makes_rows else None
        parent = {name: self.expressions[f"unnest.parent.{name}"] for name, _ in (shaping.unnest or ("", ()))[1]}
        self.unnesting = Unnesting(self.expressions["unnest.path"], parent) if shaping.unnest else None
        self._steps: list[Step] = [step for step in (fields, self._naming) if step]
        self._flattens = bool(shaping.flatten)
        self._of_the_run = {name for name, expression in made.items() if expression.varies_by_run}
        self.hashes_less = bool(self._of_the_run or self._flattens)  # Than it sends.
        self.names_the_file = any(expression.names_the_file for expression in self.expressions.values())
        self.changes_rows = bool(self._steps or self._times or self._folded)
        self.works_in_place = self.changes_rows and not self._steps

    def scope_in(self, parents: Row, *, file: str | None) -> Row:
        """What expressions see beside a row's own fields: its `for_each` parents and, if they ask for it, its file."""
        return parents | {FILE_FIELD: file} if self.names_the_file else parents

    def view(self, row: Row, scope: Row) -> Row:
        """A copy of the row as expressions see it, which is what `shape` takes."""
        return with_parents(row, scope, undoably=bool(self.unnesting or (self._keeps_others and self._steps)))

    def source_key(self, scope: Row, *, folded: bool, part: Sequence[str] = ()) -> tuple[str, ...]:
        """The sync's `key`, or a `part` of it, as it applies to the rows that `shape` takes."""
        names = part or self._key
        plain = tuple(self._origin(name) or "" for name in names)
        is_changed = (folded and self._folded) or not self._times.keys().isdisjoint(names)
        if all(plain) and not is_changed and not (self._steps and scope.keys() & set(plain)):
            return plain

        def key_fields(rows: Sequence[Row]) -> Sequence[Row]:
            views = [self.view(row, scope) for row in rows] if self._steps and scope else rows
            picked = _picked(self._steps, views, names)
            keys = self._with_times(Columns({name: values_of(picked, name) for name in names}, len(rows)))
            return list(map(self.fold_key, keys)) if folded and self._folded else keys

        key = ComputedKey(names)
        key.fields_of = key_fields
        return key

    @cached_property
    def inherited_key(self) -> dict[str, str]:
        """The fields of `unnest.parent` that are in `key`, and so identify the parent. Each has its final name."""
        names = self._after_steps(list(self.unnesting.parent if self.unnesting else ()))
        return {field: name for field, name in names.items() if name in self._key}

    def parents_source_key(self, scope: Row) -> tuple[str, ...]:
        """The key of the rows that `unnest` is given."""
        unnesting = self.unnesting
        assert unnesting
        key = ComputedKey(self.inherited_key)
        key.fields_of = lambda rows: [unnesting.inherited(row | scope) for row in rows]
        return key or ()

    def fold_key(self, row: Row) -> Row:
        """Trim and lower-case the key in place, where the destination takes such spellings for one record."""
        for name in self._folded:
            if isinstance(row.get(name), str):
                row[name] = row[name].strip().lower()
        return row

    def vetted(self, row: Row) -> Row:
        """Return the row, or raise Unreadable if an expression fails on it, since it would fail every later run."""
        try:
            if not self.where or self.wanted([row])[0]:
                self._through_steps(self.unnesting.of(row).children if self.unnesting else [row])
            elif not self.unnesting:
                _picked(self._steps, [row], self._key)
        except PermanentError as error:
            raise Unreadable("malformed", error.message) from None
        return row

    def new_names(self, fields: Sequence[str]) -> dict[str, str]:
        """The column that each of these fields becomes, for those that are sent as they are."""
        if not self.unnesting:
            return self._after_steps(fields)
        inherited = self.unnesting.types({field: field for field in fields})
        return {inherited[name]: new for name, new in self._after_steps(list(inherited)).items()}

    def _after_steps(self, fields: Sequence[str]) -> dict[str, str]:
        names = {field: field for field in fields}
        for step in self._steps:
            new = step.new_names(list(names.values()))
            names = {field: new[name] for field, name in names.items() if name in new}
        return names

    def wanted(self, rows: Sequence[Row]) -> list[bool]:
        """Whether each row passes `where`."""
        assert self.where
        with blaming("`where`"):
            return self.where.verdicts(rows)

    def unnested(self, parents: Sequence[Row]) -> list[Unnested]:
        """Each parent's children. One that does not pass `where` has none."""
        assert self.unnesting
        pairs = zip(parents, self.wanted(parents) if self.where else [True] * len(parents), strict=True)
        return [self.unnesting.of(parent) if is_wanted else Unnested({}, [], False) for parent, is_wanted in pairs]

    def shape(self, rows: Sequence[Row]) -> Sequence[Row]:
        """The rows as they are sent. With no steps, they are changed in place."""
        shaped = self._with_times(self._through_steps(rows))
        for row, source in zip(shaped, rows, strict=True) if self._steps and self._keeps_sources else ():
            assert isinstance(row, ShapedRow)
            row.source = source | {CHILD_FIELD: True} if self.unnesting else source
        return list(map(self.fold_key, shaped)) if self._folded else shaped

    def shape_copies(self, rows: Sequence[Row], scope: Row) -> Sequence[Row]:
        """Shape rows as they were read, and leave them so."""
        return self.shape([self.view(row, scope if self._steps else {}) for row in rows])

    def comparable(self, shaped: Sequence[Row]) -> Sequence[Row]:
        """Shaped rows as they are hashed: without the columns that differ from run to run.

        `flatten` gives a null object as many nulls as it has known fields by then, so its nulls are left out too.
        """
        if not self.hashes_less:
            return shaped
        varying, flattens = self.varying(fields_of(shaped)), self._flattens
        return [
            {name: value for name, value in row.items() if not (name in varying or (flattens and value is None))}
            for row in shaped
        ]

    def varying(self, names: Iterable[str]) -> set[str]:
        """Those of these final names whose values come from run_id() or loaded_at()."""
        field_of = self._naming.field_of if self._naming else str
        return {name for name in names if field_of(name) in self._of_the_run}

    def types(self, declared: Mapping[str, str]) -> Mapping[str, str]:
        declared = self.unnesting.types(declared) if self.unnesting else declared
        return reduce(lambda types, step: step.types(types), self._steps, declared)

    def _through_steps(self, rows: Sequence[Row]) -> Sequence[Row]:
        return reduce(lambda rows, step: step.apply(rows), self._steps, rows)

    def _origin(self, name: str | None) -> str | None:
        return reduce(lambda name, step: name and step.origin(name), reversed(self._steps), name)

    def _with_times(self, rows: Sequence[Row]) -> Sequence[Row]:
        for name, unit in self._times.items():
            if unit or _may_hold_epochs(rows, name):
                rows = with_converted(rows, name, partial(_as_time, unit))
        return rows


def _picked(steps: Sequence[Step], rows: Sequence[Row], names: Sequence[str] | None) -> Sequence[Row]:
    """What the steps make of the rows, as far as these columns go. None asks for all."""
    if not steps:
        return rows
    *earlier, last = steps
    if names is None:
        return last.apply(_picked(earlier, rows, None))
    return last.picked(_picked(earlier, rows, last.needs(names)), names)


def _as_time(unit: str | None, value: Any) -> Any:
    """An epoch number as an ISO time. With no unit named, only one that can hardly be anything else is converted."""
    could_be = bool(value) if unit else _may_be_an_epoch(value)
    if (could_be or value == 0) and (number := as_number(value)) is not None:
        its_unit = unit or likely_unit(number)
        if its_unit and number * MICROSECONDS[its_unit] % 1 == 0:
            with suppress(OverflowError):
                return iso(from_epoch(number, its_unit))
    return value


def _may_hold_epochs(rows: Sequence[Row], name: str) -> bool:
    """Whether the column needs a closer look. Most hold only ISO times."""
    if (text := text_of(rows)) and any(text.all_match({name: pattern}) for pattern in _ISO_TIMES):
        return False
    values = list(filter(None, values_of(rows, name)))
    return bool(set(map(type, values)) - {str} or set(map(len, values)).intersection(_EPOCH_DIGITS))


def _may_be_an_epoch(value: Any) -> bool:
    return len(value) in _EPOCH_DIGITS if type(value) is str else isinstance(value, int | Decimal)
