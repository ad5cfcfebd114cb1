"""Converting between Arrow's strings and the cells of COPY's text format, a column at a time. Needs pyarrow."""

from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ...records.columns import TextRows
from ...records.copy_text import ESCAPES, NULL, unescaped

_FIRST_DAY, _LAST_DAY = ((day - date(1970, 1, 1)).days for day in (date.min, date.max))
_MICROSECONDS_A_DAY = 86_400 * 10**6


def copy_texts(array: Any) -> Any:
    """A column's COPY cells, as Arrow's strings. None where a value holds NUL, which COPY's text cannot."""
    texts = array.cast(pa.large_string())
    data = _bytes_of(texts)
    if not data.isascii():
        texts.validate(full=True)  # Reading a file does not check that its strings are UTF-8.
    if b"\0" in data:
        return None
    for character, escape in ESCAPES:
        if character.encode() in data:
            texts = pc.replace_substring(texts, character, escape)
    return texts.fill_null(NULL)


def copy_lines(columns: Sequence[Any]) -> bytes:
    """Join columns from `copy_texts` into COPY's lines."""
    lines = pc.binary_join_element_wise(*columns, pa.scalar("\t", pa.large_string()))
    whole = pa.LargeListArray.from_arrays([0, len(lines)], lines)
    joined: bytes = pc.binary_join(whole, pa.scalar("\n", lines.type))[0].as_buffer().to_pybytes()
    return joined + b"\n" if len(lines) else b""


def columns_in(rows: TextRows) -> dict[str, Any]:
    """Cut COPY's lines into each field's cells, as Arrow's strings."""
    names = list(map(str, range(len(rows.fields))))
    # Arrow would drop a byte order mark at the very start, and refuses an empty text.
    is_safe = bool(rows) and not rows.text.startswith(BOM_UTF8)
    text = rows.text if is_safe else b"\n" + rows.text
    table = csv.read_csv(
        pa.py_buffer(text),
        csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names, skip_rows=int(not is_safe)),
        csv.ParseOptions(delimiter="\t", quote_char=False, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[NULL],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    return {field: _whole(cells) for field, cells in zip(rows.fields, table.columns, strict=True)}


def _whole(chunked: Any) -> Any:
    """Its one array. Combining would copy even that."""
    return chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()


def column_of(cells: list[str]) -> Any:
    """COPY cells as Arrow's strings, in the form that `columns_in` gives."""
    texts = pa.array(cells, pa.string())
    return pc.if_else(pc.equal(texts, NULL), None, texts)


def strings_of(texts: Any) -> Any:
    """Undo the escapes in a column of COPY cells."""
    data = _bytes_of(texts)
    if b"\\" not in data:
        return texts
    if b"\\\\" not in data:  # Or a backslash may be the end of an escape, not its start.
        for character, escape in ESCAPES:
            texts = pc.replace_substring(texts, escape, character) if escape.encode() in data else texts
        if b"\\" not in _bytes_of(texts):
            return texts
    return mended(texts, pc.match_substring(texts, "\\"), texts, unescaped)


def mended(array: Any, where: Any, texts: Any, value_of: Callable[[str], Any]) -> Any:
    """Replace the array's values with `value_of` their text, wherever the mask `where` is true."""
    if not where.true_count:
        return array
    values = list(map(value_of, texts.filter(where).to_pylist()))
    return pc.replace_with_mask(array, where.fill_null(False), pa.array(values, array.type))


def is_in_the_calendar(array: Any) -> bool:
    """Whether dates, or timestamps in microseconds, lie in the years 1 to 9999, where all programs agree on them."""
    is_date = pa.types.is_date32(array.type)
    extremes = pc.min_max(array.view(pa.int32() if is_date else pa.int64())).as_py().values()
    return all(_FIRST_DAY <= (ticks or 0) // (1 if is_date else _MICROSECONDS_A_DAY) <= _LAST_DAY for ticks in extremes)


def _bytes_of(texts: Any) -> bytes:
    """The strings, end to end. Their buffer may hold padding, and a slice's neighbours."""
    _, offsets, data = texts.buffers()
    if not (len(texts) and data):
        return b""
    width = pa.int64() if pa.types.is_large_string(texts.type) else pa.int32()
    ends = pa.Array.from_buffers(width, len(texts) + 1, [None, offsets], offset=texts.offset)
    return bytes(data[ends[0].as_py() : ends[-1].as_py()])
