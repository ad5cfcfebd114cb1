"""Cutting the rest of a numbered list into slices for other workers, but only where rows are known to lie."""

import math

from .checkpoint import Checkpoint
from .numbered import NumberedWalk

MIN_SLICE_PAGES = 4
MAX_SLICE_PAGES = 500
PROBED_SLICE_PAGES = 16
_INHERITED = ("numbering", "stride", "longest", "total", "smallest_total", "is_volatile", "opening_page", "is_in_order")


def cut(walk: NumberedWalk, start: int, known_end: int | None, lanes: int) -> list[Checkpoint]:
    """The slices that follow the stretch from `start`, which the walk keeps."""
    span = walk.span
    if known_end is None:
        length = span * min(MAX_SLICE_PAGES, max(PROBED_SLICE_PAGES, start // span // lanes))
        end = _probe(walk, start, length, lanes)
    else:
        length = span * min(MAX_SLICE_PAGES, max(MIN_SLICE_PAGES, math.ceil((known_end - start) / span / lanes)))
        end = known_end
    cuts = range(start + length, end, length)[:lanes]
    return [
        Checkpoint(
            position=position,
            stop=None if position == cuts[-1] else position + length,
            is_first=False,
            is_last_stretch=known_end is not None and position + length >= end,
            **{name: getattr(walk.checkpoint, name) for name in _INHERITED},
        )
        for position in cuts
    ]


def _probe(walk: NumberedWalk, start: int, length: int, slices: int) -> int:
    """With no total, look ahead for rows. Returns a position that the source is known to reach."""
    while slices:
        position = start + length * slices
        here = walk.look(position)
        # Past its end a source may repeat a page, so rows count only if the page after them is another one.
        if here and not walk.pager.has_seen(here.fingerprint):
            after = walk.look(walk.after_a_page(position) + walk.numbering.counts_rows)
            if after and after.last_identity != here.last_identity:
                return position + 1
        slices //= 2
    return start
