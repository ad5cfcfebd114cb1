"""The steps of shaping that set and remove fields: `columns`, and `drop` with `add`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from ...records.batches import cells_of, cut_up, rearranged_lines, with_fields
from ...records.errors import bad_configuration
from ...records.expressions import Expression, Misfit
from ...records.rows import Row
from ..read.parents import without_parents


class Step(Protocol):
    """One step of shaping. It makes one new row of each row, and changes none that it is given."""

    def apply(self, rows: Sequence[Row]) -> Sequence[Row]: ...

    def types(self, declared: Mapping[str, str]) -> Mapping[str, str]:
        """The types of the new rows' columns, given those that are declared for the old ones."""

    def new_names(self, fields: Sequence[str]) -> dict[str, str]:
        """The column that each of these fields becomes, for those that are passed on as they are."""

    def origin(self, name: str) -> str | None:
        """The field that this column is a copy of in every row, if the definition alone shows it."""

    def picked(self, rows: Sequence[Row], names: Sequence[str]) -> Sequence[Row]:
        """Only these fields of the new rows, with no more work than they need."""

    def needs(self, names: Sequence[str]) -> Sequence[str] | None:
        """The fields that `picked` reads for these columns, or None if it may read any."""


class Fields:
    """Sets fields to the values of expressions. `columns` sends those alone, and `add` all others too, less `drop`."""

    def __init__(self, setting: str, expressions: dict[str, Expression], drop: Sequence[str], *, is_last: bool) -> None:
        self._is_idle = not (expressions or drop or is_last)
        self._setting = setting
        self._expressions = expressions
        self._keeps_others = setting == "add"
        self._drop = drop
        self._inner = [name.split(".") for name in drop if "." in name]
        self._renamed = {name: each.path[0] for name, each in expressions.items() if len(each.path) == 1}

    def apply(self, rows: Sequence[Row]) -> Sequence[Row]:
        if self._is_idle:
            return without_parents(rows)  # A later step makes the new rows.
        sources = {name: self._renamed.get(name) or self._cells(name, rows) for name in self._expressions}
        if lines := rearranged_lines(rows, sources, without=self._drop if self._keeps_others else None):
            return self._without_inner(lines)
        rows = cut_up(rows)
        added = {name: self._cells(name, rows) if isinstance(it, str) else it for name, it in sources.items()}
        if not self._keeps_others:
            return with_fields(rows, added, copied=self._renamed, without=None)
        made = with_fields(without_parents(rows), added, copied=self._renamed, without=self._drop, like=rows)
        return self._without_inner(made)

    def types(self, declared: Mapping[str, str]) -> Mapping[str, str]:
        kept = {field: kind for field, kind in declared.items() if self._passes(field)}
        times = {name: "timestamptz" for name, each in self._expressions.items() if each.is_load_time}
        return kept | {name: declared[field] for name, field in self._renamed.items() if field in declared} | times

    def new_names(self, fields: Sequence[str]) -> dict[str, str]:
        renamed = {field: name for name, field in self._renamed.items() if field in fields}
        return renamed | {field: field for field in fields if self._passes(field)}

    def origin(self, name: str) -> str | None:
        return name if self._passes(name) else self._renamed.get(name)

    def picked(self, rows: Sequence[Row], names: Sequence[str]) -> Sequence[Row]:
        own = without_parents(rows)
        columns = {name: cells_of(own, name) for name in names if self._passes(name)}
        columns |= {name: self._cells(name, rows) for name in names if name in self._expressions}
        return self._without_inner(with_fields(rows, columns, copied={}, without=None))

    def needs(self, names: Sequence[str]) -> None:
        return None

    def _passes(self, field: str) -> bool:
        return self._keeps_others and field not in self._drop and field not in self._expressions

    def _cells(self, name: str, rows: Sequence[Row]) -> list[Any]:
        if name in self._renamed:
            return cells_of(rows, self._renamed[name], absent_is_null=True)
        with blaming(f"`{self._setting}.{name}`"):
            return self._expressions[name].values(rows)

    def _without_inner(self, rows: Sequence[Row]) -> Sequence[Row]:
        for outer, *inner in self._inner:
            cells = cells_of(rows, outer, decode=True)
            rows = with_fields(rows, {outer: [_without(cell, inner) for cell in cells]}, copied={}, without=())
        return rows


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """Turn an expression's misfit into an error that names its key in the project file."""
    try:
        yield
    except Misfit as error:
        raise bad_configuration(f"{key} {error}.") from None


def _without(value: Any, path: Sequence[str]) -> Any:
    """A copy of an object without the field at this path. In a list, each element loses it."""
    if isinstance(value, list):
        return [_without(item, path) for item in value]
    if not isinstance(value, dict):
        return value
    whole = ".".join(path)
    return {name: _without(v, path[1:]) if name == path[0] else v for name, v in value.items() if name != whole}
