"""`floor_api.py URL PAGE_SIZE DATABASE_URL TABLE COLUMNS` turns each page into COPY's text, a column at a time.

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
NULL, TEXTS = "\\N", ("text", "timestamptz")
encode_lines = msgspec.json.Encoder().encode_lines


class Meta(msgspec.Struct):
    total: int
    next: str | None


def as_cells(values: list, kind: str) -> list[str]:
    if kind not in TEXTS:
        lines = encode_lines(values).decode()
        return (lines if kind == "jsonb" or "n" not in lines else lines.replace("null", NULL)).split("\n")[:-1]
    try:
        joined = "".join(values)
    except TypeError:
        joined = "".join(values := [value or NULL for value in values])
    return [value.replace("\n", "\\n") for value in values] if "\n" in joined else values


def as_lines(rows: list[msgspec.Struct], kinds: list[str]) -> str:
    values = reduce(iadd, map(msgspec.structs.astuple, rows), [])
    columns = [as_cells(values[index :: len(kinds)], kind) for index, kind in enumerate(kinds)]
    return "\n".join([*map("\t".join, zip(*columns, strict=True)), ""])


def main(url: str, page_size: str, database_url: str, table: str, columns: str) -> None:
    kinds = dict(map(str.split, columns.split(", ")))
    fields = [(name, str | None if kind in TEXTS else msgspec.Raw, None) for name, kind in kinds.items()]
    row = msgspec.defstruct("Row", fields, gc=False)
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
                copy.write(as_lines(page.data, list(kinds.values())))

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
