"""Dealing files, and parts of large ones, into slices that follow one another in source order."""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import xor

from .checkpoints import Checkpoint, File, Part, Place, Unlisted
from .csv_layout import find_layout
from .listing import is_gzip
from .scan import Job
from .text import Lines, blocks, count_line_ends, is_utf8

MIN_PART_BYTES = 8 * 2**20
MAX_LISTED_FILES = 100  # In one checkpoint, which is written again with every batch.

_BOOKMARKS_A_SLICE = 2000
_MAX_UNSETTLED_BYTES = 2**20


def one_slice(parts: list[Part], listing: list[File]) -> Checkpoint:
    """Only a run of whole files, with none of the listing left out between them, can be found again."""
    places = {file.name: place for place, file in enumerate(listing)}
    count = len(parts)
    while count > MAX_LISTED_FILES:
        before, part = parts[count - 2 : count]
        if part != Part(part.file) or places[part.file.name] != places[before.file.name] + 1:
            break
        count -= 1
    listed, rest = parts[:count], [part.file for part in parts[count:]]
    if not rest:
        return Checkpoint(listed)
    newest, digest = max(file.modified for file in rest), reduce(xor, (file.digest for file in rest))
    return Checkpoint(listed, Unlisted(listed[-1].file.name, rest[-1].name, newest, digest))


def bookmark_slices(bookmarks: dict[str, str]) -> Iterator[Checkpoint]:
    items = list(bookmarks.items())
    for first in range(0, len(items), _BOOKMARKS_A_SLICE):
        yield Checkpoint([], bookmarks=dict(items[first : first + _BOOKMARKS_A_SLICE]))


def slices(parts: list[Part], lanes: int, cut: Callable[[File, int], list[Place]]) -> Iterator[Checkpoint]:
    """`cut` gives the places where a file can be divided into about so many parts."""
    share = max(1, sum(part.file.size for part in parts) // lanes)
    gathered: list[Part] = []
    size = 0
    for part in parts:
        file = part.file
        count = min(round(file.size / share), file.size // MIN_PART_BYTES)
        cuts = cut(file, count) if count > 1 and part == Part(file) else []
        if gathered and (cuts or size + file.size / 2 > share or len(gathered) == MAX_LISTED_FILES):
            yield Checkpoint(gathered)
            gathered, size = [], 0
        if cuts:
            for start, end in zip([Place(), *cuts], [*(place.offset for place in cuts), None], strict=True):
                yield Checkpoint([Part(file, start, end)])
        else:
            gathered.append(part)
            size += file.size
    if gathered:
        yield Checkpoint(gathered)


def places_to_cut(job: Job, parts: int, *, is_local: bool) -> list[Place]:
    if is_gzip(job.name):
        return []
    if job.format == "parquet":
        from . import parquet

        return parquet.cuts(job, parts)
    # Line numbers need a pass over the text, which is cheap only on a disk.
    if job.format in ("json", "xlsx") or not (is_local and is_utf8(job.settings.encoding)):
        return []
    if job.format not in ("csv", "tsv"):
        return _row_starts(job, parts, Place(), len)
    with job.open() as stream:
        try:
            layout = find_layout(job, Lines(stream, job.name, "utf-8", Place()))
        except UnicodeDecodeError:
            return []  # Reading it will say so.
    return _row_starts(job, parts, layout.first_row, layout.dialect.settled) if layout else []


def _row_starts(job: Job, parts: int, start: Place, settled: Callable[[bytes], int]) -> list[Place]:
    """`settled` says how much of some whole lines lies before any quote that they leave open."""
    cuts: list[Place] = []
    offset, line, unsettled = start.offset, start.line, b""
    with job.open() as stream:
        for block in blocks(stream, job.name, "utf-8", offset):
            last_end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
            if last_end:
                lines = unsettled + block[:last_end]
                unsettled = lines[settled(lines) :]
            line += count_line_ends(block)
            if last_end and not unsettled and offset + last_end >= job.part.file.size * (len(cuts) + 1) / parts:
                cuts.append(Place(offset + last_end, line))
            unsettled += block[last_end:]
            # After a stray quote, only reading on in order can tell where rows begin.
            if len(cuts) == parts - 1 or len(unsettled) > _MAX_UNSETTLED_BYTES:
                break
            offset += len(block)
    return cuts
