"""Reading Parquet, a batch of one row group at a time. Columns become values, or COPY's text, with no digit lost."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ....records.batches import text_of
from ....records.columns import Columns, TextRows
from ....records.errors import bad_file
from ...shared.arrow_text import copy_lines
from ...shared.parquet.values import as_cells, column_reader
from ...shared.tabular.columns import BYTES_A_CELL, CELLS_A_BLOCK
from ...shared.tabular.header import check_names
from .checkpoints import Position
from .scan import PIECE_BYTES, Piece, Scan

_BUFFER_BYTES = 2**16  # For each column. Without it, a row group is read whole.


def cuts(scan: Scan, count: int) -> list[Position]:
    """Divide the file evenly by rows. A cut may fall inside a row group, since skipping rows takes little time."""
    with _opened(scan) as file:
        total = _group_starts(file)[-1]
    return [Position(start) for start in sorted({total * nth // count for nth in range(count)} - {0})]


def read(scan: Scan) -> Iterator[Piece]:
    with _opened(scan) as file:
        names = file.schema_arrow.names
        check_names(scan.name, names)
        readers = [column_reader(field) for field in file.schema_arrow]
        declared = {name: type_name for name, (type_name, _) in zip(names, readers, strict=True) if type_name}
        for batch, after in _batches(scan, file):
            rows = _rows(batch, readers, as_text=scan.takes_columns)
            size_as_cells = batch.nbytes + BYTES_A_CELL * batch.num_rows * len(names)
            size = size_as_cells if (text := text_of(rows)) is None else len(text.text)
            yield Piece(
                rows=rows if scan.takes_columns else list(rows), size=size, after=Position(after), types=declared
            )


def _rows(batch: Any, readers: Sequence[tuple[str | None, Callable[[Any], list[Any]]]], *, as_text: bool) -> Columns:
    fields = list(zip(batch.schema.names, readers, batch.columns, strict=True))
    texts = {
        name: cells
        for name, (type_name, _), array in fields
        if as_text and type_name and (cells := as_cells(array, type_name))
    }
    if texts and len(texts) == len(fields):
        lines = copy_lines([cells.texts for cells in texts.values()])
        return TextRows([lines], batch.num_rows, {name: cells.form for name, cells in texts.items()})
    columns = {name: texts[name].listed() if name in texts else values(array) for name, (_, values), array in fields}
    return Columns(columns, batch.num_rows if columns else 0)


def _batches(scan: Scan, file: Any) -> Iterator[tuple[Any, int]]:
    """Each batch, and how many of the file's rows lie before its end."""
    start, end = scan.segment.start.offset, scan.segment.end
    if end is not None and start >= end:
        return
    for index, position in enumerate(_group_starts(file)[:-1]):
        group = file.metadata.row_group(index)
        group_end = position + group.num_rows
        if group_end <= max(start, position) or (end is not None and position >= end):
            continue
        fitting = PIECE_BYTES * group.num_rows // max(1, group.total_byte_size)
        count = max(1, min(scan.max_rows, fitting, CELLS_A_BLOCK // max(1, group.num_columns)))
        for batch in file.iter_batches(count, row_groups=[index], use_threads=False):
            skipped, position = max(0, start - position), position + batch.num_rows
            if end is not None and position >= end and end < group_end:
                yield batch.slice(skipped, batch.num_rows - skipped - (position - end)), end
                return
            if position > start:
                yield batch.slice(skipped), position
        if position != group_end:
            raise bad_file(scan.name, "holds other than the number of rows that its footer gives. Fetch it again.")


def _group_starts(file: Any) -> list[int]:
    return [0, *accumulate(file.metadata.row_group(index).num_rows for index in range(file.num_row_groups))]


@contextmanager
def _opened(scan: Scan) -> Iterator[Any]:
    with scan.open() as stream:
        try:
            # As nanoseconds, Spark's timestamps would wrap round outside the years 1677 to 2262.
            yield pq.ParquetFile(
                stream,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",
                page_checksum_verification=True,
            )
        except NotImplementedError:
            raise bad_file(scan.name, "has a column type or a compression that Rowcall cannot read.") from None
        except (pa.ArrowException, ValueError, ArithmeticError, OSError) as error:
            # Arrow reports damage as a bare OSError, where a disk or a server gives a number or a kind.
            if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                raise
            raise bad_file(
                scan.name, "is cut short, damaged or not Parquet. Fetch it again, or check `format`."
            ) from None
