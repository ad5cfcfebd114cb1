"""`floor_api.py URL PAGE_SIZE DATABASE_URL TABLE COLUMNS` hands each page's array, undecoded, to Postgres."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import psycopg
import urllib3

IN_FLIGHT = 8  # Rowcall's default.


class Meta(msgspec.Struct):
    total: int
    next: str | None


class Page(msgspec.Struct):
    data: msgspec.Raw
    meta: Meta


def main(url: str, page_size: str, database_url: str, table: str, columns: str) -> None:
    http, decoder, own = urllib3.PoolManager(maxsize=IN_FLIGHT), msgspec.json.Decoder(Page), threading.local()
    insert = f"INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, %s::json)"

    def fetch(**query: object) -> Page:
        return decoder.decode(http.request("GET", url, fields={"limit": page_size, **query}).data)

    def write(page: Page) -> None:
        if not hasattr(own, "connection"):
            own.connection = psycopg.connect(database_url, autocommit=True, options="-c synchronous_commit=off")
        own.connection.execute(insert, [str(page.data, "utf-8")])

    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
        page = fetch()
        with ThreadPoolExecutor(os.cpu_count()) as writers, ThreadPoolExecutor(IN_FLIGHT) as fetchers:
            writes = [writers.submit(write, page)]
            if not page.meta.next:
                offsets = range(int(page_size), page.meta.total, int(page_size))
                writes += fetchers.map(lambda offset: writers.submit(write, fetch(offset=offset)), offsets)
            while page.meta.next:
                page = fetch(cursor=page.meta.next)
                writes.append(writers.submit(write, page))
        for written in writes:
            written.result()
        connection.execute(f"COMMENT ON TABLE {table} IS 'Whole.'")  # Its commit makes the others durable.


if __name__ == "__main__":
    main(*sys.argv[1:])
