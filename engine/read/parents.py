"""A `for_each` parent: the part of it that is kept, and the parameters that it gives its children's read."""

from collections.abc import Iterator, Sequence
from typing import Any

from ...config.reader import suggest
from ...config.sync import Sync
from ...connectors.registry import settings_of
from ...records.errors import bad_configuration
from ...records.expressions import Expression, FieldPath
from ...records.rows import Row, RowWithLiterals, Scalar, parse_json, to_json

_HAS_PARENTS = b"\0parents "
_HIDDEN = "_rowcall_hidden"


class Parents:
    """Knows which fields of its parents a sync uses."""

    def __init__(self, sync: Sync) -> None:
        self._wanted = list(_paths_named(sync))

    def trimmed(self, name: str, parent: Any) -> Any:
        """The parent with only the fields that the sync names, since it has to wait in a checkpoint."""
        paths = [path for path in self._wanted if path[0] == name]
        if not isinstance(parent, dict) or (name,) in paths:
            return parent
        return {path[1]: parent[path[1]] for path in paths if path[1] in parent}

    def check_fields(self, name: str, rows: Sequence[Row], children: list[Sync]) -> None:
        """Refuse a parent's field that the source uses and no parent has, suggesting the nearest."""
        for used in {used for child in children for used in child.parent_names if used.startswith(f"{name}.")}:
            if rows and not any(used.split(".")[1] in row for row in rows):
                hint = suggest(used.split(".")[1], list(rows[0]))
                raise bad_configuration(f"The source uses {{{used}}}, which parents lack. {hint}")


def parameters_for(sync: Sync, scope: Row) -> dict[str, Scalar]:
    """The values that the parents in `scope` give to the parameters of this sync's source."""
    settings = settings_of("source", sync.source)
    parameters: dict[str, Scalar] = {}
    used = settings.parameters_used()
    for name in sorted(sync.parent_names):
        value: Any = scope
        for field in name.split("."):
            value = value.get(field, ...) if isinstance(value, dict) else None if value is None else ...
        if not (value is ... or isinstance(value, dict | list)):
            parameters[name] = value
        elif name in used:
            what = "lacks it" if value is ... else "has a list or an object there; name one field of it"
            raise bad_configuration(f"The source uses {{{name}}}, but a parent {what}.")
    try:
        settings.check_parameters(sync.parameters | parameters)
    except ValueError as error:
        raise bad_configuration(f"{error}. A `for_each` parent gave that value.") from None
    return parameters


def with_parents(row: Row, scope: Row, *, undoably: bool = False) -> Row:
    """The row as expressions see it. `undoably` notes the fields that its parents hide, for `without_parents`."""
    if undoably and scope:
        scope = scope | {_HIDDEN: {name: [row[name]] if name in row else [] for name in scope}}
    if not isinstance(row, RowWithLiterals):
        return row | scope
    view = RowWithLiterals(row | scope)
    view.literals = {name: text for name, text in row.literals.items() if name not in scope}
    return view


def without_parents(views: Sequence[Row]) -> Sequence[Row]:
    """Undo `with_parents`."""
    return list(map(_own_row, views)) if isinstance(views, list) and any(_HIDDEN in view for view in views) else views


def parents_in(view: Row) -> Row:
    """The scope that `with_parents` has undoably added."""
    return {name: view[name] for name in view.get(_HIDDEN, ())}


def _own_row(view: Row) -> Row:
    row = with_parents(view, {})
    for name, own in row.pop(_HIDDEN, {}).items():
        if own:
            row[name] = own[0]
        else:
            del row[name]
    return row


def reading_under(scope: Row, reading: bytes) -> bytes:
    """Add the parents to what a dead letter keeps, so that shaping has them once it is corrected."""
    return _HAS_PARENTS + to_json(scope).encode() + b"\n" + reading


def split_reading(reading: bytes) -> tuple[Row, bytes]:
    """Undo `reading_under`."""
    if not reading.startswith(_HAS_PARENTS):
        return {}, reading
    scope, _, own = reading.removeprefix(_HAS_PARENTS).partition(b"\n")
    return parse_json(scope), own


def _paths_named(sync: Sync) -> Iterator[FieldPath]:
    for member in sync.lineage:
        yield from (tuple(name.split(".")) for name in member.parent_names if "." in name)
    for text in sync.shaping.expressions.values():
        yield from (use.path for use in Expression(text).uses)
