"""A table's header: finding it below any title rows, and matching a row's cells to its names."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from ....records.errors import PermanentError, bad_file
from ....records.poison import Unreadable, repeated_column, row_from_cells

SheetRow = tuple[int, list[Any]]  # A spreadsheet's row that is not blank, after its number.

MAX_COLUMNS = 1500
SAMPLE_ROWS = 200
_MAX_TITLE_ROWS = 50
_MAX_LONE_TITLES = 4  # Where no rows below bear the header out.
_VALUE = re.compile(r"[-+$€£]?\d[\d\s.,:/%TZ+-]*")
_YEAR = re.compile(r"(19|20)\d\d")


class UnclearLayout(PermanentError):
    """The separator or the header row could be either of two."""

    def __init__(self, name: str, doubt: str) -> None:
        super().__init__("bad_file", f"The file {name} can be read in more than one way: {doubt}")


class Header(msgspec.Struct, frozen=True):
    names: tuple[str, ...]
    indexes: tuple[int, ...] = msgspec.field(name="places")  # Of the named cells. The other cells must be empty.
    width: int  # How many cells a row usually has.
    max_width: int

    @property
    def is_plain(self) -> bool:
        return len(self.names) == self.width

    def named_cells(self, cells: Sequence[Any]) -> list[Any]:
        """The row's cells that stand under a name. Raises Unreadable for a row of another shape."""
        needed = self.indexes[-1] + 1
        # Where rows end in a separator, one that ends in it a cell early is short.
        fits = needed <= len(cells) <= self.max_width and (len(cells) >= self.width or cells[-1] not in (None, ""))
        if fits:
            named = [cells[index] for index in self.indexes]
            if _filled(named) == _filled(cells):
                return named
        elif self.is_plain:
            return list(row_from_cells(self.names, cells).values())
        raise Unreadable("length_mismatch", f"Its values do not stand under the {len(self.names)} named columns.")


def _filled(cells: Sequence[Any]) -> int:
    return len(cells) - cells.count(None) - cells.count("")


def make_header(file: str, cells: Sequence[str], below: Sequence[Sequence[str]]) -> Header:
    """Build a header from its cells. The rows `below` show whether a blank cell heads a column, and how rows end."""
    last_named = max(index for index, cell in enumerate(cells) if cell)
    names = {}
    for index, cell in enumerate(cells):
        values = sum(index < len(row) and bool(row[index]) for row in below)
        # After the last name, a rare value is likelier to be a row's fault than a column.
        if cell or values > (0 if index < last_named else len(below) / 2):
            names[index] = cell or f"column_{index + 1}"
    listed = _numbered(list(names.values()))
    check_names(file, listed)
    needed, width = max(names) + 1, len(cells)
    if sum(len(row) == width + 1 and not row[-1] for row in below) > max(1, len(below) / 2):
        width += 1
    elif sum(len(row) == width for row in below) <= len(below) / 2:
        return Header(listed, tuple(names), needed, width)
    return Header(listed, tuple(names), width, width)


def _numbered(names: list[str]) -> tuple[str, ...]:
    """Tell repeated names apart: the second `note` is `note_2`, unless another column has that name."""
    taken, counts, numbered = set(names), Counter[str](), []
    for name in names:
        counts[name] += 1
        while counts[name] > 1 and f"{name}_{counts[name]}" in taken:
            counts[name] += 1
        numbered.append(name if counts[name] == 1 else f"{name}_{counts[name]}")
    return tuple(numbered)


def spelt_as(headings: Collection[str], wanted: Collection[str]) -> dict[str, str]:
    """The `wanted` name for each heading that differs from it only in case, spaces or underscores.

    A name that two headings would fit gets neither, and so does a heading that two names would fit.
    """
    alike = defaultdict[str, tuple[list[str], list[str]]](lambda: ([], []))
    for side, names in enumerate((set(headings) - set(wanted), set(wanted) - set(headings))):
        for name in names:
            alike[re.sub(r"[\s_]+", "", name.casefold())][side].append(name)
    return {found[0]: names[0] for found, names in alike.values() if len(found) == len(names) == 1}


def check_names(file: str, names: Sequence[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise PermanentError(
            "limit_exceeded", f"The file {file} has over {MAX_COLUMNS:,} columns, which is the limit. Remove some."
        )
    if (repeat := repeated_column(names)) is not None:
        raise bad_file(file, f"has the name {names[repeat]!r} twice in its header. Rename one of the two columns.")


@dataclass(frozen=True, slots=True, kw_only=True)
class SampleRow:
    """A row from the top of a file that is not blank."""

    line: int
    next_line: int
    cells: list[str]  # With no outer spaces.
    is_prose: bool = False  # A space follows each of its separators.
    is_broken: bool = False  # It has a stray quote.

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def span(self) -> int:
        return next((len(self.cells) - back for back, cell in enumerate(reversed(self.cells)) if cell), 0)

    @property
    def could_be_names(self) -> bool:
        """Whether no cell looks like a value or a label. A year may head any column but the first, as in reports."""
        is_label = next(filter(None, self.cells), "").endswith(":") and not self.cells[self.span - 1].endswith(":")
        return not is_label and not any(
            _VALUE.fullmatch(cell) and not (index and _YEAR.fullmatch(cell)) for index, cell in enumerate(self.cells)
        )

    def fits(self, row: "SampleRow") -> bool:
        """Whether `row` has this one's shape, give or take a trailing separator."""
        return row.span <= len(self.cells) and self.span <= len(row.cells) <= len(self.cells) + 1


def sheet_header(file: str, top: Sequence[SheetRow], *, search: bool) -> tuple[Header, int]:
    """The header of a spreadsheet, and its index among the `top` rows. Without `search` it is the first of them."""
    width = max(len(cells) for _, cells in top)
    sample = [SampleRow(line=at, next_line=at + 1, cells=list(map(cell_text, padded(row, width)))) for at, row in top]
    index = header_index(file, sample) if search else 0
    head, *below = sample[index:]
    if search:
        check_is_header(file, head, below)
    return make_header(file, head.cells, [row.cells for row in below]), index


def padded(cells: list[Any], width: int) -> list[Any]:
    return cells + [None] * (width - len(cells))


def cell_text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


def header_index(file: str, rows: Sequence[SampleRow]) -> int:
    """Find the header among a file's first rows. Raises UnclearLayout unless those above it are surely titles."""
    if len(rows[0].cells) == 2 and not rows[0].cells[0] and not any(row.span > 2 for row in rows):
        return 0  # An unnamed index beside one column.
    chosen = next((index for index, row in enumerate(rows) if row.filled > 1), 0)
    if chosen and _is_one_column(rows, chosen):
        return 0
    first_wide = chosen
    fuller = _after_notes(rows, first_wide)
    try:
        for index in range(chosen + 1, min(len(rows), chosen + _MAX_TITLE_ROWS)):
            if _heads_a_table(rows, index) and _displaces(file, rows, index, chosen):
                chosen = index
    except UnclearLayout:
        if chosen >= fuller:
            raise
    if chosen < fuller:
        raise _unclear(file, rows[chosen], rows[fuller])
    if chosen and chosen == first_wide and not _follows_a_title(rows, chosen):
        raise _unclear(file, rows[0], rows[chosen])
    return chosen


def _after_notes(rows: Sequence[SampleRow], first: int) -> int:
    """The index of a row that may be the header, with notes from `first` down to it. Otherwise `first`.

    It is fuller than each of those. Either they fill up row by row, or it is twice as full and stands above values.
    """
    found, fullest, steps = first, rows[first].filled, 0
    for index, row in enumerate(rows[first + 1 : first + _MAX_TITLE_ROWS], first + 1):
        if row.filled > fullest:
            fullest, steps = row.filled, steps + 1
            is_last_step = steps == index - first > 1
            is_far_fuller = row.filled >= 2 * rows[first].filled and _names_values(row, rows[index + 1 :])
            if (is_last_step or is_far_fuller) and _heads_a_table(rows, index):
                found = index
    return found


def check_is_header(file: str, head: SampleRow, below: Sequence[SampleRow]) -> None:
    """Raises UnclearLayout for what looks like the first row of a file that has no header."""
    values = [cell for cell in head.cells if _VALUE.fullmatch(cell) and not _YEAR.fullmatch(cell)]
    # A report may have a column for each month or size.
    is_series = len(values) > 1 and head.cells[0] not in values and len({re.sub(r"\d+", "", v) for v in values}) == 1
    if values and not is_series and not _names_values(head, below):
        raise UnclearLayout(
            file,
            f"line {head.line} may be its header or a row. If it is a row, name the columns: in a file, with `header`. "
            f"Set `skip_rows` to {head.line - 1} if it is the header.",
        )


def _is_one_column(rows: Sequence[SampleRow], first_wide: int) -> bool:
    """Whether the rows with several cells are the odd ones out."""
    wide, below = rows[first_wide], rows[first_wide + 1 :]
    could_be_header = wide.could_be_names and not wide.is_prose
    if could_be_header and (wide.filled > 2 or not below or _stands_apart(rows, first_wide)):
        return False
    return not below or 2 * sum(len(row.cells) == 1 for row in below) > len(below)


def _heads_a_table(rows: Sequence[SampleRow], index: int) -> bool:
    row, below = rows[index], rows[index + 1 :]
    return row.filled > 1 and bool(below) and row.could_be_names and 2 * sum(map(row.fits, below)) >= len(below)


def _displaces(file: str, rows: Sequence[SampleRow], index: int, chosen: int) -> bool:
    """Whether the row chosen so far is a title of several cells, and the row at `index` the header."""
    earlier, later, below = rows[chosen], rows[index], rows[index + 1 :]
    signs = (
        any(_stands_apart(rows, between) for between in range(chosen + 1, index + 1))
        + (not earlier.could_be_names)
        + (earlier.is_prose and not later.is_prose)
    )
    if any(row.span >= later.span and row.could_be_names for row in rows[chosen + 1 : index] if later.fits(row)):
        return False  # An earlier row of this shape has had its chance.
    if later.span > earlier.span and len(later.cells) <= len(earlier.cells):
        # A spreadsheet pads its titles. It pads its header too, where one row has a cell beyond it.
        is_rival = 2 * sum(row.span > earlier.span for row in below) > len(below)
        # Or the later is a row, with values in columns that have no name.
        is_short = 2 * earlier.filled <= later.filled
        is_proven = signs > 0 or (is_short and _names_values(later, below, earlier.span))
    elif not any(map(earlier.fits, [later, *below])):
        is_rival, is_proven = True, signs > 0
    else:
        is_next = index == chosen + 1
        has_hole = is_next and not all(earlier.cells[1 : earlier.span])
        is_rival = (signs > 0 or has_hole) and later.filled == later.span and _names_values(later, below)
        is_rival |= is_next and earlier.is_prose and not any(row.is_prose for row in [later, *below])
        is_proven = signs > 1
    if is_rival and (not is_proven or _is_a_table(earlier, rows[chosen + 1 : index])):
        raise _unclear(file, earlier, later)
    return is_rival


def _is_a_table(head: SampleRow, below: Sequence[SampleRow]) -> bool:
    """Whether these are rows of their own, and not the labels and values that stand above a statement."""
    rows = [row for row in below if head.fits(row) and row.filled > 1]
    if not head.could_be_names or head.is_prose:
        return False
    return any(row.filled > 2 for row in rows) if head.filled > 2 else len(rows) > 2 and _names_values(head, rows)


def _follows_a_title(rows: Sequence[SampleRow], index: int) -> bool:
    """Whether the lone cells above the row at `index` are a title, and not the start of a single column."""
    row, below = rows[index], rows[index + 1 :]
    widths = Counter(len(other.cells) for other in below)
    if not row.could_be_names or (below and sum(map(row.fits, below)) < max(widths.values()) / 2):
        return False
    # A list with a note beside it is padded too, so the rows below must use the further columns.
    if below and 2 * sum(other.span > 1 for other in below) <= len(below):
        return index <= _MAX_LONE_TITLES and (_stands_apart(rows, index) or _names_values(row, below))
    if not below and index > (_MAX_LONE_TITLES if row.filled > 2 else 1):
        return False
    is_padded = len(rows[0].cells) >= row.span
    words = max(len(re.findall(r"\w+|[:#]", " ".join(title.cells).replace("-", ""))) for title in rows[:index])
    is_phrase = words > 2 or (words == 2 and row.filled > 2)
    return is_padded or _stands_apart(rows, index) or _names_values(row, below) or (is_phrase and not row.is_prose)


def _stands_apart(rows: Sequence[SampleRow], index: int) -> bool:
    """Whether a blank row comes before it, in a file that is not double-spaced."""
    gaps = [rows[at].line - rows[at - 1].next_line for at in (index, index + 1) if at < len(rows)]
    return gaps[0] > sum(gaps[1:])


def _names_values(row: SampleRow, below: Sequence[SampleRow], width: int | None = None) -> bool:
    """Whether some word in it, or in its first `width` cells, stands above numbers or dates."""
    columns = zip(row.cells[:width], *(other.cells for other in below if row.fits(other)), strict=False)
    return any(
        name and not _VALUE.fullmatch(name) and 2 * sum(bool(_VALUE.fullmatch(cell)) for cell in cells) > len(cells)
        for name, *cells in columns
    )


def _unclear(file: str, earlier: SampleRow, later: SampleRow) -> UnclearLayout:
    doubt = (
        f"its header may be line {earlier.line} or line {later.line}. "
        f"Set `skip_rows` to {earlier.line - 1} or to {later.line - 1}"
    )
    if len(earlier.cells) == 1:
        doubt += "; for a single column, also set a `delimiter` that it does not hold, such as tab"
    return UnclearLayout(file, doubt + ".")
