"""Finding the bad items of a batch that is refused as a whole."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Fault = TypeVar("Fault")


def halve(
    items: Sequence[Item],
    attempt: Callable[[Sequence[Item]], Fault | None],
    *,
    go_singly: Callable[[Fault], bool] = lambda _: False,
) -> Iterator[tuple[Item, Fault]]:
    """Try the items together, then in ever smaller parts, in order; yield each one that is refused alone.

    `attempt` takes all of its items and returns None, or takes none of them and returns why. After a fault for
    which `go_singly` is true, it may have taken some, so each item is tried only once more, alone.
    """
    fault = attempt(items) if items else None
    if fault is None:
        return
    if len(items) == 1:
        yield items[0], fault
        return
    middle, singles = len(items) // 2, (items[at : at + 1] for at in range(len(items)))
    for part in singles if go_singly(fault) else (items[:middle], items[middle:]):
        yield from halve(part, attempt, go_singly=go_singly)
