"""Servers that others wrote, over one SQLite table."""

import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from rowcall.connectors.testing import numbered_rows
from support.processes import Process


@pytest.fixture(scope="session")
def orders():
    return numbered_rows(1_003, step=3)


@pytest.fixture(scope="session")
def shop_file(orders, tmp_path_factory):
    file = tmp_path_factory.mktemp("shop") / "shop.db"
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, name TEXT)")
        connection.executemany("INSERT INTO orders VALUES (:id, :name)", orders)
    return file


def address_of(server):
    return server.wait_until(lambda: re.search(r"unning on (http://\S+)\s", server.log()), "it gave its address")[1]


@pytest.fixture(scope="module")
def rest_framework_url(shop_file):
    site = Path(__file__).with_name("rest_framework_site.py")
    with Process([sys.executable, site, shop_file], shop_file.with_name("rest_framework.log")) as server:
        yield address_of(server)


@pytest.fixture(scope="module")
def busy_shop(tmp_path_factory):
    """The address of a site, and the file of its own table, which tests may write to."""
    file = tmp_path_factory.mktemp("busy_shop") / "shop.db"
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE orders (id INTEGER PRIMARY KEY, name TEXT)")
    site = Path(__file__).with_name("rest_framework_site.py")
    with Process([sys.executable, site, file], file.with_name("rest_framework.log")) as server:
        yield address_of(server), file


@pytest.fixture(scope="module")
def datasette_url(shop_file):
    command = [sys.executable, "-m", "datasette", shop_file, "--port", 0, "--setting", "max_returned_rows", 150]
    with Process(command, shop_file.with_name("datasette.log")) as server:
        yield address_of(server)
