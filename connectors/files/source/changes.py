"""Which files, and which of their rows, an incremental sync has yet to read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from hashlib import sha256

import msgspec

from ....records.rows import to_json
from . import formats
from .checkpoints import File, Part, Place
from .listing import Shelf
from .scan import Job
from .text import BLOCK_BYTES, blocks, count_line_ends

_BY_LINES = ("csv", "tsv", "jsonl", "envelopes")
_LINE_ENDS = (b"\n", b"\r")


class Bookmark(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a file held when it was last read."""

    stamp: str | None = None
    digest: str
    length: int = 0  # Of text, in UTF-8.
    last_line: Place = Place()  # After the last line end.
    rows: int = 0  # These three are for the formats that cannot grow without being written anew.
    bad_rows: int = 0
    rows_digest: str = ""


@dataclass(slots=True)
class Changes:
    parts: list[Part] = field(default_factory=list)
    bookmarks: dict[str, str] = field(default_factory=dict)


def find_changes(
    shelf: Shelf, files: list[File], saved: Mapping[str, str], job_for: Callable[[Part], Job], *, appends: bool
) -> Changes:
    changes = Changes()
    for file in files:
        old = msgspec.json.decode(saved[file.name], type=Bookmark) if file.name in saved else None
        stamp = shelf.stamp(file)  # Before the contents, so that it cannot vouch for newer ones.
        if old and stamp and old.stamp == stamp:
            continue
        job = job_for(Part(file))
        new, part = _compare_lines(job, old) if job.format in _BY_LINES else _compare_whole(job, old, appends=appends)
        if not (old and old.digest == new.digest):
            changes.parts.append(part)
        if (new := msgspec.structs.replace(new, stamp=stamp)) != old:
            changes.bookmarks[file.name] = msgspec.json.encode(new).decode()
    return changes


def _compare_lines(job: Job, old: Bookmark | None) -> tuple[Bookmark, Part]:
    digest, length, last_line, start = sha256(), 0, Place(), Place()
    with job.open() as stream:
        for block in blocks(stream, job.name, job.settings.encoding, 0):
            if old and 0 <= (known := old.length - length) < len(block):
                so_far = digest.copy()
                so_far.update(block[:known])
                if so_far.hexdigest() == old.digest:
                    # A last line that had no end is read again if it has gone on.
                    was_whole = block[known:].startswith(_LINE_ENDS)
                    start = Place(old.length, old.last_line.line) if was_whole else old.last_line
            digest.update(block)
            if end := max(map(block.rfind, _LINE_ENDS)) + 1:
                last_line = Place(length + end, last_line.line + count_line_ends(block))
            length += len(block)
    return Bookmark(digest=digest.hexdigest(), length=length, last_line=last_line), Part(job.part.file, start)


def _compare_whole(job: Job, old: Bookmark | None, *, appends: bool) -> tuple[Bookmark, Part]:
    digest = sha256()
    with job.open() as stream:
        while block := stream.read(BLOCK_BYTES):
            digest.update(block)
    if old and old.digest == digest.hexdigest():
        return old, job.part
    if not appends:
        return Bookmark(digest=digest.hexdigest()), job.part
    good, bad = _Run(old.rows if old else 0), _Run(old.bad_rows if old else 0)
    # Untyped, since the first run creates the table whose columns give later runs their types.
    for piece in formats.pieces(replace(job, column_types=lambda _: {})):
        good.extend([to_json(row).encode(errors="surrogatepass") for row in piece.rows])
        bad.extend([poison.body for poison in piece.poison])
    new = Bookmark(digest=digest.hexdigest(), rows=good.count, bad_rows=bad.count, rows_digest=good.whole + bad.whole)
    if not (old and old.rows_digest.startswith(good.beginning)):
        return new, job.part
    return new, Part(job.part.file, known=(old.rows, old.bad_rows if old.rows_digest.endswith(bad.beginning) else 0))


class _Run:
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
