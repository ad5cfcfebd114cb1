"""A throwaway Postgres server, and the databases in it."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psutil
import psycopg
from psycopg import sql
from psycopg.rows import dict_row, tuple_row

from rowcall.store import migrations

from .processes import Process

SETTINGS = (
    "listen_addresses=",
    "fsync=off",
    "full_page_writes=off",
    "max_connections=300",
    "max_wal_size=256MB",
    "timezone=UTC",
)
ROOM_IN_MEMORY = 8 * 2**30


@dataclass(frozen=True)
class Database:
    url: str

    def connect(self, **options):
        return psycopg.connect(self.url, **{"autocommit": True, "row_factory": dict_row} | options)

    def query(self, statement, parameters=None):
        """Run one statement, and return its rows as dicts."""
        with self.connect() as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else []

    def rows(self, table, order_by="id"):
        """Every row of a table, or None if there is no such table."""
        try:
            rows = self.query(sql.SQL("SELECT * FROM {}").format(sql.Identifier(*table.split("."))))
        except psycopg.errors.UndefinedTable:
            return None
        return sorted(rows, key=lambda row: row[order_by]) if order_by else rows

    def dump(self):
        """Every row of every table, as text."""
        tables = self.query("SELECT schemaname, relname FROM pg_stat_user_tables")
        statements = [sql.SQL("SELECT t::text FROM {} t").format(sql.Identifier(*table.values())) for table in tables]
        with self.connect() as connection:
            return "\n".join(row["t"] for statement in statements for row in connection.execute(statement))


class Postgres:
    def __init__(self, socket_directory, process, owner):
        self.process = process
        self.owner = owner  # Options with which `subprocess` runs a command as the server's user.
        self._socket_directory = socket_directory
        self._numbers = itertools.count(1)

    def start(self):
        self.process.start().wait_for_log("ready to accept connections")

    def crash(self):
        """No checkpoint is made. Its children leave the process group, so it has to end them itself."""
        self.process.stop(signal.SIGQUIT)

    def database(self, name):
        return Database(f"postgresql://rowcall@/{name}?host={self._socket_directory}")

    def create_database(self, prefix="test", *, template="template1"):
        name = f"{prefix}_{next(self._numbers)}"
        statement = sql.SQL("CREATE DATABASE {} TEMPLATE {}").format(sql.Identifier(name), sql.Identifier(template))
        self.database("postgres").query(statement)
        return self.database(name)

    def create_store(self):
        """A migrated store with no rows. Copying one is quicker than migrating."""
        return self.create_database("store", template=self._store_template)

    @cached_property
    def _store_template(self):
        with self.create_database("template").connect(row_factory=tuple_row) as connection:
            migrations.migrate(connection)
            return connection.info.dbname


@contextmanager
def running_postgres(*more_settings):
    programs = _programs()
    # Not under pytest's own directory: that is closed to other users, and too deep for a socket's path.
    with tempfile.TemporaryDirectory(prefix="rowcall-pg-", dir=_folder_in_memory()) as name:
        directory = Path(name)
        owner = _hand_to_an_unprivileged_user(directory) if os.geteuid() == 0 else {}
        data = directory / "data"
        initdb = [programs / "initdb", data, "--username=rowcall", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        subprocess.run([*initdb, "--no-sync"], check=True, stdout=subprocess.DEVNULL, cwd=directory, **owner)
        settings = [f"--{setting}" for setting in (*SETTINGS, *more_settings)]
        command = [programs / "postgres", "-D", data, "-k", directory, *settings]
        server = Postgres(directory, Process(command, directory / "log", **owner), owner)
        try:
            server.start()
            yield server
        finally:
            server.crash()


def _folder_in_memory():
    """Where there is room. Each database is hundreds of files, which are slow to make and remove on a disk."""
    folder = "/dev/shm"
    room = min(shutil.disk_usage(folder).free, psutil.virtual_memory().available) if os.access(folder, os.W_OK) else 0
    return folder if room > ROOM_IN_MEMORY else None


def _programs():
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    assert debian, "The tests need PostgreSQL's server programs, and found no `initdb`."
    return debian[-1].parent


def _hand_to_an_unprivileged_user(directory):
    """Postgres refuses to run as root."""
    nobody = pwd.getpwnam("nobody")
    os.chown(directory, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
