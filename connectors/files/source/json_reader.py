"""Reading files with a JSON object, or an envelope, on each line."""

import codecs
import json
import re
from collections.abc import Callable, Iterator

from ....records.poison import Poison, Unreadable, row_from_envelope, row_from_json
from ....records.rows import Row
from ...shared.json_columns import ColumnsDecoder
from .checkpoints import Place
from .faults import MAX_ROW_BYTES, bad_file, too_long, wrong_encoding
from .scan import PIECE_BYTES, Job, Piece, Recipe
from .text import Lines, as_saved, blocks, count_line_ends


def parser(recipe: Recipe) -> Callable[[bytes], Row]:
    return row_from_envelope if recipe.format == "envelopes" else row_from_json


def read_lines(job: Job) -> Iterator[Piece]:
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


Value = tuple[int, bytes]  # With the line that it starts on.

_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_COMMA = re.compile(r"[ \t\r\n]*,[ \t\r\n]*(?={)")
# Only finds where a value ends. The classifier reads it.
_skim = json.JSONDecoder(parse_float=len, parse_int=len, strict=False).raw_decode
_LONGEST_TOKEN = 16  # A fault or a number this close to the end of what has been read may only be cut off.


class _Cursor:
    def __init__(self, name: str, data: Iterator[bytes], start: Place) -> None:
        self._name = name
        self._texts = codecs.iterdecode(data, "utf-8")
        self._text, self._at = "", 0
        self.offset, self.line = start.offset, start.line

    def next_mark(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while True:
            if (end := _SPACE.match(self._text, self._at).end()) > self._at:  # type: ignore[union-attr]
                self.take(end - self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def skip_to_next_object(self) -> bool:
        """In one move, where only a comma and spaces stand before it."""
        comma = _COMMA.match(self._text, self._at)
        return bool(comma and self.take(comma.end() - self._at))

    def take(self, length: int) -> bytes:
        data = self._text[self._at : self._at + length].encode()
        self._at += length
        self.offset += len(data)
        self.line += count_line_ends(data)
        return data

    def take_value(self) -> bytes:
        while True:
            try:
                _, end = _skim(self._text, self._at)
            except RecursionError:
                raise self.fault("is nested too deeply") from None
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or len(self._text) - error.pos < _LONGEST_TOKEN
                if not may_go_on:
                    self.take(error.pos - self._at)
                    raise self.fault("is not valid JSON") from None
                if not self._read_more():
                    raise self.fault("is cut short, or is not valid JSON,") from None
            else:
                length = end - self._at
                if len(self._text) - end >= _LONGEST_TOKEN or not self._read_more():
                    return self.take(length)

    def fault(self, what: str) -> Exception:
        return bad_file(self._name, f"{what} at line {self.line}. Mend it or fetch it again, or check `format`.")

    def _read_more(self) -> bool:
        if len(self._text) - self._at > MAX_ROW_BYTES:
            raise too_long(self._name, self.line)
        more = next(self._texts, "")
        self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def read_values(job: Job) -> Iterator[Piece]:
    try:
        yield from _pieces(job)
    except UnicodeDecodeError:
        raise wrong_encoding(job.name, job.settings.encoding) from None


def _pieces(job: Job) -> Iterator[Piece]:
    encoding, start = job.settings.encoding, job.part.start
    decoder = ColumnsDecoder(in_a_list=False) if job.takes_columns else None
    with job.open() as stream:
        is_array = _Cursor(job.name, blocks(stream, job.name, encoding, 0), Place()).next_mark() == "["
    with job.open() as stream:
        cursor = _Cursor(job.name, blocks(stream, job.name, encoding, start.offset), start)
        found: list[Value] = []
        items, size = start.items, 0
        values = _items(cursor, is_first=not start.items) if is_array else _lone_values(cursor)
        for value in values:
            found.append(value)
            offset, line, items, size = cursor.offset, cursor.line, items + 1, size + len(value[1])
            if len(found) >= job.max_rows or size >= PIECE_BYTES:
                yield _piece(job, decoder, found, size, Place(offset, line, items))
                found, size = [], 0
        if found:
            yield _piece(job, decoder, found, size, Place(offset, line, items))


def _piece(job: Job, decoder: ColumnsDecoder | None, values: list[Value], size: int, after: Place) -> Piece:
    if decoder and (columns := decoder.decode([body for _, body in values])):
        return Piece(rows=columns, size=size, after=after)
    encoding = job.settings.encoding
    reading = bytes(Recipe(format="json", encoding=encoding))
    rows: list[Row] = []
    poison: list[Poison] = []
    for item, (line, body) in enumerate(values, after.items - len(values) + 1):
        try:
            rows.append(row_from_json(body))
        except Unreadable as fault:
            # A whole array may stand on one line.
            poison.append(job.poison(fault, line, as_saved(body, encoding), reading, item=item))
    if decoder:
        decoder.learn(rows)
    return Piece(rows=rows, poison=poison, size=size, after=after)


def _items(cursor: _Cursor, *, is_first: bool) -> Iterator[Value]:
    """Each item and its line, from the array's start or from the end of an item."""
    while (mark := cursor.next_mark()) == ("[" if is_first else ","):
        cursor.take(1)
        if (mark := cursor.next_mark()) == "]" and is_first:
            break
        is_first = False
        yield cursor.line, cursor.take_value()
        while cursor.skip_to_next_object():
            yield cursor.line, cursor.take_value()
    if mark != "]":
        raise cursor.fault("is not valid JSON" if mark else "is cut short: its array is still open")
    cursor.take(1)
    if cursor.next_mark():
        raise cursor.fault("goes on after the end of its array")


def _lone_values(cursor: _Cursor) -> Iterator[Value]:
    while cursor.next_mark():
        yield cursor.line, cursor.take_value()
