"""The step of shaping that names columns: `flatten`, then `names`."""

import re
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain, count
from typing import Any

from msgspec import UNSET

from ...config.sync import Shaping
from ...records.batches import (
    cells_of,
    cut_up,
    fields_of,
    has_field,
    may_hold_objects,
    rearranged_lines,
    renamed,
    with_fields,
)
from ...records.columns import Columns, decoded, types_in
from ...records.errors import PermanentError, bad_configuration
from ...records.limits import MAX_FLAT_COLUMNS
from ...records.rows import Row
from ...store import column_names, database
from ...store.column_names import Path

_Leaves = dict[Path, list[Any] | str]  # Each flat column's cells, or the field that it is a copy of.


class Names:
    """Gives each field a column name of its own. The first to ask for a name keeps it, and later ones get a number."""

    def __init__(self, sync: str, shaping: Shaping, generation: int | None) -> None:
        """With no `generation`, as in a preview, new names are not stored."""
        self._sync, self._shaping, self._generation = sync, shaping, generation
        self._style = shaping.names or ""
        self._chosen = [name for name, _ in shaping.add]
        # The names that the user has chosen come before the source's.
        self._first = self._chosen + [name for name, _ in shaping.unnest[1]] if shaping.unnest else self._chosen
        self._used: dict[Path, str] = {}
        self._lock = threading.Lock()

    @cached_property
    def known(self) -> dict[Path, str]:
        """Every name so far. It is replaced and never changed, since other threads may be reading it."""
        with database.connection() as conn:
            return column_names.of_sync(conn, self._sync, self._style)

    @cached_property
    def paths(self) -> dict[str, Path]:
        return {name: path for path, name in self.known.items()}

    def claim(self, paths: Collection[Path]) -> Mapping[Path, str]:
        """Name these fields for good. The result may have others too."""
        with self._lock:
            if new := [path for path in paths if path not in self._used]:
                self.check_width(len(self._used) + len(new))
                self._check_none_is_doubled(new)
                self.known = self._named(new, self.known) if self._generation is None else self._stored(new)
                self.paths = {name: path for path, name in self.known.items()}
                self._used = self._used | {path: self.known[path] for path in new}
            return self._used

    def claim_rivals(self, names: Collection[str], paths: Collection[Path]) -> None:
        """Name only those of these fields that would get one of these names, with a number or without."""
        plain = {*names, *(re.sub(r"_\d+$", "", name) for name in names)}
        self.claim([path for path in paths if self._shaping.name_of(*path) in plain])

    def foresee(self, paths: Iterable[Path]) -> Mapping[Path, str]:
        """The names that these fields would get now."""
        return self._named([*((name,) for name in self._first), *paths], self.known)

    def notice(self) -> str | None:
        """Which columns of this generation have a number, since another field had their name first."""
        if not (self._shaping.flatten or self._shaping.names):
            return None
        with database.connection() as conn:
            used = column_names.of_sync(conn, self._sync, self._style, used_in=self._generation)
        numbered = ", ".join([f"`{name}`" for path, name in used.items() if name != self._shaping.name_of(*path)][:20])
        return f"Some fields would share a name, so the later ones have a number: {numbered}." if numbered else None

    def _stored(self, paths: list[Path]) -> dict[Path, str]:
        assert self._generation is not None
        sync, style = self._sync, self._style
        with database.connection() as conn, conn.transaction():
            column_names.lock(conn, sync)
            known = self._named(paths, column_names.of_sync(conn, sync, style))
            column_names.note_used(conn, sync, style, self._generation, {path: known[path] for path in paths})
            self.check_width(len(column_names.of_sync(conn, sync, style, used_in=self._generation)))
        return known

    def _named(self, paths: list[Path], known: dict[Path, str]) -> dict[Path, str]:
        known, taken = dict(known), set(known.values())
        for path in sorted(paths, key=lambda path: path[0] not in self._first):
            if path not in known:
                plain = self._shaping.name_of(*path)
                known[path] = next(n for n in chain([plain], (f"{plain}_{i}" for i in count(2))) if n not in taken)
                taken.add(known[path])
        return known

    def check_width(self, columns: int) -> None:
        if self._shaping.flatten and columns > MAX_FLAT_COLUMNS:
            raise PermanentError(
                "limit_exceeded",
                f"`flatten` would make more than the limit of {MAX_FLAT_COLUMNS:,} columns, as when an object's keys "
                "are ids or dates. Give `flatten` a lower depth, or `drop` that object, and start a new run.",
            )

    def _check_none_is_doubled(self, paths: list[Path]) -> None:
        """Refuse a field that `add` seems to replace but does not, since its plain value would be sent too."""
        added = {self._shaping.name_of(name): name for name in self._chosen}
        for path in paths:
            if path[0] not in self._chosen and (name := added.get(self._shaping.name_of(*path))):
                raise bad_configuration(
                    f"`add.{name}` would get the same name as the field `{'.'.join(path)}`, but does not replace it. "
                    "Put that field in `drop`, or choose another name."
                )


class Naming:
    """Makes a column of each field of a nested object, down to a depth, and gives all columns their names."""

    def __init__(self, names: Names, depth: int) -> None:
        self._names = names
        self._depth = depth

    def apply(self, rows: Sequence[Row]) -> Sequence[Row]:
        if not self._depth:
            fields = fields_of(rows)
            names = self._names.claim([(field,) for field in fields])
            return renamed(rows, {field: names[field,] for field in fields})
        leaves = self._with_nulls_spread(self._leaves(rows, fields_of(rows)), rows)
        names = self._names.claim(leaves)
        named = {names[path]: leaf for path, leaf in leaves.items()}
        if lines := rearranged_lines(rows, named, without=None):
            return lines
        rows, whole = cut_up(rows), {names[path]: path[0] for path in leaves if len(path) == 1}
        return with_fields(rows, {name: _cells(rows, it) for name, it in named.items()}, copied=whole, without=None)

    def types(self, declared: Mapping[str, str]) -> Mapping[str, str]:
        whole = [field for field, kind in declared.items() if not (self._depth and kind in ("json", "jsonb"))]
        return {name: declared[field] for field, name in self.new_names(whole).items()} if whole else {}

    def new_names(self, fields: Sequence[str]) -> dict[str, str]:
        names = self._names.foresee((field,) for field in fields)
        return {field: names[field,] for field in fields}

    def origin(self, name: str) -> None:
        return None

    def field_of(self, name: str) -> str:
        """The field that a column was made from, or from a part of."""
        return self._names.paths.get(name, (name,))[0]

    def picked(self, rows: Sequence[Row], names: Sequence[str]) -> Sequence[Row]:
        if unknown := [name for name in names if name not in self._names.paths]:
            self._names.claim_rivals(unknown, self._leaves(rows, fields_of(rows)))
        paths = {name: self._names.paths[name] for name in names if name in self._names.paths}
        leaves = self._leaves(rows, {path[0] for path in paths.values()})
        return Columns({name: _cells(rows, leaves[path]) for name, path in paths.items() if path in leaves}, len(rows))

    def needs(self, names: Sequence[str]) -> list[str] | None:
        paths = self._names.paths
        return [paths[name][0] for name in names] if all(name in paths for name in names) else None

    def _leaves(self, rows: Sequence[Row], fields: Iterable[str]) -> _Leaves:
        found: _Leaves = {}
        for field in fields:
            if self._depth and may_hold_objects(rows, field):
                self._add_leaves(found, (field,), cells_of(rows, field, decode=True))
            elif has_field(rows, field):
                found[field,] = field
        return found

    def _add_leaves(self, found: _Leaves, path: Path, cells: list[Any]) -> None:
        """Add a column, or those of the objects in it. An empty object counts as null."""
        types = types_in(cells)
        if len(path) > self._depth or not any(issubclass(each, dict) for each in types):
            if types - {type(UNSET)}:
                found[path] = cells
            return
        objects = cells
        if types != {dict} or not all(cells):
            others = [(UNSET if cell else None) if isinstance(cell, dict) else cell for cell in cells]
            self._add_leaves(found, path, others)
            objects = [cell if isinstance(cell, dict) else {} for cell in cells]
        fields = fields_of(objects)
        self._names.check_width(len(found) + len(fields))  # Before a cell is made for each of them in each row.
        for field in fields:
            self._add_leaves(found, (*path, field), cells_of(objects, field))

    def _with_nulls_spread(self, leaves: _Leaves, rows: Sequence[Row]) -> _Leaves:
        """Give a null object a null for each of its known fields, so that an update clears their columns."""
        known = self._names.known
        paths = [path for path in {**known, **leaves} if len(path) <= self._depth + 1]
        objects = {path[:end] for path in paths for end in range(1, len(path))}
        doubled = {path: decoded(_cells(rows, leaf)) for path, leaf in leaves.items() if path in objects}
        only_null = {path for path, cells in doubled.items() if types_in(cells) <= {type(None), type(UNSET)}}
        columns = [path for path in paths if path in known or path not in only_null]
        for path, cells in doubled.items():
            for column in (column for column in columns if column[: len(path)] == path) if None in cells else ():
                pairs = zip(cells, decoded(_cells(rows, leaves.get(column, [UNSET] * len(cells)))), strict=True)
                leaves[column] = [None if outer is None else inner for outer, inner in pairs]
        return {path: cells for path, cells in leaves.items() if path in known or path not in only_null}


def _cells(rows: Sequence[Row], leaf: list[Any] | str) -> list[Any]:
    return cells_of(rows, leaf) if isinstance(leaf, str) else leaf
