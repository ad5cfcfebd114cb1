"""Grouping the tables that foreign keys link, so that each group can be published in one transaction."""

from collections.abc import Iterable, Sequence

# A transaction holds about ten locks for each table, and Postgres has room for some 6,000 in all by default.
MOST_IN_A_GROUP = 100

Link = tuple[str, str]


def group_numbers(names: Sequence[str], *, needed: Iterable[Link], wanted: Iterable[Link]) -> dict[str, int]:
    """Number each name's group. The `needed` links always join two groups, and the `wanted` while there is room."""
    groups = {name: [name] for name in names}
    for links, room in ((needed, len(names)), (wanted, MOST_IN_A_GROUP)):
        for link in links:
            small, large = sorted((groups[name] for name in link), key=len)
            if small is not large and len(small) + len(large) <= room:
                large += small
                groups.update(dict.fromkeys(small, large))
    numbers: dict[int, int] = {}
    return {name: numbers.setdefault(id(groups[name]), len(numbers)) for name in names}
