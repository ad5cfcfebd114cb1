"""Finding the files, and the rows in them, that an incremental sync has yet to read."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from hashlib import sha256

import msgspec

from ....records.rows import to_json
from . import formats
from .checkpoints import File, Position, Segment
from .listing import FileSet
from .scan import Scan
from .text import BLOCK_BYTES, blocks, count_line_ends

_BY_LINES = ("csv", "tsv", "jsonl", "envelopes")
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


def find_changes(
    file_set: FileSet,
    files: list[File],
    saved: Mapping[str, str],
    scan_for: Callable[[Segment], Scan],
    *,
    appends: bool,
) -> tuple[list[Segment], dict[str, str]]:
    """Compare the files with their `saved` bookmarks. Return what is new to read, and the bookmarks that changed."""
    segments, bookmarks = [], {}
    for file in files:
        old = msgspec.json.decode(saved[file.name], type=Bookmark) if file.name in saved else None
        stamp = file_set.stamp(file)  # Before the contents, so that it cannot vouch for newer ones.
        if old and stamp and old.stamp == stamp:
            continue
        scan = scan_for(Segment(file))
        compare = _compare_lines if scan.format in _BY_LINES else partial(_compare_whole, appends=appends)
        new, segment = compare(scan, old)
        if not (old and old.digest == new.digest):
            segments.append(segment)
        if (new := msgspec.structs.replace(new, stamp=stamp)) != old:
            bookmarks[file.name] = msgspec.json.encode(new).decode()
    return segments, bookmarks


def _compare_lines(scan: Scan, old: Bookmark | None) -> tuple[Bookmark, Segment]:
    digest, length, last_line, start = sha256(), 0, Position(), Position()
    with scan.open() as stream:
        for block in blocks(stream, scan.name, scan.settings.encoding, 0):
            if old and 0 <= (known := old.length - length) < len(block):
                so_far = digest.copy()
                so_far.update(block[:known])
                if so_far.hexdigest() == old.digest:
                    # A last line that had no end is read again if it has gone on.
                    was_whole = block[known:].startswith(_LINE_ENDS)
                    start = Position(old.length, old.last_line.line) if was_whole else old.last_line
            digest.update(block)
            if end := max(map(block.rfind, _LINE_ENDS)) + 1:
                last_line = Position(length + end, last_line.line + count_line_ends(block))
            length += len(block)
    return Bookmark(digest=digest.hexdigest(), length=length, last_line=last_line), Segment(scan.segment.file, start)


def _compare_whole(scan: Scan, old: Bookmark | None, *, appends: bool) -> tuple[Bookmark, Segment]:
    digest = sha256()
    with scan.open() as stream:
        while block := stream.read(BLOCK_BYTES):
            digest.update(block)
    if old and old.digest == digest.hexdigest():
        return old, scan.segment
    if not appends:
        return Bookmark(digest=digest.hexdigest()), scan.segment
    good, bad = _RowsDigest(old.rows if old else 0), _RowsDigest(old.bad_rows if old else 0)
    # Untyped, since the first run creates the table whose columns give later runs their types.
    for piece in formats.read(replace(scan, column_types=lambda _: {})):
        good.extend([to_json(row).encode(errors="surrogatepass") for row in piece.rows])
        bad.extend([poison.body for poison in piece.poison])
    new = Bookmark(digest=digest.hexdigest(), rows=good.count, bad_rows=bad.count, rows_digest=good.whole + bad.whole)
    if not (old and old.rows_digest.startswith(good.beginning)):
        return new, scan.segment
    bad_known = old.bad_rows if old.rows_digest.endswith(bad.beginning) else 0
    return new, Segment(scan.segment.file, known=(old.rows, bad_known))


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
