"""The `frame` source: ranges of the rows that wait in the store. A checkpoint is the range that is left."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import pairwise

from ...records.errors import PermanentError
from ...records.frames import Part
from ...records.poison import Poison, Unreadable, row_from_json
from ...records.rows import Row, parse_input
from ...records.sources import Chunk
from ..context import Context
from ..functions.items import chunks_in, row_or_poison
from ..shared.programs import chunks_of
from .settings import FrameSettings

_FEWEST_ROWS_A_SLICE = 20_000


class FrameSource:
    def __init__(self, settings: FrameSettings, context: Context) -> None:
        assert context.frame
        self._frame = context.frame
        self._context = context

    def plan(self, lanes: int) -> list[bytes]:
        if (length := self._frame.length()) is None:
            raise _gone()
        count = 1 if self._context.keeps_order else max(1, min(lanes, length // _FEWEST_ROWS_A_SLICE))
        return [b"%d %d" % cuts for cuts in pairwise(length * nth // count for nth in range(count + 1))]

    def read(self, checkpoint: bytes, chunk_rows: int) -> Generator[Chunk, None, None]:
        at, end = map(int, checkpoint.split())
        length = self._frame.length()
        while True:
            part = self._frame.part_at(at)
            if part is None or (at < end and part.start + part.rows <= at):
                raise _gone()
            for chunk in self._chunks(part, slice(at - part.start, end - part.start), chunk_rows):
                at += len(chunk.rows) + len(chunk.poison)
                yield replace(chunk, checkpoint=b"%d %d" % (at, end), done=at == end, expected_rows=length)
            if at == end:
                return

    def reread(self, body: bytes, reading: bytes) -> Row:
        return row_from_json(body)

    def close(self) -> None:
        """Does nothing, since it holds nothing open."""

    def _chunks(self, part: Part, rows: slice, chunk_rows: int) -> Iterator[Chunk]:
        if part.is_arrow:
            return chunks_in(part.body, rows, chunk_rows, takes_columns=self._context.takes_columns)
        lines = enumerate(part.body.splitlines()[rows], part.start + rows.start + 1)
        return chunks_of(((self._item(line, number), len(line)) for number, line in lines), chunk_rows)

    def _item(self, line: bytes, number: int) -> Row | Poison:
        tag, _, text = line.partition(b" ")
        try:
            return row_or_poison(tag.decode(), parse_input(text), number, self._context.secrets.redact)
        except RecursionError:
            return Unreadable("malformed", "It is nested too deeply.").at({"item": number}, text)


def _gone() -> PermanentError:
    return PermanentError("source_refused", "The run's rows are no longer in the store. Call `rowcall.sync` again.")
