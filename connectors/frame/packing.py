"""Packing the rows that `rowcall.sync` is given into parts, in the caller's process."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any

from ...records.frames import Part
from ...records.limits import MAX_REPLY_BYTES, MB
from ...records.rows import to_json
from ..functions.items import items_in
from ..functions.values import BadFrame
from ..shared.databases import gathered

_PART_ROWS = 5000


@contextmanager
def packed(given: Any) -> Iterator[Iterable[Part]]:
    """Read all of `given` into a file with no name, and lend its parts.

    They can then go to the store in the run's own transaction, however slowly they came and however many they are.
    """
    with tempfile.TemporaryFile() as spool:
        count = 0
        for part in _parts(given):
            pickle.dump(part, spool)
            count += 1
        spool.seek(0)
        yield (pickle.load(spool) for _ in range(count))


def _parts(given: Any) -> Iterator[Part]:
    """There is at least one, and only a part that stands alone may be empty."""
    start, empty = 0, Part(0, 0, False, b"")
    for rows, is_arrow, body in _bodies(given):
        if rows:
            yield Part(start, rows, is_arrow, body)
            start += rows
        else:
            empty = Part(0, 0, is_arrow, body)
    if not start:
        yield empty


def _bodies(given: Any) -> Iterator[tuple[int, bool, bytes]]:
    for is_arrow, items in groupby(items_in(given), lambda item: item[0] == "part"):
        if is_arrow:
            yield from ((rows, True, body) for _, (rows, body) in items)
        else:
            for lines, _, _ in gathered(map(_line, items), _PART_ROWS, len):
                yield len(lines), False, b"\n".join(lines)


def _line(item: tuple[str, Any]) -> bytes:
    line = f"{item[0]} {to_json(item[1])}".encode()
    if len(line) > MAX_REPLY_BYTES:
        raise BadFrame(f"has a row of over {MAX_REPLY_BYTES // MB} MB. Split it.")
    return line
