"""Reading JSON files: an object or envelope on each line, the items of one array, or objects one after another."""

import codecs
import json
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ....records.errors import bad_file
from ....records.limits import MAX_ROW_BYTES
from ....records.poison import ROW_PARSERS, Unreadable
from ...shared.json_columns import ColumnsDecoder
from ..settings import parse_records
from .checkpoints import Position
from .json_typing import JsonTyping
from .scan import PIECE_BYTES, Piece, Scan
from .text import Lines, as_saved, blocks, count_line_ends, too_long

Value = tuple[int, bytes]  # With the line that it starts on.

_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_COMMA = re.compile(r"[ \t\r\n]*,[ \t\r\n]*(?={)")
# Only finds where a value ends; `_piece` parses it.
_skim = json.JSONDecoder(parse_float=len, parse_int=len, strict=False).raw_decode
_NAMES_SHOWN = 10
_LONGEST_TOKEN = 16  # A fault or a number this close to the end of what has been read may only be cut off.


def read(scan: Scan) -> Iterator[Piece]:
    if scan.settings.records and scan.format != "json":
        raise bad_file(scan.name, "is read by lines, so it takes no `records`. Use `unnest`, or `format: json`.")
    return JsonTyping(scan, _read_as_written).pieces()


def _read_as_written(scan: Scan) -> Generator[Piece, None, None]:
    decoder = ColumnsDecoder(in_a_list=False) if scan.takes_columns and scan.format != "envelopes" else None
    return _read_values(scan, decoder) if scan.format == "json" else _read_lines(scan, decoder)


def _read_lines(scan: Scan, decoder: ColumnsDecoder | None) -> Generator[Piece, None, None]:
    with scan.open() as stream:
        lines = Lines(stream, scan.name, scan.settings.encoding, scan.segment.start, scan.segment.end)
        while ahead := lines.peek(scan.max_rows, PIECE_BYTES):
            lines.advance(len(ahead))
            yield _piece(scan, decoder, ahead, range(lines.number - len(ahead), lines.number), lines.position)


def _read_values(scan: Scan, decoder: ColumnsDecoder | None) -> Generator[Piece, None, None]:
    encoding, start = scan.settings.encoding, scan.segment.start
    path = parse_records(scan.settings.records) if scan.settings.records else []
    with scan.open() as stream:
        is_array = _Scanner(scan.name, blocks(stream, scan.name, encoding, 0), Position()).next_character() == "["
    with scan.open() as stream:
        scanner = _Scanner(scan.name, blocks(stream, scan.name, encoding, start.offset), start)
        found, lines, items, size = [], [], start.items, 0
        if path and not items:
            _enter(scanner, path)
        values = _items(scanner, len(path), is_first=not items) if is_array or path else _lone_values(scanner)
        for first_line, body in values:
            found.append(body)
            lines.append(first_line)
            offset, line, items, size = scanner.offset, scanner.line, items + 1, size + len(body)
            is_alone = items == 1 and not (is_array or path or scanner.next_character())
            if is_alone or len(found) >= scan.max_rows or size >= PIECE_BYTES:
                piece = _piece(scan, decoder, found, lines, Position(offset, line, items))
                yield _with_hint(scan, piece) if is_alone and piece.rows else piece
                found, lines, size = [], [], 0
        if found:
            yield _piece(scan, decoder, found, lines, Position(offset, line, items))


def _with_hint(scan: Scan, piece: Piece) -> Piece:
    """Add a notice to a file's only row, if that may be a wrapper around its rows."""
    if not (lists := list(_lists_in(piece.rows[0]))):
        return piece
    notice = (
        f"The file {scan.name} is one JSON object, so it is one row. To make rows of the list in it, set `records` "
        f"to {' or '.join(f'`{path}`' for path in lists[:_NAMES_SHOWN])}."
    )
    return replace(piece, notices={"records": notice})


def _lists_in(document: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """The paths of the lists of objects."""
    for name, value in document.items():
        if isinstance(value, dict):
            yield from _lists_in(value, f"{prefix}{_in_a_path(name)}.")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield prefix + _in_a_path(name)


def _in_a_path(name: str) -> str:
    return name if name.isidentifier() and name.isascii() else json.dumps(name[:100])


def _piece(
    scan: Scan, decoder: ColumnsDecoder | None, bodies: list[bytes], lines: Iterable[int], end: Position
) -> Piece:
    """Parse JSON bodies, which start on `lines`: all at once as columns if possible, else each as a row or poison."""
    size = sum(map(len, bodies))
    if decoder and (columns := decoder.decode(bodies)):
        return Piece(rows=columns, size=size, after=end)
    encoding, parse = scan.settings.encoding, ROW_PARSERS[scan.format]
    rows, poison = [], []
    for index, (line, body) in enumerate(zip(lines, bodies, strict=True)):
        try:
            if not body.isspace():
                rows.append(parse(body))
        except Unreadable as fault:
            # A whole array may stand on one line, so its items are numbered too.
            item = {"item": end.items - len(bodies) + index + 1} if scan.format == "json" else {}
            poison.append(scan.poison(_with_advice(fault, body), line, as_saved(body, encoding), b"", **item))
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
        self.name = name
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
        return bad_file(self.name, f"{what} at line {self.line}. Mend it or fetch it again, or check `format`.")

    def _read_more(self) -> bool:
        if len(self._text) - self._at > MAX_ROW_BYTES:
            raise too_long(self.name, self.line, "Set `records` if the rows are in a list inside it")
        more = next(self._texts, "")
        self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def _enter(scanner: _Scanner, path: Sequence[str]) -> None:
    """Move from the start of a document to the start of the list at `path`."""
    for wanted in path:
        if scanner.next_character() != "{":
            raise bad_file(scanner.name, f"has no object in which to find `{wanted}`. Correct or remove `records`.")
        others = []
        for name in _members(scanner, is_first=True):
            if name == wanted:
                break
            others.append(f"`{_in_a_path(name)}`")
            del others[_NAMES_SHOWN:]
            scanner.take_value()
        else:
            found = ", ".join(others) or "nothing"
            raise bad_file(scanner.name, f"has no `{wanted}`, but in its place {found}. Correct `records`.")
    if scanner.next_character() not in ("[", ""):
        raise bad_file(scanner.name, f"has something other than a list at `{'.'.join(path)}`. Correct `records`.")


def _members(scanner: _Scanner, *, is_first: bool) -> Iterator[str]:
    """Yield each name of an object, from its start or from the end of a value. The caller must take each value."""
    while (found := scanner.next_character()) == ("{" if is_first else ","):
        scanner.take(1)
        if (found := scanner.next_character()) != '"':
            found = found if is_first or not found else ","
            break
        name, is_first = json.loads(scanner.take_value(), strict=False), False
        if scanner.next_character() != ":":
            raise scanner.fault("is cut short, or is not valid JSON,")
        scanner.take(1)
        scanner.next_character()
        yield name
    if found != "}":
        raise scanner.fault("is not valid JSON" if found else "is cut short: an object is still open")
    scanner.take(1)


def _items(scanner: _Scanner, depth: int, *, is_first: bool) -> Iterator[Value]:
    """Yield each item and its line, from the array's start or from the end of an item. It is inside `depth` objects."""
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
    for _ in range(depth):
        for _name in _members(scanner, is_first=False):
            scanner.take_value()
    if scanner.next_character():
        raise scanner.fault("goes on after the end of its array")


def _lone_values(scanner: _Scanner) -> Iterator[Value]:
    while scanner.next_character():
        yield scanner.line, scanner.take_value()
