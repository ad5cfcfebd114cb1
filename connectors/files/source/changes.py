"""Finding the files, and the rows in them, that an incremental sync has yet to read."""

import codecs
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import sha256
from itertools import chain
from typing import NamedTuple

import msgspec

from ....records.errors import PermanentError, Unproven
from ....records.rows import to_json
from . import formats
from .checkpoints import File, Position, Segment
from .listing import FileSet
from .scan import BY_LINES, Scan
from .text import BLOCK_BYTES, blocks, count_line_ends, is_utf8

_LINE_ENDS = (b"\n", b"\r")


class Bookmark(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a file held when it was last read."""

    stamp: str | None = None
    digest: str
    length: int = 0  # Of text, in UTF-8.
    last_line: Position = Position()  # After the last line end.
    rows: int = 0  # These three are for the formats that cannot grow without being written anew.
    bad_rows: int = 0
    rows_digest: str = ""


@dataclass(slots=True)
class Changes:
    segments: list[Segment] = field(default_factory=list)  # What is new to read.
    bookmarks: dict[str, str] = field(default_factory=dict)  # Those that changed.
    unread: dict[str, str] = field(default_factory=dict)  # By name, why a file cannot be read.


class _Comparison(NamedTuple):
    bookmark: Bookmark
    segment: Segment
    repeats_rows: bool = False  # Whether the segment starts over in a file whose rows were read before.


def find_changes(
    file_set: FileSet,
    files: list[File],
    saved: Mapping[str, str],
    scan_for: Callable[[Segment], Scan],
    *,
    appends: bool,
    may_repeat_rows: bool,
) -> Changes:
    """Compare the files with their `saved` bookmarks.

    A file that cannot be read gets no bookmark, so each run tries it again. Where no file was ever readable, a
    setting is the likelier cause, so that raises.
    """
    changes, faults = Changes(), []
    for file in files:
        old = msgspec.json.decode(saved[file.name], type=Bookmark) if file.name in saved else None
        stamp = file_set.stamp(file)  # Before the contents, so that it cannot vouch for newer ones.
        if old and stamp and old.stamp == stamp:
            continue
        try:
            scan = scan_for(Segment(file)).verbatim()
            compare = _compare_lines if scan.format in BY_LINES else partial(_compare_whole, appends=appends)
            new, segment, repeats_rows = compare(scan, old)
            if not (old and old.digest == new.digest):
                _check_start(scan)
                if repeats_rows and not may_repeat_rows:
                    raise _rewritten(file)
                changes.segments.append(segment)
        except PermanentError as fault:
            if fault.code != "bad_file":
                raise
            faults.append(fault)
            changes.unread[file.name] = fault.message
            continue
        if (new := msgspec.structs.replace(new, stamp=stamp)) != old:
            changes.bookmarks[file.name] = msgspec.json.encode(new).decode()
    if faults and len(faults) == len(files) and not saved.keys() - changes.unread.keys():
        raise faults[0]
    return changes


def _rewritten(file: File) -> Unproven:
    return Unproven(
        "source_changed",
        f"The file {file.name} was changed after its rows were appended, so they could arrive twice. Use "
        "`mode: upsert` for files that get corrected, or rebuild the table with `rowcall run --full-refresh`. If each "
        "version of a file has only new rows, set `allow_rewrites: true` in the source.",
    )


def _check_start(scan: Scan) -> None:
    """Raise for a file whose layout is unclear, or that is not of its format."""
    with closing(formats.read(replace(scan, max_rows=1))) as pieces:
        next(pieces, None)


def _checked_text(scan: Scan, data: Iterator[bytes]) -> Iterator[bytes]:
    """Pass blocks on, and raise if a wrong encoding would fail the file. In JSON Lines, it spoils only its rows."""
    decoder, is_settled = codecs.getincrementaldecoder("utf-8")(), scan.format not in ("csv", "tsv", "json")
    for block in chain(data, [b""]):
        try:
            if not is_settled:
                decoder.decode(block, final=not block)
        except UnicodeDecodeError:
            deque(formats.read(scan), maxlen=0)  # Raises, unless the bytes are in lines that `skip_rows` passes over.
            is_settled = True
        if block:
            yield block


def _compare_lines(scan: Scan, old: Bookmark | None) -> _Comparison:
    digest, length, last_line, start = sha256(), 0, Position(), Position()
    repeats_rows = bool(old and old.length)
    with scan.open() as stream:
        for block in _checked_text(scan, blocks(stream, scan.name, scan.settings.encoding, 0)):
            if old and 0 <= (known := old.length - length) < len(block):
                so_far = digest.copy()
                so_far.update(block[:known])
                if so_far.hexdigest() == old.digest:
                    repeats_rows = False
                    # A last line that had no end is read again if it has gone on.
                    was_whole = block[known:].startswith(_LINE_ENDS)
                    start = Position(old.length, old.last_line.line) if was_whole else old.last_line
            digest.update(block)
            if end := max(map(block.rfind, _LINE_ENDS)) + 1:
                last_line = Position(length + end, last_line.line + count_line_ends(block))
            length += len(block)
    new = Bookmark(digest=digest.hexdigest(), length=length, last_line=last_line)
    # A file that was emptied has no rows to repeat.
    return _Comparison(new, Segment(scan.segment.file, start), repeats_rows and length > 0)


def _compare_whole(scan: Scan, old: Bookmark | None, *, appends: bool) -> _Comparison:
    digest = sha256()
    with scan.open() as stream:
        data = iter(partial(stream.read, BLOCK_BYTES), b"")
        for block in _checked_text(scan, data) if is_utf8(scan.settings.encoding) else data:
            digest.update(block)
    if old and old.digest == digest.hexdigest():
        return _Comparison(old, scan.segment)
    if not appends:
        return _Comparison(Bookmark(digest=digest.hexdigest()), scan.segment)
    good, bad = _RowsDigest(old.rows if old else 0), _RowsDigest(old.bad_rows if old else 0)
    for piece in formats.read(scan):
        good.extend([to_json(row).encode(errors="surrogatepass") for row in piece.rows])
        bad.extend([poison.body for poison in piece.poison])
    new = Bookmark(digest=digest.hexdigest(), rows=good.count, bad_rows=bad.count, rows_digest=good.whole + bad.whole)
    if not (old and old.rows_digest.startswith(good.beginning)):
        return _Comparison(new, scan.segment, bool(old and old.rows and new.rows))
    bad_known = old.bad_rows if old.rows_digest.endswith(bad.beginning) else 0
    return _Comparison(new, Segment(scan.segment.file, known=(old.rows, bad_known)))


class _RowsDigest:
    """The digest of some rows, and that of the first `known` of them."""

    def __init__(self, known: int) -> None:
        self._known, self._digest = known, sha256()
        self.count = 0
        self.beginning = "too few" if known else self.whole

    @property
    def whole(self) -> str:
        return self._digest.hexdigest()

    def extend(self, rows: list[bytes]) -> None:
        for row in rows:
            self._digest.update(b"%d %b" % (len(row), row))
            self.count += 1
            if self.count == self._known:
                self.beginning = self.whole
