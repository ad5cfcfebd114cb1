"""A throwaway MariaDB server."""

import getpass
import os
import shutil
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pymysql

from .processes import Process


class MariaDb:
    def __init__(self, socket):
        self._socket = str(socket)

    def url(self, credentials="root"):
        return f"mysql+pymysql://{credentials}@localhost/shop?unix_socket={self._socket}"

    def query(self, *statements, database="shop"):
        """Run the statements on one connection, and return the rows of the last."""
        options = {"user": "root", "database": database, "autocommit": True, "ssl_disabled": True}
        with closing(pymysql.connect(unix_socket=self._socket, **options)) as conn:
            cursor = conn.cursor()
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())


@contextmanager
def running_mariadb(*settings):
    with tempfile.TemporaryDirectory(prefix="rowcall-mariadb-") as name:
        directory = Path(name)
        options = ["--no-defaults", f"--datadir={directory / 'data'}", f"--user={getpass.getuser()}"]
        # A server that starts deletes the temporary tables that it finds, even those of another.
        options += [f"--tmpdir={directory}", "--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0"]
        install = [_program("mariadb-install-db"), *options, "--auth-root-authentication-method=normal"]
        subprocess.run([*install, "--skip-test-db"], check=True, stdout=subprocess.DEVNULL)
        socket = directory / "socket"
        command = [_program("mariadbd"), *options, "--skip-networking", f"--socket={socket}", *settings]
        with Process(command, directory / "log") as process:
            process.wait_for_log("ready for connections")
            server = MariaDb(socket)
            server.query("CREATE DATABASE shop CHARACTER SET utf8mb4", database=None)
            yield server


def _program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    assert found, f"These tests need MariaDB's `{name}`. `make test-services` installs it."
    return found
