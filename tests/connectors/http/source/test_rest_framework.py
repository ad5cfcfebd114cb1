"""Django REST Framework, which serves at most 70 rows a page whatever is asked for."""

import itertools
import random
import sqlite3
import threading
from contextlib import closing
from datetime import datetime

import pytest

from support.probing import read_as_probed
from support.verdicts import assert_failed, assert_whole

PAGES = {"type": "page", "size": 500, "size_param": "page_size"}
NEXT_URL = {"type": "next_url", "next": "next"}
READS = {
    "offsets": {"path": "/offsets", "total": "count", "paginate": {"type": "offset", "size": 500}},
    "offsets_without_total": {"path": "/offsets", "paginate": {"type": "offset", "size": 500}},
    "offsets_by_link": {"path": "/offsets", "total": "count", "params": {"limit": 500}, "paginate": NEXT_URL},
    "pages": {"path": "/pages", "total": "count", "paginate": PAGES},
    "pages_to_a_404": {"path": "/pages", "paginate": PAGES | {"end_status": 404}},
    "cursors": {"path": "/cursors", "paginate": NEXT_URL},
}


@pytest.fixture
def site(rest_framework_url):
    return {"type": "http", "url": rest_framework_url, "records": "results"}


@pytest.mark.parametrize(("mode", "key"), [("append", None), ("upsert", ["id"])], ids=["append", "upsert"])
@pytest.mark.parametrize("read", READS)
def test_every_row_arrives(project, site, orders, read, mode, key):
    project.define(site | READS[read], mode=mode, key=key)
    assert_whole(project, project.run(), orders)


@pytest.mark.parametrize("style", ["offsets", "pages", "cursors"])
def test_the_block_that_probe_prints_reads_every_row(project, rest_framework_url, orders, style):
    source, receipt = read_as_probed(project, f"{rest_framework_url}/{style}")
    assert_whole(project, receipt, orders)
    assert source.get("total") == (None if style == "cursors" else "count")


def test_its_404_past_the_last_page_is_not_trusted_without_a_total(project, site):
    project.define(site | {"path": "/pages", "paginate": PAGES})
    assert_failed(project, project.run_to_failure(), "unproven_end")


def test_the_wrong_paginator_fails(project, site):
    project.define(site | {"path": "/cursors", "paginate": {"type": "offset", "size": 500}})
    assert_failed(project, project.run_to_failure(), "no_progress")


class Writer(threading.Thread):
    """Inserts, edits and deletes orders. An order's name is its time of change, so an edit moves it to the head."""

    def __init__(self, file):
        super().__init__(daemon=True)
        self._connection = sqlite3.connect(file, isolation_level=None, check_same_thread=False)
        self._connection.executescript("PRAGMA synchronous = OFF; DELETE FROM orders")
        self._ids, self._random, self._stop_now = itertools.count(1), random.Random(1), threading.Event()
        self._lock, self._living, self.changes = threading.Lock(), set(), 0
        for _ in range(500):
            self._write(next(self._ids))

    def living(self):
        with self._lock:
            return set(self._living)

    def run(self):
        while not self._stop_now.wait(0.05):
            with self._lock:
                kind, chosen = self._random.randrange(4), self._random.choice(sorted(self._living))
                if kind:
                    self._write(next(self._ids) if kind == 1 else chosen)
                else:
                    self._connection.execute("DELETE FROM orders WHERE id = ?", [chosen])
                    self._living.remove(chosen)
                self.changes += 1

    def close(self):
        self._stop_now.set()
        self.join()
        self._connection.close()

    def _write(self, order):
        self._connection.execute("REPLACE INTO orders VALUES (?, ?)", [order, f"{datetime.now():%FT%T.%f} {order}"])
        self._living.add(order)


@pytest.mark.parametrize("read", ["pages", "offsets"])
def test_ten_mirrors_under_a_steady_writer_all_succeed_and_delete_no_living_row(project, busy_shop, read):
    url, file = busy_shop
    source = {"type": "http", "url": f"{url}/latest", "records": "results"} | READS[read]
    project.define(source, mode="mirror", key=["id"])
    deleted = 0
    with closing(Writer(file)) as writer:
        writer.start()
        for _ in range(10):
            before = writer.living()
            deleted += project.run()["counts"]["deleted"]
            held = {row["id"] for row in project.rows()}
            assert (before & writer.living()) - held == set()
    assert writer.changes >= 10 and deleted
    project.run()
    assert {row["id"] for row in project.rows()} == writer.living()
