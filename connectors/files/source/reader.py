"""The `file` source: plans slices over the files that `path` names, and reads each slice as chunks."""

from collections import deque
from collections.abc import Generator
from functools import cached_property, lru_cache, partial

import msgspec

from ....records.errors import Unproven
from ....records.rows import Row
from ....records.sources import Chunk
from ...context import Context
from ...shared.tabular.rereading import reread
from ..filesystems import locate
from ..settings import FileSourceSettings, is_gzipped
from . import csv_reader, formats, planning
from .changes import find_changes
from .checkpoints import Checkpoint, File, Position, Segment, Unlisted, digest_of
from .listing import FileSet
from .scan import Scan
from .text import is_utf8

_ROWS_A_COMPARISON = 5000


class FileSource:
    def __init__(self, settings: FileSourceSettings, context: Context) -> None:
        self._settings = settings
        self._context = context
        self._column_types = lru_cache(maxsize=16)(context.column_types)

    @cached_property
    def _files(self) -> FileSet:
        return FileSet(locate(self._settings, self._context, "source"), self._context.sync.directory)

    def plan(self, lanes: int) -> list[bytes]:
        files = self._files.listing()
        incremental = self._context.sync.incremental
        saved = self._context.bookmarks() if incremental and not incremental.field else None
        if not (files or saved):
            raise self._files.nothing_found()
        for file in files:
            formats.format_of(file.name, self._settings.format)
        if saved is None:
            segments, bookmarks = [Segment(file) for file in files], dict[str, str]()
        else:
            scan_for, appends = partial(self._scan, max_rows=_ROWS_A_COMPARISON), not self._context.sync.mode.upserts
            segments, bookmarks = find_changes(self._files, files, saved, scan_for, appends=appends)
        if self._context.keeps_order or not segments:
            slices = [planning.one_slice(segments, files)]
        else:
            slices = list(planning.slices(segments, lanes, self._split_points))
        return list(map(bytes, [*slices, *planning.bookmark_slices(bookmarks)]))

    def read(self, checkpoint: bytes, chunk_rows: int) -> Generator[Chunk, None, None]:
        start = msgspec.msgpack.decode(checkpoint, type=Checkpoint)
        segments, unlisted = start.segments, start.unlisted
        later = self._find_again(unlisted) if unlisted else deque()
        if not segments:
            yield Chunk(rows=[], size=0, checkpoint=bytes(Checkpoint([])), done=True, bookmarks=start.bookmarks)
        while segments:
            segment, *segments = segments
            scan = self._scan(segment, chunk_rows)
            known = segment.known
            for piece in formats.read(scan):
                if self._files.is_local:  # Checked before its rows go where they cannot be taken back.
                    self._files.check_unchanged(segment.file)
                rows, poison = piece.rows[known[0] :] if known[0] else piece.rows, piece.poison[known[1] :]
                known = max(0, known[0] - len(piece.rows)), max(0, known[1] - len(piece.poison))
                left = Segment(segment.file, piece.after, segment.end, known)
                yield Chunk(
                    rows=rows,
                    poison=poison,
                    size=piece.size,
                    types=piece.types,
                    file=scan.name,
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
            format=formats.format_of(segment.file.name, self._settings.format),
            settings=self._settings,
            max_rows=max_rows,
            open=partial(self._files.open, segment.file),
            column_types=self._column_types,
            takes_columns=self._context.takes_columns,
        )

    def _split_points(self, file: File, count: int) -> list[Position]:
        return planning.split_points(self._scan(Segment(file), 1), count, is_local=self._files.is_local)

    def _is_slow_to_resume(self, scan: Scan) -> bool:
        return is_gzipped(scan.name) or scan.format == "xlsx" or not is_utf8(self._settings.encoding)

    def _find_again(self, unlisted: Unlisted) -> deque[File]:
        files = deque(filter(unlisted.covers, self._files.listing()))
        if digest_of(files) != unlisted.digest:
            raise Unproven(
                "source_changed",
                f"One of the files after {unlisted.after}, up to {unlisted.last}, changed or vanished during the run. "
                "Wait until nothing writes to them, then resume the run to read them anew.",
            )
        return files
