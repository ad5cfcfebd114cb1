"""Reading the destination's file back, for a verify."""

import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import IO, Any

from ....records.column_types import TEXT, Type, type_named
from ....records.columns import Columns
from ....records.destinations import HeldColumn
from ....records.errors import PermanentError
from ....records.rows import Row, parse_json
from ....records.spreadsheet import safe_cell
from ....records.values import as_json, as_text
from ...shared.databases import gathered
from ...shared.staging.parts import CannotAppend
from .csv_format import OldCsv

Opener = Callable[[], AbstractContextManager[IO[bytes] | None]]


class _FileReader:
    def __init__(self, old_file: Opener, shown: str) -> None:
        self._old_file = old_file
        self._shown = shown

    def parts(self, most: int) -> list[bytes]:
        with self._opened() as file:
            return [b"all"] if file else []

    def rows(self, part: bytes, names: Sequence[str], chunk_rows: int) -> Generator[Sequence[Row], None, None]:
        with self._opened() as file:
            if file is None:
                raise CannotAppend("it was removed meanwhile")
            yield from self._rows(file, names, chunk_rows)

    def _rows(self, file: IO[bytes], names: Sequence[str], chunk_rows: int) -> Iterator[Sequence[Row]]:
        raise NotImplementedError

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes] | None]:
        try:
            with self._old_file() as file:
                yield file
        except CannotAppend as error:
            raise PermanentError(
                "bad_file", f"{self._shown} cannot be read back: {error}. Mend it, or move it and run the sync again."
            ) from None


class JsonLinesReader(_FileReader):
    def columns(self, declared: Mapping[str, str]) -> dict[str, HeldColumn]:
        return {field: HeldColumn(field, Type("jsonb")) for field in declared}

    def _rows(self, file: IO[bytes], names: Sequence[str], chunk_rows: int) -> Iterator[Sequence[Row]]:
        for lines, _, _ in gathered((line for line in file if not line.isspace()), chunk_rows, len):
            try:
                rows = list(map(parse_json, lines))
            except (ValueError, RecursionError):
                raise CannotAppend("a line in it is not JSON") from None
            if set(map(type, rows)) - {dict}:
                raise CannotAppend("a line in it is not an object")
            yield rows


class CsvReader(_FileReader):
    """Cells are compared as text. An empty one is null, unless it is in quotes."""

    def __init__(self, old_file: Opener, shown: str, *, delimiter: str, spreadsheet_safe: bool) -> None:
        super().__init__(old_file, shown)
        self._delimiter = delimiter
        self._spreadsheet_safe = spreadsheet_safe

    def columns(self, declared: Mapping[str, str]) -> dict[str, HeldColumn]:
        with self._opened() as file:
            headings = OldCsv(file, self._delimiter).names if file else []
        return {
            field: HeldColumn(
                next((name for name in (field, safe_cell(field)) if name in headings), None),
                spell=partial(self._cell, kind.lower() in ("json", "jsonb")),
            )
            for field, kind in declared.items()
        }

    def _cell(self, is_json: bool, value: Any) -> str:
        if not isinstance(value, str):
            return as_text(value)
        text = as_json(value) if is_json else value
        return safe_cell(text) if self._spreadsheet_safe else text

    def _rows(self, file: IO[bytes], names: Sequence[str], chunk_rows: int) -> Iterator[Sequence[Row]]:
        old = OldCsv(file, self._delimiter)
        cells = re.compile(rf'{old.delimiter}("(?:[^"]|"")*+"|[^{old.delimiter}]*+)').findall

        def texts() -> Iterator[str]:
            for width, text in old.records():
                if width > len(old.names):
                    raise CannotAppend("a row has more cells than the header")
                if width:
                    yield old.delimiter + text  # So that an empty first cell is found too.

        for some, _, _ in gathered(texts(), chunk_rows, len):
            yield [dict(zip(old.names, map(_unquoted, cells(text)), strict=False)) for text in some]


def _unquoted(cell: str) -> str | None:
    return cell[1:-1].replace('""', '"') if cell.startswith('"') else cell or None


class ParquetReader(_FileReader):
    def columns(self, declared: Mapping[str, str]) -> dict[str, HeldColumn]:
        from ...shared.parquet.appending import OldParquet, own_spec
        from ...shared.parquet.values import column_reader

        with self._opened() as file:
            fields = OldParquet(file).schema if file else []
        types = {it.name: spec.type if (spec := own_spec(it)) else column_reader(it)[0] for it in fields}
        return {
            field: HeldColumn(field, type_named(types[field] or "") or TEXT) if field in types else HeldColumn(None)
            for field in declared
        }

    def _rows(self, file: IO[bytes], names: Sequence[str], chunk_rows: int) -> Iterator[Sequence[Row]]:
        from ...shared.parquet.appending import OldParquet
        from ...shared.parquet.values import column_reader

        old = OldParquet(file)
        readers = {name: column_reader(old.schema.field(name))[1] for name in names}
        for batch in old.read(list(names)):
            try:
                columns = {name: read(batch.column(name)) for name, read in readers.items()}
            except (ValueError, ArithmeticError):
                raise CannotAppend("a value in it is not of its column's type") from None
            yield Columns(columns, batch.num_rows)
