"""A table's header: which cells of a row have names, and which must be empty."""

from collections.abc import Sequence
from typing import Any

import msgspec

from ....records.errors import PermanentError
from ....records.poison import Unreadable, repeated_column, row_from_cells
from .faults import MAX_COLUMNS, bad_file


class Header(msgspec.Struct, frozen=True):
    names: tuple[str, ...]
    places: tuple[int, ...]  # Of the named cells in a row. The others are margins, or follow a trailing separator.
    width: int  # How many cells a row usually has.
    max_width: int

    @property
    def is_plain(self) -> bool:
        return len(self.names) == self.width

    def named_cells(self, cells: Sequence[Any]) -> list[Any]:
        """Raises Unreadable for a row of another shape."""
        needed = self.places[-1] + 1
        # Where rows end in a separator, one that ends in it a cell early is short.
        fits = needed <= len(cells) <= self.max_width and (len(cells) >= self.width or cells[-1] not in (None, ""))
        if fits:
            named = [cells[place] for place in self.places]
            if _filled(named) == _filled(cells):
                return named
        elif self.is_plain:
            return list(row_from_cells(self.names, cells).values())
        raise Unreadable("length_mismatch", f"Its values do not stand under the {len(self.names)} named columns.")


def _filled(cells: Sequence[Any]) -> int:
    return len(cells) - cells.count(None) - cells.count("")


def make_header(file: str, cells: Sequence[str], below: Sequence[Sequence[str]]) -> Header:
    """`below` are the first rows. They show whether a cell with no name heads values, and how rows end."""
    last_named = max(place for place, cell in enumerate(cells) if cell)
    names = {}
    for place, cell in enumerate(cells):
        values = sum(place < len(row) and bool(row[place]) for row in below)
        # After the last name, a rare value is likelier to be a row's fault than a column.
        if cell or values > (0 if place < last_named else len(below) / 2):
            names[place] = cell or f"column_{place + 1}"
    listed = tuple(names.values())
    check_names(file, listed)
    needed, width = max(names) + 1, len(cells)
    if sum(len(row) == width + 1 and not row[-1] for row in below) > max(1, len(below) / 2):
        width += 1
    elif sum(len(row) == width for row in below) <= len(below) / 2:
        return Header(listed, tuple(names), needed, width)
    return Header(listed, tuple(names), width, width)


def check_names(file: str, names: Sequence[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise PermanentError(
            "limit_exceeded", f"The file {file} has over {MAX_COLUMNS:,} columns, which is the limit. Remove some."
        )
    if (repeat := repeated_column(names)) is not None:
        raise bad_file(file, f"has the name {names[repeat]!r} twice in its header. Rename one of the two columns.")
