"""`floor_api.py URL PAGE_SIZE DATABASE_URL TABLE COLUMNS` turns each page into COPY's text, with no loop over its rows.

It runs a process for each core where pages have offsets. Its text is right for these rows, and not for all JSON.
"""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from operator import iadd

import msgspec
import psycopg
import urllib3

IN_FLIGHT = 8  # Rowcall's default.
NULL, END = msgspec.Raw(b"null"), msgspec.Raw(b"\1")


class Meta(msgspec.Struct):
    total: int
    next: str | None


def as_lines(rows: list[msgspec.Struct]) -> bytes:
    """JSON's escapes are COPY's too, so a string only loses its quotes."""
    cells = b"\t".join([b"", *reduce(iadd, map(msgspec.structs.astuple, rows), []), b""])
    cells = cells.replace(b"\tnull", b"\t\\N").replace(b'\t"', b"\t").replace(b'"\t', b"\t")
    return cells.replace(b"\t\1\t", b"\n")[1:]


def main(url: str, page_size: str, database_url: str, table: str, columns: str) -> None:
    fields = [(column.split()[0], msgspec.Raw, NULL) for column in columns.split(", ")]
    row = msgspec.defstruct("Row", [*fields, ("end", msgspec.Raw, END)], gc=False)
    decoder = msgspec.json.Decoder(msgspec.defstruct("Page", [("data", list[row]), ("meta", Meta)]))
    http, size, processes = urllib3.PoolManager(maxsize=IN_FLIGHT), int(page_size), os.cpu_count() or 1

    def fetch(**query: object) -> bytes:
        return http.request("GET", url, fields={"limit": size, **query}).data

    def by_cursor(page: msgspec.Struct) -> Iterator[msgspec.Struct]:
        yield page
        with ThreadPoolExecutor(1) as fetcher:
            coming = fetcher.submit(fetch, cursor=page.meta.next)
            while page.meta.next:
                page = decoder.decode(coming.result())
                coming = fetcher.submit(fetch, cursor=page.meta.next) if page.meta.next else coming
                yield page

    def by_offset(offsets: range) -> Iterator[msgspec.Struct]:
        with ThreadPoolExecutor(max(IN_FLIGHT // processes, 1)) as fetchers:
            yield from map(decoder.decode, fetchers.map(lambda offset: fetch(offset=offset), offsets))

    def write(pages: Iterator[msgspec.Struct]) -> None:
        with psycopg.connect(database_url) as connection, connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for page in pages:
                copy.write(as_lines(page.data))

    with psycopg.connect(database_url) as connection:
        connection.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
    first = decoder.decode(fetch())
    if first.meta.next or first.meta.total <= size:
        write(by_cursor(first) if first.meta.next else iter([first]))
        return
    http.clear()
    offsets = range(0, first.meta.total, size)
    for number in range(processes):
        if not os.fork():
            write(by_offset(offsets[number::processes]))
            os._exit(0)
    sys.exit(max(os.wait()[1] for _ in range(processes)) > 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
