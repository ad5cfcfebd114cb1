"""Reading JSON files: an object or envelope on each line, the items of one array, or objects one after another."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator

from ....records.errors import bad_file
from ....records.limits import MAX_ROW_BYTES
from ....records.poison import ROW_PARSERS, Unreadable
from ...shared.json_columns import ColumnsDecoder
from ...shared.tabular.rereading import ReadOptions
from .checkpoints import Position
from .scan import PIECE_BYTES, Piece, Scan
from .text import Lines, as_saved, blocks, count_line_ends, too_long

Value = tuple[int, bytes]  # With the line that it starts on.

_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_COMMA = re.compile(r"[ \t\r\n]*,[ \t\r\n]*(?={)")
# Only finds where a value ends; `_piece` parses it.
_skim = json.JSONDecoder(parse_float=len, parse_int=len, strict=False).raw_decode
_LONGEST_TOKEN = 16  # A fault or a number this close to the end of what has been read may only be cut off.


def read(scan: Scan) -> Iterator[Piece]:
    decoder = ColumnsDecoder(in_a_list=False) if scan.takes_columns and scan.format != "envelopes" else None
    return _read_values(scan, decoder) if scan.format == "json" else _read_lines(scan, decoder)


def _read_lines(scan: Scan, decoder: ColumnsDecoder | None) -> Iterator[Piece]:
    with scan.open() as stream:
        lines = Lines(stream, scan.name, scan.settings.encoding, scan.segment.start, scan.segment.end)
        while ahead := lines.peek(scan.max_rows, PIECE_BYTES):
            lines.advance(len(ahead))
            yield _piece(scan, decoder, ahead, range(lines.number - len(ahead), lines.number), lines.position)


def _read_values(scan: Scan, decoder: ColumnsDecoder | None) -> Iterator[Piece]:
    encoding, start = scan.settings.encoding, scan.segment.start
    with scan.open() as stream:
        is_array = _Scanner(scan.name, blocks(stream, scan.name, encoding, 0), Position()).next_character() == "["
    with scan.open() as stream:
        scanner = _Scanner(scan.name, blocks(stream, scan.name, encoding, start.offset), start)
        found, lines, items, size = [], [], start.items, 0
        for first_line, body in _items(scanner, is_first=not items) if is_array else _lone_values(scanner):
            found.append(body)
            lines.append(first_line)
            offset, line, items, size = scanner.offset, scanner.line, items + 1, size + len(body)
            if len(found) >= scan.max_rows or size >= PIECE_BYTES:
                yield _piece(scan, decoder, found, lines, Position(offset, line, items))
                found, lines, size = [], [], 0
        if found:
            yield _piece(scan, decoder, found, lines, Position(offset, line, items))


def _piece(
    scan: Scan, decoder: ColumnsDecoder | None, bodies: list[bytes], lines: Iterable[int], end: Position
) -> Piece:
    """Parse JSON bodies, which start on `lines`: all at once as columns if possible, else each as a row or poison."""
    size = sum(map(len, bodies))
    if decoder and (columns := decoder.decode(bodies)):
        return Piece(rows=columns, size=size, after=end)
    encoding, parse = scan.settings.encoding, ROW_PARSERS[scan.format]
    reading = bytes(ReadOptions(format=scan.format, encoding=encoding))
    rows, poison = [], []
    for index, (line, body) in enumerate(zip(lines, bodies, strict=True)):
        try:
            if not body.isspace():
                rows.append(parse(body))
        except Unreadable as fault:
            # A whole array may stand on one line, so its items are numbered too.
            item = {"item": end.items - len(bodies) + index + 1} if scan.format == "json" else {}
            poison.append(scan.poison(_with_advice(fault, body), line, as_saved(body, encoding), reading, **item))
    if decoder:
        decoder.learn(rows)
    return Piece(rows=rows, poison=poison, size=size, after=end)


def _with_advice(fault: Unreadable, body: bytes) -> Unreadable:
    try:
        body.decode()
    except UnicodeDecodeError:
        return Unreadable(fault.reason, f"{fault.description} If the whole file is not, set `encoding`.")
    return fault


class _Scanner:
    """Walks through JSON text a value at a time, so that a large array is never held whole."""

    def __init__(self, name: str, data: Iterator[bytes], start: Position) -> None:
        self._name = name
        self._texts = codecs.iterdecode(data, "utf-8")
        self._text, self._at = "", 0
        self.offset, self.line = start.offset, start.line

    def next_character(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while True:
            if (end := _SPACE.match(self._text, self._at).end()) > self._at:  # type: ignore[union-attr]
                self.take(end - self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def skip_to_next_object(self) -> bool:
        """Move to the next object if only a comma and spaces stand before it. This is the usual case, made quick."""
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


def _items(scanner: _Scanner, *, is_first: bool) -> Iterator[Value]:
    """Yield each item and its line, from the array's start or from the end of an item."""
    while (found := scanner.next_character()) == ("[" if is_first else ","):
        scanner.take(1)
        if (found := scanner.next_character()) == "]" and is_first:
            break
        is_first = False
        yield scanner.line, scanner.take_value()
        while scanner.skip_to_next_object():
            yield scanner.line, scanner.take_value()
    if found != "]":
        raise scanner.fault("is not valid JSON" if found else "is cut short: its array is still open")
    scanner.take(1)
    if scanner.next_character():
        raise scanner.fault("goes on after the end of its array")


def _lone_values(scanner: _Scanner) -> Iterator[Value]:
    while scanner.next_character():
        yield scanner.line, scanner.take_value()
