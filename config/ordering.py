"""The order that `after` gives to syncs."""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

After = Mapping[str, Sequence[str]]  # Each sync's `after`, by its name.


def circle_in(after: After) -> list[str]:
    """Syncs of which each is after the next, ending with the first again. Empty where there is no circle."""
    try:
        TopologicalSorter(after).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


def upstream_of(name: str, after: After) -> set[str]:
    """The syncs that this one is after, directly or through others."""
    found: set[str] = set()
    unvisited = [name]
    while unvisited:
        new = set(after.get(unvisited.pop(), ())) - found
        found |= new
        unvisited += new
    return found


def in_order(names: Iterable[str], after: After) -> list[str]:
    """The names with each behind all that it is after, and otherwise as they were given."""
    return sorted(names, key=lambda name: len(upstream_of(name, after)))
