"""The `python` source: the rows and frames that a user's function yields."""

from base64 import b64decode
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from ...records.poison import row_from_json
from ...records.rows import Row
from ...records.sources import Chunk
from ..functions.calling import Host
from ..functions.items import chunks_in, row_or_poison
from ..shared.programs import ProgramSource, chunks_of, masker
from .settings import PythonSourceSettings

Answers = Iterable[tuple[str, Any, int]]


class PythonSource(ProgramSource[PythonSourceSettings]):
    def read(self, checkpoint: bytes, chunk_rows: int) -> Generator[Chunk, None, None]:
        mask = masker(self._settings.config, self._context.secrets)
        with (
            closing(Host("source", self._context.sync.directory, mask)) as host,
            self._interrupter.armed(host.interrupt),
        ):
            yield from self._chunks(host, chunk_rows)

    def reread(self, body: bytes, reading: bytes) -> Row:
        return row_from_json(body)

    def _chunks(self, host: Host, chunk_rows: int) -> Iterator[Chunk]:
        settings, context, read = self._settings, self._context, 0
        config = settings.config_with(context.parameters)
        answers = host.call(settings.function, config=config, parameters=context.parameters, since=context.since)
        for are_parts, some in groupby(answers, lambda answer: answer[0] == "part"):
            chunks_from = self._of_parts if are_parts else partial(self._of_rows, after=read)
            for chunk in chunks_from(some, chunk_rows):
                read += len(chunk.rows) + len(chunk.poison)
                yield replace(chunk, done=False)
        host.finish()
        yield Chunk(rows=[], size=0, checkpoint=None, done=True)

    def _of_parts(self, answers: Answers, chunk_rows: int) -> Iterator[Chunk]:
        for _, body, _ in answers:
            yield from chunks_in(b64decode(body), slice(None), chunk_rows, takes_columns=self._context.takes_columns)

    def _of_rows(self, answers: Answers, chunk_rows: int, *, after: int) -> Iterator[Chunk]:
        numbered, redact = enumerate(answers, after + 1), self._context.secrets.redact
        return chunks_of(((row_or_poison(tag, body, n, redact), size) for n, (tag, body, size) in numbered), chunk_rows)
