"""The `file` source: plans slices over the files that `path` names, and reads each slice as chunks."""

from collections import deque
from collections.abc import Generator, Sequence
from functools import cached_property, lru_cache, partial

import msgspec

from ....records.batches import as_dicts, with_fields
from ....records.columns import Columns
from ....records.errors import Unproven
from ....records.poison import Unreadable
from ....records.rows import Row
from ....records.sources import Chunk
from ....records.wording import counted
from ...context import Context
from ...shared.tabular.rereading import WHOLE_FILE, ReadOptions, reread
from ..filesystems import locate
from ..settings import FileSourceSettings, Format
from . import compression, csv_reader, formats, planning
from .changes import Changes, find_changes
from .checkpoints import Checkpoint, File, Position, Segment, Unlisted, digest_of
from .listing import FileSet
from .scan import WORKBOOKS, Scan
from .text import is_utf8

_ROWS_A_COMPARISON = 5000


class FileSource:
    def __init__(self, settings: FileSourceSettings, context: Context) -> None:
        self._settings = settings
        self._context = context
        self._column_types = lru_cache(maxsize=16)(context.column_types)
        self._spellings = lru_cache(maxsize=16)(context.spellings)

    @cached_property
    def _files(self) -> FileSet:
        return FileSet(locate(self._settings, self._context, "source"), self._context.sync.directory)

    def plan(self, lanes: int) -> list[bytes]:
        files = self._files.listing()
        incremental = self._context.sync.incremental
        saved = self._context.bookmarks() if incremental and not incremental.field else None
        if not (files or saved):
            if not (incremental and self._files.may_be_empty()):
                raise self._files.nothing_found()
            return [bytes(Checkpoint([], found_nothing=True))]
        if saved is None:
            for file in files:
                self._format_of(file)
            changes = Changes([Segment(file) for file in files])
        else:
            sync, scan_for = self._context.sync, partial(self._scan, max_rows=_ROWS_A_COMPARISON)
            may_repeat = sync.mode.upserts or sync.changes_only or self._settings.allow_rewrites
            appends, files = not sync.mode.upserts, list(map(self._files.pinned, files))
            changes = find_changes(self._files, files, saved, scan_for, appends=appends, may_repeat_rows=may_repeat)
        segments = changes.segments
        if self._context.keeps_order or not segments:
            slices = [planning.one_slice(segments, files)]
        else:
            slices = list(planning.slices(segments, lanes, self._split_points))
        return list(map(bytes, [*slices, *planning.bookmark_slices(changes.bookmarks, changes.unread)]))

    def read(self, checkpoint: bytes, chunk_rows: int) -> Generator[Chunk, None, None]:
        start = msgspec.msgpack.decode(checkpoint, type=Checkpoint)
        segments, unlisted = start.segments, start.unlisted
        later = self._find_again(unlisted) if unlisted else deque()
        if not segments:
            yield _chunk_of_plan(start)
        while segments:
            segment, *segments = segments
            scan = self._scan(segment, chunk_rows)
            known = segment.known
            for piece in formats.read(scan):
                if self._files.is_local:  # Checked before its rows go where they cannot be taken back.
                    self._files.check_unchanged(segment.file)
                rows, poison = piece.rows[known[0] :] if known[0] else piece.rows, piece.poison[known[1] :]
                known = max(0, known[0] - len(piece.rows)), max(0, known[1] - len(piece.poison))
                left = Segment(self._files.pinned(segment.file), piece.after, segment.end, known)
                yield Chunk(
                    rows=_with_folder_columns(rows, scan),
                    poison=poison,
                    size=piece.size,
                    types=piece.types,
                    file=scan.name,
                    null_words=piece.null_words,
                    notices={} if self._context.sync.unnest else piece.notices,
                    checkpoint=bytes(Checkpoint([left, *segments], unlisted)),
                    done=False,
                    slow_to_resume=bool(unlisted) or self._is_slow_to_resume(scan),
                )
            if unlisted and not segments:
                segments, unlisted = [Segment(later[0])], unlisted.without(later.popleft())
            rest = bytes(Checkpoint(segments, unlisted))
            yield Chunk(rows=[], size=0, checkpoint=rest, done=not segments, slow_to_resume=bool(unlisted))

    def reread(self, body: bytes, reading: bytes) -> Row:
        return reread(body, reading, csv_reader.cells_in)

    def close(self) -> None:
        """Does nothing, since `read` closes what it opens."""

    def _scan(self, segment: Segment, max_rows: int) -> Scan:
        return Scan(
            segment=segment,
            format=self._format_of(segment.file),
            settings=self._settings,
            max_rows=max_rows,
            open=partial(self._files.open, segment.file),
            column_types=self._column_types,
            takes_columns=self._context.takes_columns,
            spellings=self._spellings,
            folder_columns=self._files.folder_columns(segment.file),
        )

    def _format_of(self, file: File) -> Format:
        return formats.format_of(file.name, self._settings.format, partial(self._files.name_inside, file))

    def _split_points(self, file: File, count: int) -> list[Position]:
        return planning.split_points(self._scan(Segment(file), 1), count, is_local=self._files.is_local)

    def _is_slow_to_resume(self, scan: Scan) -> bool:
        is_packed = bool(compression.suffix_of(scan.name)) or scan.format in WORKBOOKS
        return is_packed or self._files.is_downloaded or not is_utf8(self._settings.encoding)

    def _find_again(self, unlisted: Unlisted) -> deque[File]:
        files = deque(filter(unlisted.covers, self._files.listing()))
        if digest_of(files) != unlisted.digest:
            raise Unproven(
                "source_changed",
                f"One of the files after {unlisted.after}, up to {unlisted.last}, changed or vanished during the run. "
                "Wait until nothing writes to them, then resume the run to read them anew.",
            )
        return files


def _chunk_of_plan(start: Checkpoint) -> Chunk:
    """The one chunk of a slice that reads nothing, and reports what planning found."""
    reading, notices = bytes(ReadOptions(format=WHOLE_FILE)), {}
    if start.found_nothing:
        notices["files"] = "No file matches `path` yet."
    if start.unread:
        notices["files"] = f"Left out {counted(len(start.unread), 'file')}, which each run will try again. " + next(
            iter(start.unread.values())
        )
    return Chunk(
        rows=[],
        poison=[Unreadable("malformed", why).at({"file": name}, b"", reading) for name, why in start.unread.items()],
        size=0,
        checkpoint=bytes(Checkpoint([])),
        done=True,
        bookmarks=start.bookmarks,
        notices=notices,
    )


def _with_folder_columns(rows: Sequence[Row], scan: Scan) -> Sequence[Row]:
    """Add the columns of the file's folders. Where a row has such a field itself, its own value stands."""
    columns = scan.folder_columns
    if not (columns and rows):
        return rows
    if isinstance(rows, Columns) and columns.keys().isdisjoint(rows.fields):
        return with_fields(rows, {name: [value] * len(rows) for name, value in columns.items()}, copied={}, without=())
    return [row | {name: value for name, value in columns.items() if name not in row} for row in as_dicts(rows)]
