"""Finding the bad items of a batch that is refused as a whole."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

Item = TypeVar("Item")
Fault = TypeVar("Fault")


def halve(
    items: Sequence[Item],
    attempt: Callable[[Sequence[Item]], Fault | None],
    *,
    go_singly: Callable[[Fault], bool] = lambda _: False,
    suspects: Callable[[], Collection[Item]] = tuple,
) -> Iterator[tuple[Item, Fault]]:
    """Try the items together, then in ever smaller parts, in order; yield each one that is refused alone.

    `attempt` takes all of its items and returns None, or takes none of them and returns why. After a fault for
    which `go_singly` is true, it may have taken some, so each item is tried only once more, alone.
    After the first fault, `suspects` may name the likely ones. Cutting around those takes far fewer attempts.
    """
    fault = attempt(items) if items else None
    if fault is None:
        return
    if len(items) == 1:
        yield items[0], fault
        return
    likely = suspects()
    alone = {at for at, item in enumerate(items) if item in likely} if likely else set()
    cuts = range(len(items)) if go_singly(fault) else [*alone, *(at + 1 for at in alone)] or [len(items) // 2]
    for start, end in pairwise(sorted({0, *cuts, len(items)})):
        found: Iterable[tuple[Item, Fault]] = halve(items[start:end], attempt, go_singly=go_singly)
        if start in alone and not (found := list(found)):  # It was taken, so the others may be no worse.
            yield from halve(items[end:], attempt, go_singly=go_singly)
            return
        yield from found
