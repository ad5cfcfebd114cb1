"""Finding a CSV file's separator and header from its first lines."""

import re
from dataclasses import dataclass
from itertools import islice

from ....records.errors import bad_file
from ....records.limits import MAX_ROW_BYTES
from ...shared.tabular.header import (
    SAMPLE_ROWS,
    Header,
    SampleRow,
    UnclearLayout,
    check_is_header,
    header_index,
    make_header,
)
from ..settings import parse_character, parse_delimiter
from .checkpoints import Position
from .csv_records import Dialect, finished, is_blank
from .scan import Scan
from .text import Lines

_SEPARATORS = {",": "a comma", ";": "a semicolon", "\t": "a tab", "|": "a pipe"}
_RARE_SEPARATORS = ":^~¦§\x01\x1f"
_DECLARATION = re.compile(rb'"?sep=([^\w"\r\n])"?[,;]*\s*', re.IGNORECASE)
_SAMPLE_LINES = 1000
_SAMPLE_BYTES = 2**18


@dataclass(frozen=True, slots=True)
class Layout:
    dialect: Dialect
    header: Header
    first_row: Position


@dataclass(frozen=True, slots=True)
class _Guess:
    delimiter: str
    head: SampleRow
    below: list[SampleRow]

    @property
    def fitting(self) -> float:
        return sum(self.head.fits(row) and not row.is_broken for row in self.below) / max(1, len(self.below))

    @property
    def is_likely(self) -> bool:
        return self.fitting >= 0.5 or not self.below


def find_layout(scan: Scan, lines: Lines) -> Layout | None:
    """Work out the dialect, the header and where the rows start. None for a file with no header, and so no rows."""
    delimiter = parse_delimiter(scan.settings.delimiter) if scan.settings.delimiter else None
    if declared := _DECLARATION.fullmatch(b"".join(lines.peek(1, 0))):
        delimiter = delimiter or declared[1].decode()
        lines.advance(1)
    while (left := (scan.settings.skip_rows or 0) + 1 - lines.number) > 0 and (top := lines.peek(left, _SAMPLE_BYTES)):
        lines.advance(len(top))
    while (top := lines.peek(1, 0)) and not top[0].strip(b" \t\r\n,;|"):
        lines.advance(1)
    sample = lines.peek(_SAMPLE_LINES, _SAMPLE_BYTES)
    if len(sample) < 10:
        sample = lines.peek(10, MAX_ROW_BYTES)
    if scan.settings.header:
        return _without_header(scan, scan.settings.header, sample, lines, delimiter)
    guess = _best_guess(scan, sample, lines.number, delimiter)
    if guess is None:
        return None
    if guess.head.is_broken:
        raise bad_file(scan.name, f"has a stray quote in its header, on line {guess.head.line}. Check `quote`.")
    header = make_header(scan.name, guess.head.cells, [row.cells for row in guess.below])
    if len(header.names) == 1 and not delimiter:
        _check_one_column(scan, guess)
    if scan.settings.skip_rows is None:
        check_is_header(scan.name, guess.head, guess.below)
    lines.advance(guess.head.next_line - lines.number)
    spaced = guess.head.is_prose and all(row.is_prose for row in guess.below[:1])
    return Layout(_dialect(scan, guess.delimiter, spaced), header, lines.position)


def _dialect(scan: Scan, delimiter: str, spaced: bool) -> Dialect:
    quote, escape = parse_character(scan.settings.quote), parse_character(scan.settings.escape)
    return Dialect(delimiter, spaced, quote, "" if escape == quote else escape)  # A doubled quote is always one.


def _without_header(
    scan: Scan, names: tuple[str, ...], sample: list[bytes], lines: Lines, delimiter: str | None
) -> Layout | None:
    """The layout of a file whose names are given. Its separator is the one that makes the most rows fit them."""
    head = SampleRow(line=0, next_line=0, cells=list(names))
    candidates = delimiter or (_SEPARATORS if len(names) > 1 else "\t" if scan.format == "tsv" else ",")
    guesses = [_Guess(each, head, _sample_rows(scan, sample, lines.number, each)) for each in candidates]
    best, *rivals = sorted(guesses, key=lambda guess: -guess.fitting)
    if not best.below:
        return None
    if not best.fitting:
        raise bad_file(scan.name, f"has no rows of {len(names)} cells at its top. Check `header` and `delimiter`.")
    if rivals and rivals[0].fitting == best.fitting:
        raise _either(scan, best, rivals[0])
    if best.below[0].cells == head.cells:
        raise bad_file(scan.name, "starts with the names in `header`. Remove `header`, or set `skip_rows`.")
    header = make_header(scan.name, names, [row.cells for row in best.below])
    return Layout(_dialect(scan, best.delimiter, all(row.is_prose for row in best.below)), header, lines.position)


def _either(scan: Scan, one: _Guess, other: _Guess) -> UnclearLayout:
    either = f"{_SEPARATORS[one.delimiter]} or {_SEPARATORS[other.delimiter]}"
    return UnclearLayout(scan.name, f"its separator may be {either}. Set `delimiter`.")


def _best_guess(scan: Scan, sample: list[bytes], first_line: int, delimiter: str | None) -> _Guess | None:
    guesses, doubts = [], []
    for candidate in delimiter or _SEPARATORS:
        if rows := _sample_rows(scan, sample, first_line, candidate):
            try:
                index = header_index(scan.name, rows) if scan.settings.skip_rows is None else 0
                guesses.append(_Guess(candidate, rows[index], rows[index + 1 :]))
            except UnclearLayout as doubt:
                doubts.append(doubt)
    tables = [guess for guess in guesses if len(guess.head.cells) > 1]
    if likely := [guess for guess in tables if guess.is_likely]:
        return _one_of(scan, likely)
    if doubts:
        raise doubts[0]
    if delimiter or not guesses:
        return guesses[0] if guesses else None
    if not tables:
        return next((guess for guess in guesses if guess.delimiter == "\t" and scan.format == "tsv"), guesses[0])
    best = _one_of(scan, tables)
    if all(len(row.cells) == 1 for row in best.below):
        raise UnclearLayout(
            scan.name, f"its header holds {_SEPARATORS[best.delimiter]}, and its rows do not. Set `delimiter`."
        )
    return best


def _one_of(scan: Scan, guesses: list[_Guess]) -> _Guess:
    def strength(guess: _Guess) -> tuple[bool, ...]:
        # One reading's header is a row or a title to the other. As a row it would have to fit.
        is_a_row = any(row.line == guess.head.line and other.head.fits(row) for other in guesses for row in other.below)
        return not guess.head.is_broken, not guess.head.is_prose, not is_a_row, guess.delimiter == "\t"

    strongest = max(map(strength, guesses))
    best, *rivals = sorted((g for g in guesses if strength(g) == strongest), key=lambda guess: -guess.fitting)
    if rivals and not (best.fitting == 1 > rivals[0].fitting):
        raise _either(scan, best, rivals[0])
    return best


def _check_one_column(scan: Scan, guess: _Guess) -> None:
    name, cells = guess.head.cells[0], [row.cells[0] for row in guess.below]
    if not cells:
        return
    for separator in [*_RARE_SEPARATORS, *_SEPARATORS]:
        count = name.rstrip(":").count(separator)
        if count and all(cell.count(separator) >= count for cell in cells):
            # A spreadsheet that opened the file with another separator saves each line as one quoted cell.
            advice = "Remove the quotes around its lines, or set" if separator in _SEPARATORS else "Set"
            raise UnclearLayout(
                scan.name, f"it may have one column, or several with {separator!r} between. {advice} `delimiter`."
            )
    words = len(name.split())
    if words > 2 and all(len(cell.split()) == words for cell in cells):
        raise UnclearLayout(scan.name, "it may have one column, or several with spaces between. Set `delimiter`.")


def _sample_rows(scan: Scan, sample: list[bytes], first_line: int, delimiter: str) -> list[SampleRow]:
    separator = delimiter.encode()
    # Only so can the quotes in `a, "b, c"` be seen as quotes.
    spaced = delimiter != " " and any(f"{delimiter} {scan.settings.quote}".encode() in line for line in sample[:10])
    rows = (
        SampleRow(
            line=first_line + start,
            next_line=first_line + end,
            cells=[(cell or "").strip() for cell in finished(cells or sample[start].decode().split(delimiter))],
            is_prose=delimiter != "\t" and 0 < sample[start].count(separator + b" ") == sample[start].count(separator),
            is_broken=cells is None,
        )
        for start, end, cells in _dialect(scan, delimiter, spaced).records(sample, more=False)
        if cells is None or not is_blank(cells)
    )
    return list(islice((row for row in rows if row.filled), SAMPLE_ROWS))
