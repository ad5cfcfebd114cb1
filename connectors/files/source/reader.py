"""The source's face to the engine."""

from collections import deque
from collections.abc import Generator
from functools import cached_property, lru_cache, partial, reduce
from operator import xor

import msgspec

from ....records.errors import Unproven
from ....records.rows import Row
from ....records.sources import Chunk
from ...context import Context
from ..filesystems import locate
from ..settings import FileSourceSettings
from . import formats, planning
from .changes import Changes, find_changes
from .checkpoints import Checkpoint, File, Part, Place, Unlisted
from .listing import Shelf, is_gzip
from .scan import Job
from .text import is_utf8

_ROWS_A_COMPARISON = 5000


class FileSource:
    def __init__(self, settings: FileSourceSettings, context: Context) -> None:
        self._settings = settings
        self._context = context
        self._column_types = lru_cache(maxsize=16)(context.column_types)

    @cached_property
    def _shelf(self) -> Shelf:
        return Shelf(locate(self._settings, self._context, "source"), self._context.sync.directory)

    def plan(self, lanes: int) -> list[bytes]:
        files = self._shelf.files()
        incremental = self._context.sync.incremental
        saved = self._context.bookmarks() if incremental and not incremental.field else None
        if not (files or saved):
            raise self._shelf.nothing_found()
        for file in files:
            formats.format_of(file.name, self._settings.format)
        if saved is None:
            changes = Changes([Part(file) for file in files])
        else:
            job_for = partial(self._job, max_rows=_ROWS_A_COMPARISON)
            changes = find_changes(self._shelf, files, saved, job_for, appends=not self._context.sync.mode.upserts)
        if self._context.keeps_order or not changes.parts:
            slices = [planning.one_slice(changes.parts, files)]
        else:
            slices = list(planning.slices(changes.parts, lanes, self._places_to_cut))
        return list(map(bytes, [*slices, *planning.bookmark_slices(changes.bookmarks)]))

    def read(self, checkpoint: bytes, chunk_rows: int) -> Generator[Chunk, None, None]:
        start = msgspec.msgpack.decode(checkpoint, type=Checkpoint)
        parts, unlisted = start.parts, start.unlisted
        later = self._find_again(unlisted) if unlisted else deque()
        if not parts:
            yield Chunk(rows=[], size=0, checkpoint=bytes(Checkpoint([])), done=True, bookmarks=start.bookmarks)
        while parts:
            part, *parts = parts
            job = self._job(part, chunk_rows)
            known = part.known
            for piece in formats.pieces(job):
                if self._shelf.is_local:
                    self._shelf.check_unchanged(part.file)  # Before its rows can go where they cannot be taken back.
                rows, poison = piece.rows[known[0] :] if known[0] else piece.rows, piece.poison[known[1] :]
                known = max(0, known[0] - len(piece.rows)), max(0, known[1] - len(piece.poison))
                yield Chunk(
                    rows=rows,
                    poison=poison,
                    size=piece.size,
                    types=piece.types,
                    checkpoint=bytes(Checkpoint([Part(part.file, piece.after, part.end, known), *parts], unlisted)),
                    done=False,
                    slow_to_resume=bool(unlisted) or self._is_slow_to_resume(job),
                )
            if unlisted and not parts:
                parts, unlisted = [Part(later[0])], unlisted.without(later.popleft())
            rest = bytes(Checkpoint(parts, unlisted))
            yield Chunk(rows=[], size=0, checkpoint=rest, done=not parts, slow_to_resume=bool(unlisted))

    def reread(self, body: bytes, reading: bytes) -> Row:
        return formats.reread(body, reading)

    def close(self) -> None:
        """`read` owns what it opens."""

    def _job(self, part: Part, max_rows: int) -> Job:
        return Job(
            part=part,
            format=formats.format_of(part.file.name, self._settings.format),
            settings=self._settings,
            max_rows=max_rows,
            open=partial(self._shelf.open, part.file),
            column_types=self._column_types,
            takes_columns=self._context.takes_columns,
        )

    def _places_to_cut(self, file: File, parts: int) -> list[Place]:
        return planning.places_to_cut(self._job(Part(file), 1), parts, is_local=self._shelf.is_local)

    def _is_slow_to_resume(self, job: Job) -> bool:
        return is_gzip(job.name) or job.format == "xlsx" or not is_utf8(self._settings.encoding)

    def _find_again(self, unlisted: Unlisted) -> deque[File]:
        files = deque(filter(unlisted.covers, self._shelf.files()))
        if reduce(xor, (file.digest for file in files), 0) != unlisted.digest:
            raise Unproven(
                "source_changed",
                f"One of the files after {unlisted.after}, up to {unlisted.last}, changed or vanished during the run. "
                "Wait until nothing writes to them, then resume the run to read them anew.",
            )
        return files
