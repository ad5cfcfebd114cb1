"""Reading Parquet, a batch of one row group at a time. Columns become values, or COPY's text, with no digit lost."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ....records.errors import bad_file
from ...shared.parquet.batches import BatchReader
from ...shared.tabular.columns import CELLS_A_BLOCK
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
        check_names(scan.name, file.schema_arrow.names)
        reader = BatchReader(file.schema_arrow, takes_columns=scan.takes_columns)
        for batch, after in _batches(scan, file):
            rows, size = reader.read(batch)
            yield Piece(rows=rows, size=size, after=Position(after), types=reader.types)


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
