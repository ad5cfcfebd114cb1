"""What a user's code gives as rows, as items that can cross a pipe or wait in the store, and as chunks again."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.util import find_spec
from typing import Any

from ...records.errors import bad_configuration
from ...records.poison import Poison, Unreadable
from ...records.rows import Row
from ...records.sources import Chunk
from ..shared.arrow import prefer_system_allocator
from .values import BadFrame, fields_of, library_of, row_from_object

_NEEDS_PYARROW = "needs pyarrow. Run `pip install 'rowcall[parquet]'`"


def has_rows(given: Any) -> bool:
    """Whether it is a frame, or can be iterated for rows."""
    return _is_frame(given) or (isinstance(given, Iterable) and not isinstance(given, Mapping | str | bytes))


def items_in(given: Any) -> Iterator[tuple[str, Any]]:
    """Each `row`, `poison` and `part` of a frame, after its tag, from a frame or from rows, lists and frames."""
    for yielded in [given] if _is_frame(given) else given:
        is_batch = type(yielded) is tuple and all(map(_is_row, yielded))
        for item in yielded if is_batch or isinstance(yielded, list) else [yielded]:
            if type(item) is not dict and _is_frame(item):
                yield from (("part", part) for part in _parts_of(item))
                continue
            try:
                yield "row", row_from_object(item)
            except Unreadable as fault:
                yield "poison", [fault.reason, fault.description, repr(item)]


def row_or_poison(tag: str, body: Any, number: int, redact: Callable[[str], str]) -> Row | Poison:
    """What an item other than a part stands for. `number` counts the source's rows from 1."""
    if tag == "row":
        row: Row = body
        return row
    reason, description, shown = body
    return Unreadable(reason, description).at({"item": number}, redact(shown).encode(errors="backslashreplace"))


def chunks_in(part: bytes, rows: slice, chunk_rows: int, *, takes_columns: bool) -> Iterator[Chunk]:
    """Some rows of a frame's part, as chunks with no checkpoint. There is at least one, for the types."""
    if not find_spec("pyarrow"):
        raise bad_configuration(f"Reading a frame {_NEEDS_PYARROW} for every worker, then resume the run.")
    prefer_system_allocator()
    from ..shared.parquet.batches import BatchReader
    from ..shared.tabular.columns import CELLS_A_BLOCK
    from .frames import batch_in

    batch = batch_in(part)[rows]
    reader = BatchReader(batch.schema, takes_columns=takes_columns)
    step = max(1, min(chunk_rows, CELLS_A_BLOCK // max(1, batch.num_columns)))
    for start in range(0, max(1, len(batch)), step):
        read, size = reader.read(batch.slice(start, step))
        yield Chunk(rows=read, size=size, types=reader.types, checkpoint=None, done=False)


def _is_frame(item: Any) -> bool:
    return hasattr(type(item), "__arrow_c_stream__") or bool(library_of(item, "DataFrame", "LazyFrame"))


def _parts_of(frame: Any) -> Iterator[tuple[int, bytes]]:
    if library_of(frame, "LazyFrame"):
        raise BadFrame("is lazy. Give its `collect()`, or its `collect_batches()`.")
    if not find_spec("pyarrow"):
        raise BadFrame(f"{_NEEDS_PYARROW}.")
    from .frames import parts_of

    return parts_of(frame)


def _is_row(item: Any) -> bool:
    try:
        return fields_of(item) is not None
    except Unreadable:
        return True
