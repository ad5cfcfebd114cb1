"""Chunks for a source that is one stream of rows and poison, and can only start over."""

from collections.abc import Iterable, Iterator
from operator import itemgetter

from ...records.poison import Poison
from ...records.rows import Row
from ...records.sources import Chunk
from .databases import gathered

Item = tuple[Row | Poison, int]  # With its size in bytes.


def chunks_of(items: Iterable[Item], chunk_rows: int) -> Iterator[Chunk]:
    """`items` must raise unless it has met its end."""
    for some, size, done in gathered(items, chunk_rows, itemgetter(1)):
        rows = [item for item, _ in some if isinstance(item, dict)]
        poison = [item for item, _ in some if isinstance(item, Poison)]
        yield Chunk(rows=rows, poison=poison, size=size, checkpoint=None, done=done)
