"""Reading files with a JSON object, or an envelope, on each line."""

from collections.abc import Callable, Iterator

from ....records.poison import Unreadable, row_from_envelope, row_from_json
from ....records.rows import Row
from ...shared.json_columns import ColumnsDecoder
from .reading import PIECE_BYTES, Job, Piece, Recipe
from .text import Lines, as_saved


def parser(recipe: Recipe) -> Callable[[bytes], Row]:
    return row_from_envelope if recipe.format == "envelopes" else row_from_json


def read(job: Job) -> Iterator[Piece]:
    recipe = Recipe(format=job.format, encoding=job.settings.encoding)
    parse, reading = parser(recipe), bytes(recipe)
    decoder = ColumnsDecoder(in_a_list=False) if job.takes_columns and job.format == "jsonl" else None
    with job.open() as stream:
        lines = Lines(stream, job.name, recipe.encoding, job.part.start, job.part.end)
        while ahead := lines.peek(job.max_rows, PIECE_BYTES):
            if decoder and (columns := decoder.decode(ahead)):
                lines.advance(len(ahead))
                yield Piece(rows=columns, size=sum(map(len, ahead)), after=lines.place)
                continue
            rows, poison = [], []
            for number, line in enumerate(ahead, lines.number):
                try:
                    if not line.isspace():
                        rows.append(parse(line))
                except Unreadable as fault:
                    poison.append(
                        job.poison(_with_advice(fault, line), number, as_saved(line, recipe.encoding), reading)
                    )
            if decoder:
                decoder.learn(rows)
            lines.advance(len(ahead))
            yield Piece(rows=rows, poison=poison, size=sum(map(len, ahead)), after=lines.place)


def _with_advice(fault: Unreadable, line: bytes) -> Unreadable:
    try:
        line.decode()
    except UnicodeDecodeError:
        return Unreadable(fault.reason, f"{fault.description} If the whole file is not, set `encoding`.")
    return fault
