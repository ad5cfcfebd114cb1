"""Dealing files, and segments of large ones, into slices that follow one another in source order."""

from collections.abc import Callable, Iterator

from . import compression
from .checkpoints import Checkpoint, File, Position, Segment, Unlisted, digest_of
from .csv_layout import find_layout
from .scan import BY_LINES, Scan
from .text import Lines, blocks, count_line_ends, is_utf8

MIN_SEGMENT_BYTES = 8 * 2**20
MAX_LISTED_FILES = 100  # In one checkpoint, which is written again with every batch.

_BOOKMARKS_A_SLICE = 2000
_MAX_UNCLOSED_BYTES = 2**20


def one_slice(segments: list[Segment], listing: list[File]) -> Checkpoint:
    """Put all the segments in one slice. A long tail of whole files, adjacent in the listing, is kept as a range."""
    indexes = {file.name: index for index, file in enumerate(listing)}
    count = len(segments)
    while count > MAX_LISTED_FILES:
        before, segment = segments[count - 2 : count]
        if segment != Segment(segment.file) or indexes[segment.file.name] != indexes[before.file.name] + 1:
            break
        count -= 1
    listed, rest = segments[:count], [segment.file for segment in segments[count:]]
    if not rest:
        return Checkpoint(listed)
    newest = max(file.modified for file in rest)
    return Checkpoint(listed, Unlisted(listed[-1].file.name, rest[-1].name, newest, digest_of(rest)))


def bookmark_slices(bookmarks: dict[str, str], unread: dict[str, str]) -> Iterator[Checkpoint]:
    if unread:
        yield Checkpoint([], unread=unread)
    items = list(bookmarks.items())
    for first in range(0, len(items), _BOOKMARKS_A_SLICE):
        yield Checkpoint([], bookmarks=dict(items[first : first + _BOOKMARKS_A_SLICE]))


def slices(segments: list[Segment], lanes: int, cut: Callable[[File, int], list[Position]]) -> Iterator[Checkpoint]:
    """Deal the segments into about `lanes` slices of even size. `cut` says where a large file can be divided."""
    share = max(1, sum(segment.file.size for segment in segments) // lanes)
    gathered: list[Segment] = []
    size = 0
    for segment in segments:
        file = segment.file
        count = min(round(file.size / share), file.size // MIN_SEGMENT_BYTES)
        cuts = cut(file, count) if count > 1 and segment == Segment(file) else []
        if gathered and (cuts or size + file.size / 2 > share or len(gathered) == MAX_LISTED_FILES):
            yield Checkpoint(gathered)
            gathered, size = [], 0
        if cuts:
            for start, end in zip([Position(), *cuts], [*(position.offset for position in cuts), None], strict=True):
                yield Checkpoint([Segment(file, start, end)])
        else:
            gathered.append(segment)
            size += file.size
    if gathered:
        yield Checkpoint(gathered)


def split_points(scan: Scan, count: int, *, is_local: bool) -> list[Position]:
    if compression.suffix_of(scan.name):
        return []
    if scan.format == "parquet":
        from . import parquet

        return parquet.cuts(scan, count)
    # Line numbers need a pass over the text, which is cheap only on a disk.
    if scan.format not in BY_LINES or not (is_local and is_utf8(scan.settings.encoding)):
        return []
    if scan.format not in ("csv", "tsv"):
        return _row_starts(scan, count, Position(), len)
    with scan.open() as stream:
        try:
            layout = find_layout(scan, Lines(stream, scan.name, "utf-8", Position()))
        except UnicodeDecodeError:
            return []  # Reading it will say so.
    return _row_starts(scan, count, layout.first_row, layout.dialect.closed_length) if layout else []


def _row_starts(scan: Scan, count: int, start: Position, closed_length: Callable[[bytes], int]) -> list[Position]:
    """Find evenly spaced starts of rows. `closed_length` measures whole lines up to any quote that they leave open."""
    cuts: list[Position] = []
    offset, line, unclosed = start.offset, start.line, b""
    with scan.open() as stream:
        for block in blocks(stream, scan.name, "utf-8", offset):
            last_end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
            if last_end:
                lines = unclosed + block[:last_end]
                unclosed = lines[closed_length(lines) :]
            line += count_line_ends(block)
            if last_end and not unclosed and offset + last_end >= scan.segment.file.size * (len(cuts) + 1) / count:
                cuts.append(Position(offset + last_end, line))
            unclosed += block[last_end:]
            # After a stray quote, only reading on in order can tell where rows begin.
            if len(cuts) == count - 1 or len(unclosed) > _MAX_UNCLOSED_BYTES:
                break
            offset += len(block)
    return cuts
