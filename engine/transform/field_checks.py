"""Catching misspelt field names. JMESPath gives null for a field that no row has, so the run would seem to succeed."""

from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from functools import cached_property
from typing import Any, NamedTuple

from ...config.reader import suggest
from ...records.batches import fields_of, has_field, values_of
from ...records.errors import PermanentError, Unproven, bad_configuration
from ...records.expressions import FieldPath, Use
from ...records.rows import Row, to_json
from ...store import database, memory
from ..worker.execution import Execution
from .window import cursor_expression

_SURELY_A_SLIP = 0.85


class _Named(NamedTuple):
    path: FieldPath
    key: str  # Of the project file.
    may_be_absent: bool
    is_of_child: bool = False  # Whether it is a field of the rows that `unnest` makes.


class FieldCheck:
    """Looks for each field that an expression names. Once seen, a field is known for good.

    A field may be rare, so where rows are staged the verdict waits for the last of them.
    """

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._named = list(_fields_named(execution))
        self._dropped = [tuple(name.split(".")) for name in execution.sync.drop]

    @cached_property
    def _known(self) -> set[FieldPath]:
        with database.connection() as conn:
            return memory.known_fields(conn, self._execution.sync.name)

    def check(self, rows: Sequence[Row], *, is_tabular: bool, are_children: bool = False) -> list[FieldPath]:
        """Look for the named fields in these rows, and return those that were not known before."""
        if not (rows and (self._named or self._dropped)):
            return []
        known = set(self._known)
        for named in (named for named in self._named if named.is_of_child == are_children):
            if named.key == "incremental.field" and has_field(rows, ".".join(named.path)):
                self._known.add(named.path)
                continue
            if is_tabular and not has_field(rows, named.path[0]):
                raise _absent(named, f"which the source lacks. {suggest(named.path[0], list(rows[0]))}")
            if named.path not in self._known:
                self._look_for(named, rows)
        for path in self._dropped if are_children == bool(self._execution.sync.unnest) else ():
            if path not in self._known and self._has_dropped(path, rows):
                self._known.add(path)
        return sorted(self._known - known)

    def never_dropped(self) -> list[str]:
        """The names in `drop` that no row has had yet."""
        return [".".join(path) for path in self._dropped if path not in self._known]

    def check_all_were_found(self, *, has_children: bool) -> None:
        for named in (named for named in self._named if has_children or not named.is_of_child):
            if not (named.may_be_absent or {named.path, _inside_null(named.path)} & self._known):
                raise Unproven("bad_configuration", _absent(named, f"which no row has. {_if_rare(named)}").message)

    def _has_dropped(self, path: FieldPath, rows: Sequence[Row]) -> bool:
        """Whether a row has this field of `drop`. Raises where it is only spelt otherwise, since it would be sent.

        A child's field may have been named by its path in the parent.
        """
        sync, wanted = self._execution.sync, ".".join(path)
        letters = _letters(wanted)
        spellings = {letters, letters.removeprefix(_letters(sync.unnest.path)) if sync.unnest else letters}
        found = {each for spelling in spellings for each in _paths_in(rows, "", spelling)}
        if wanted not in found and (others := found.difference(sync.drop)):
            raise bad_configuration(f"`drop` names `{wanted}`, which the rows lack. Did you mean `{min(others)}`?")
        return wanted in found

    def _look_for(self, named: _Named, rows: Sequence[Row]) -> None:
        objects = rows
        for depth, name in enumerate(named.path, 1):
            if not has_field(objects, name):
                return self._judge_missing(named, name, set(fields_of(objects)))
            values = values_of(objects, name)
            if depth < len(named.path) and all(value is None for value in values):
                return self._known.add(_inside_null(named.path))
            objects = [value for value in values if isinstance(value, dict)]
        return self._known.add(named.path)

    def _judge_missing(self, named: _Named, name: str, fields: set[str]) -> None:
        close = _slip_for(name, fields - {other.path[-1] for other in self._named}, cutoff=0.75)
        if close and not named.may_be_absent:
            raise _absent(named, f"which the rows lack. Did you mean `{close}`? {_if_rare(named)}")
        if not (named.may_be_absent or self._execution.delivery.is_staged):
            raise _absent(named, f"which the first rows lack. {_if_rare(named)}")


def _paths_in(values: Sequence[Any], prefix: str, letters: str) -> Iterator[str]:
    """The dotted paths in these objects, or in lists of them, that have these letters and digits."""
    if not prefix:
        objects = values
    elif inner := [item for value in values if isinstance(value, list) for item in value]:
        yield from _paths_in([*inner, *(value for value in values if isinstance(value, dict))], prefix, letters)
        return
    else:
        objects = [value for value in values if isinstance(value, dict)]
    for field in fields_of(objects):
        if (own := _letters(field)) == letters:
            yield prefix + field
        elif letters.startswith(own):
            yield from _paths_in(values_of(objects, field), f"{prefix}{field}.", letters.removeprefix(own))


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _inside_null(path: FieldPath) -> FieldPath:
    """The path that is noted for a field whose parent object is null. It excuses the field without finding it."""
    return (*path, "")


def check_declared_names(execution: Execution, rows: Sequence[Row]) -> None:
    """Refuse a misspelt `key`, which would fail every row, or name in `types` or `on_inexact`."""
    sync, fields = execution.sync, set(fields_of(rows))
    for key, names, cutoff in (
        ("key", sync.key if sync.mode.upserts else (), 0.75),
        ("types", sync.types, _SURELY_A_SLIP),
        ("on_inexact", sync.on_inexact, _SURELY_A_SLIP),
    ):
        for name in set(names) - fields:
            if close := _slip_for(name, fields - set(names), cutoff=cutoff):
                raise bad_configuration(f"`{key}` names `{name}`, which the rows lack. Did you mean `{close}`?")


def _slip_for(name: str, fields: Collection[str], *, cutoff: float) -> str | None:
    """The field that `name` probably misspells. Numbered fields, such as line1 and line2, do not count."""
    by_lower = {field.lower(): field for field in fields if _unnumbered(field) != _unnumbered(name)}
    return next((by_lower[close] for close in get_close_matches(name.lower(), by_lower, n=1, cutoff=cutoff)), None)


def _unnumbered(name: str) -> str:
    return name.rstrip("0123456789")


def _fields_named(execution: Execution) -> Iterator[_Named]:
    shaper, incremental = execution.shaper, execution.sync.incremental
    for key, each in shaper.expressions.items():
        is_of_child = bool(shaper.unnesting) and key.startswith(("columns.", "add."))
        yield from (_Named(use.path, key, use.may_be_absent, is_of_child) for use in each.uses)
    if incremental and incremental.field:
        expression = cursor_expression(incremental.field)
        uses = expression.uses if expression else [Use((incremental.field,), may_be_absent=False)]
        yield from (_Named(use.path, "incremental.field", use.may_be_absent) for use in uses)


def _if_rare(named: _Named) -> str:
    path = ".".join(name if name.isidentifier() and name.isascii() else to_json(name) for name in named.path)
    return "" if named.key == "incremental.field" else f"If it is right but rare, write ``{path} || `null` `` for it."


def _absent(named: _Named, how: str) -> PermanentError:
    return bad_configuration(f"`{named.key}` names `{'.'.join(named.path)}`, {how}".rstrip())
