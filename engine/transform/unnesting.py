"""`unnest`: a row, called a child, for each element of a list in the source's row, which is its parent."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...config.sync import INDEX
from ...records.errors import bad_configuration
from ...records.expressions import Expression
from ...records.identity import identity, key_of
from ...records.outcome import Family
from ...records.rows import Row, to_json
from .steps import blaming


class Unnested(NamedTuple):
    inherited: Row  # The fields that each child has from the parent.
    children: list[Row]
    is_list: bool  # Only a list shows that the parent has no other children.


class Unnesting:
    def __init__(self, path: Expression, parent: Mapping[str, Expression]) -> None:
        self._path = path
        self.parent = parent

    def of(self, parent: Row) -> Unnested:
        """The parent's children. A single value counts as a list of one, and null as an empty list."""
        with blaming("`unnest.path`"):
            found = self._path.value(parent)
        inherited = self.inherited(parent)
        elements = found if isinstance(found, list) else [] if found is None else [found]
        children = [_child(element, inherited | {INDEX: index}) for index, element in enumerate(elements)]
        return Unnested(inherited, children, isinstance(found, list))

    def inherited(self, parent: Row) -> Row:
        fields = {}
        for name, expression in self.parent.items():
            with blaming(f"`unnest.parent.{name}`"):
                fields[name] = expression.value(parent)
        return fields

    def types(self, declared: Mapping[str, str]) -> Mapping[str, str]:
        """The types of the inherited fields, given those that the source declares for the parent."""
        copied = {name: each.path[0] for name, each in self.parent.items() if len(each.path) == 1}
        return {name: declared[field] for name, field in copied.items() if field in declared}


def families_in(
    unnested: Sequence[Unnested], parent_key: Sequence[str], child_key: Sequence[str], names: Sequence[str]
) -> Iterator[Family]:
    """The family of each parent that has a key and a list. Both keys are of unshaped rows; `names` are final."""
    for each in unnested:
        if each.is_list and (parent := key_of(each.inherited, parent_key)) is not None:
            found = (key for child in each.children if (key := key_of(child, child_key)) is not None)
            children = [dict(zip(names, key if len(names) > 1 else [key], strict=True)) for key in found]
            yield Family(identity(each.inherited, parent_key), to_json(parent), to_json(children))


def _child(element: object, given: Row) -> Row:
    fields = element if isinstance(element, dict) else {"value": element}
    for name in given.keys() & fields.keys():
        if fields[name] not in (None, given[name]):
            advice = "Leave it out in `unnest.path`" if name == INDEX else "Choose another name in `unnest.parent`"
            raise bad_configuration(f"An element has a field `{name}` of its own, which `unnest` would lose. {advice}.")
    return given | fields | given
