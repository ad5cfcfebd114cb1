"""`serve_rows.py ROWS.jsonl LATENCY_SECONDS [PREFIX...]` is a paged API on loopback, and prints its address.

A page is one slice of rows that are already serialised. With prefixes there is a copy of the rows for each, whose ids
start with it.
`/offset` takes `offset` and `limit`; `/cursor` takes `cursor` and `limit`, and `from` and `to` if the rows are
in the order of `created_at`.
"""

import asyncio
import re
import sys
from array import array
from bisect import bisect_left
from datetime import datetime
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from urllib.parse import parse_qsl

from loopback import serve

CURSOR_PREFIX = "after-"
DEFAULT_LIMIT = 100
ROW_START = b'{"id":'
CREATED_AT = re.compile(rb'"created_at":"([^"]+)"')


class Pages:
    def __init__(self, file: Path, prefixes: list[str]) -> None:
        with file.open("rb") as lines:
            self._starts = array("Q", accumulate(map(len, lines), initial=0))
        rows = file.read_bytes().replace(b"\n", b",")
        self._prefixes = [prefix.encode() for prefix in prefixes] or [b""]
        self._copies = [memoryview(rows.replace(ROW_START, ROW_START + prefix)) for prefix in self._prefixes]
        self._count = len(self._starts) - 1
        self._total = self._count * len(self._copies)

    def answer(self, request_line: bytes, _: bytes) -> tuple[bytes | memoryview, ...]:
        target = request_line.split()[1].decode()
        query = dict(parse_qsl(target.partition("?")[2]))
        start, stop = map(self._index_at, (query["from"], query["to"])) if "from" in query else (0, self._total)
        first = int(query.get("cursor", query.get("offset", str(start))).removeprefix(CURSOR_PREFIX))
        end = min(first + int(query.get("limit", DEFAULT_LIMIT)), stop)
        rows = self._slice(first, end) if first < end else b""
        cursor = f'"{CURSOR_PREFIX}{end}"' if target.startswith("/cursor") and end < stop else "null"
        return (b'{"data":[', rows, f'],"meta":{{"total":{stop - start},"next":{cursor}}}}}'.encode())

    @cached_property
    def _times(self) -> list[datetime]:
        return [datetime.fromisoformat(time.decode()) for time in CREATED_AT.findall(self._copies[0])]

    def _index_at(self, time: str) -> int:
        return bisect_left(self._times, datetime.fromisoformat(time))

    def _slice(self, first: int, end: int) -> bytes | memoryview:
        copy, start = divmod(first, self._count)
        stop = min(start + end - first, self._count)
        longer = len(self._prefixes[copy])
        rows = self._copies[copy][self._starts[start] + start * longer : self._starts[stop] + stop * longer - 1]
        rest = first + stop - start
        return b"%s,%s" % (rows, self._slice(rest, end)) if rest < end else rows


if __name__ == "__main__":
    asyncio.run(serve(Pages(Path(sys.argv[1]), sys.argv[3:]).answer, float(sys.argv[2])))
