"""From a source's row to the row that is sent: `where`, `columns`, and epoch times."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import partial
from typing import Any

from ...config.sync import Shaping, Sync
from ...records.batches import text_of, values_of, with_converted
from ...records.errors import PermanentError, bad_configuration
from ...records.expressions import Expression, Misfit
from ...records.identity import ComputedKey, digest
from ...records.moments import MICROSECONDS, as_number, from_epoch, iso, likely_unit
from ...records.poison import Unreadable
from ...records.rows import Row, RowWithLiterals, ShapedRow, to_json

_EPOCH_DIGITS = (10, 13)


def shape_of(sync: Sync) -> int:
    """A hash of the sync's `columns`, or 0 where it has none."""
    return digest(to_json(sorted(sync.columns.items()))) if sync.columns else 0


class Shaper:
    """Applies one sync's `where`, `columns` and epoch conversions."""

    def __init__(self, shaping: Shaping, *, keeps_sources: bool = False) -> None:
        """Without `keeps_sources` a shaped row has no link to its source, so no dropped field can be stored with it."""
        self._keeps_sources = keeps_sources
        self._key = shaping.key
        self._folded = shaping.key if shaping.folds_key else ()
        self.where = Expression(shaping.where) if shaping.where else None
        self.columns = {name: Expression(text) for name, text in shaping.columns}
        self._renamed = {name: column.path[0] for name, column in self.columns.items() if len(column.path) == 1}
        self._times = dict(shaping.times)
        self.changes_rows = bool(self.columns or self._times or self._folded)
        self.works_in_place = self.changes_rows and not self.columns

    def source_key(self, scope: Row, *, folded: bool) -> tuple[str, ...]:
        """The sync's `key`, as it applies to rows that have not been shaped yet."""
        plain = tuple(self._renamed.get(name, "") for name in self._key) if self.columns else self._key
        is_changed = (folded and self._folded) or not self._times.keys().isdisjoint(self._key)
        if all(plain) and not is_changed and not (self.columns and scope.keys() & set(plain)):
            return plain

        def fields_of(row: Row) -> Row:
            values = (self._values(name, [row | scope])[0] if self.columns else row.get(name) for name in self._key)
            [fields] = self._with_times([dict(zip(self._key, values, strict=True))])
            return self.fold_key(fields) if folded else fields

        key = ComputedKey(self._key)
        key.fields_of = fields_of
        return key

    def fold_key(self, row: Row) -> Row:
        """Trim and lower-case the key in place, where the destination takes such spellings for one record."""
        for name in self._folded:
            if isinstance(row.get(name), str):
                row[name] = row[name].strip().lower()
        return row

    def vetted(self, row: Row) -> Row:
        """Return the row, or raise Unreadable if an expression fails on it, since it would fail every later run."""
        try:
            is_wanted = not self.where or self.wanted([row])[0]
            for name in self.columns if is_wanted else self.columns.keys() & self._key:
                self._values(name, [row])
        except PermanentError as error:
            raise Unreadable("malformed", error.message) from None
        return row

    def new_names(self, fields: Sequence[str]) -> dict[str, str]:
        """The column that each of these fields becomes, for those that are sent as they are."""
        if not self.columns:
            return {field: field for field in fields}
        return {field: name for name, field in self._renamed.items() if field in fields}

    def wanted(self, rows: Sequence[Row]) -> list[bool]:
        """Whether each row passes `where`."""
        assert self.where
        with _blaming("`where`"):
            return list(map(self.where.holds, rows))

    def shape(self, rows: Sequence[Row]) -> Sequence[Row]:
        shaped = self._with_times(self._mapped(rows) if self.columns else rows)
        return list(map(self.fold_key, shaped)) if self._folded else shaped

    def _with_times(self, rows: Sequence[Row]) -> Sequence[Row]:
        for name, unit in self._times.items():
            if unit or _may_hold_epochs(rows, name):
                rows = with_converted(rows, name, partial(_as_time, unit))
        return rows

    def types(self, declared: Mapping[str, str]) -> Mapping[str, str]:
        if not self.columns:
            return declared
        return {name: declared[field] for name, field in self._renamed.items() if field in declared}

    def _values(self, name: str, rows: Sequence[Row]) -> list[Any]:
        with _blaming(f"`columns.{name}`"):
            return list(map(self.columns[name].value, rows))

    def _mapped(self, rows: Sequence[Row]) -> list[Row]:
        names, shaped = list(self.columns), list[Row]()
        for source, *values in zip(rows, *(self._values(name, rows) for name in names), strict=True):
            row = ShapedRow(dict(zip(names, values, strict=True)))
            row.source = source if self._keeps_sources else None
            if isinstance(source, RowWithLiterals):
                literals = source.literals
                row.literals = {name: literals[field] for name, field in self._renamed.items() if field in literals}
            shaped.append(row)
        return shaped


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except Misfit as error:
        raise bad_configuration(f"{key} {error}.") from None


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
    if (text := text_of(rows)) and text.all_match({name: r"\d{4}-[^\t\n]*+"}):
        return False
    values = list(filter(None, values_of(rows, name)))
    return bool(set(map(type, values)) - {str} or set(map(len, values)).intersection(_EPOCH_DIGITS))


def _may_be_an_epoch(value: Any) -> bool:
    return len(value) in _EPOCH_DIGITS if type(value) is str else isinstance(value, int | Decimal)
