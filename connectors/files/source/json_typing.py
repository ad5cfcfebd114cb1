"""Reading the text in typed JSON fields, such as "25.03.2026" or "1.234,5", as the cells of a CSV file are read."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice

import msgspec

from ....records.batches import fields_of, text_of, values_of, with_values
from ....records.errors import PermanentError
from ....records.rows import Row
from ...shared.tabular.columns import JSON_KINDS, Converter, kind_of, plain_pattern
from ...shared.tabular.locales import AmbiguousValue, Hints
from ...shared.tabular.rereading import ReadOptions
from .checkpoints import Segment
from .scan import Piece, Scan
from .tables import typing_of

_MAX_FIELDS = 1000  # Of those whose types are asked for. More at once would be too many for a table.


class JsonTyping:
    """Converts the pieces of one file. `read` gives the pieces of a scan as they are written."""

    def __init__(self, scan: Scan, read: Callable[[Scan], Generator[Piece, None, None]]) -> None:
        self._scan, self._read = scan, read
        self._typing = typing_of(scan, {})
        self._converter = Converter(self._typing, self._search)
        self._asked: set[str] = set()

    def pieces(self) -> Iterator[Piece]:
        scan, typing = self._scan, self._typing
        with closing(self._read(scan)) as pieces:
            for piece in pieces:
                rows = self._converted(piece.rows)
                options = ReadOptions(
                    format=scan.format,
                    encoding=scan.settings.encoding,
                    typing=typing if typing.kinds or typing.null_values else None,
                    folder_columns=scan.folder_columns,
                )
                reading = bytes(options) if piece.poison else b""
                poison = [msgspec.structs.replace(each, reading=reading) for each in piece.poison]
                after = msgspec.structs.replace(piece.after, hints=typing.hints)
                yield replace(piece, rows=rows, poison=poison, after=after)

    def _typed_fields(self, rows: Sequence[Row]) -> list[str]:
        fields = fields_of(rows)
        unknown = (name for name in fields if name not in self._asked and name.isprintable())
        if new := tuple(islice(unknown, _MAX_FIELDS - len(self._asked))):
            self._asked.update(new)
            kinds = {name: kind_of(type_name) for name, type_name in self._scan.column_types(new).items()}
            self._typing.kinds |= {name: kind for name, kind in kinds.items() if kind in JSON_KINDS}
        return [name for name in fields if name in self._typing.kinds]

    def _converted(self, rows: Sequence[Row]) -> Sequence[Row]:
        fields = self._typed_fields(rows)
        if self._typing.null_values:
            fields = fields_of(rows)
        elif lines := text_of(rows):
            fields = [name for name in fields if lines.forms[name].type not in ("bigint", "numeric")]
            if fields and lines.all_match({name: plain_pattern(self._typing, name) for name in fields}):
                return rows
        changed = {}
        for name in fields:
            values = values_of(rows, name)
            try:
                if (new := self._converter.json_column(name, values)) is not values:
                    changed[name] = new
            except AmbiguousValue as doubt:
                where = f"In the file {self._scan.name}, the value {doubt.value!r} of the field {name!r}"
                raise PermanentError("ambiguous_value", f"{where} {doubt}") from None
        return with_values(rows, changed)

    def _search(self) -> Hints:
        found = Hints.NONE
        with closing(self._read(replace(self._scan, segment=Segment(self._scan.segment.file)))) as pieces:
            for piece in pieces:
                columns = {name: values_of(piece.rows, name) for name in self._typed_fields(piece.rows)}
                found = self._converter.hints_in(columns, found)
        return found
