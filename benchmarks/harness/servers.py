"""The servers at either end of a case, each in a process of its own."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from support.postgres import Database
from support.processes import Process

from .cases import Receiver
from .datasets import FIRST_PREFIX
from .paths import PROGRAMS


def running_api(
    file: Path, directory: Path, latency_seconds: float = 0, copies: int = 1
) -> AbstractContextManager[str]:
    prefixes = range(FIRST_PREFIX, FIRST_PREFIX + copies) if copies > 1 else ()
    return _running(directory / "api.log", "serve_rows.py", file, latency_seconds, *prefixes)


def running_receiver(receiver: Receiver, directory: Path) -> AbstractContextManager[str]:
    return _running(directory / "receiver.log", "receive_rows.py", receiver.latency_seconds, receiver.refuses_every)


@contextmanager
def at_a_distance(database: Database, directory: Path, round_trip_seconds: float) -> Iterator[str]:
    """Yields a URL by which each exchange with the database takes so much longer."""
    place = conninfo_to_dict(database.url)
    with _running(directory / "delay.log", "delay.py", f"{place['host']}/.s.PGSQL.5432", round_trip_seconds) as address:
        yield f"postgresql://{place['user']}@{address}/{place['dbname']}?sslmode=disable"


def save_received(receiver_url: str, file: Path) -> Path:
    """Write every body that the receiver has had, one a line."""
    with closing(HTTPConnection(receiver_url.removeprefix("http://"))) as connection, file.open("wb") as bodies:
        connection.request("GET", "/")
        shutil.copyfileobj(connection.getresponse(), bodies)
    return file


@contextmanager
def _running(log_file: Path, program: str, *arguments: object) -> Iterator[str]:
    """Yields its address."""
    with Process([sys.executable, PROGRAMS / program, *arguments], log_file) as server:
        server.wait_for_log("Serving ")
        yield server.log().split()[-1]
