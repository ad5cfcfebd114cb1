"""`rowcall`, with the libraries below it wrapped, so that it asks the tripwire on each side of every commit."""

import os
import re
import socket
import threading
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path

import psycopg
from celery import Task, signals

from rowcall.cli.main import main
from rowcall.engine.runs import sweep
from rowcall.engine.worker import turn
from rowcall.records.columns import Columns

from . import mutants

_PLACES = {"store": "store", "warehouse": "destination"}  # By the first word of a database's name.
_NODE = os.environ["CHAOS_NODE"]
_stage = _NODE if _NODE in ("api", "beat") else None
_slice_id = 0
_WRITE = re.compile(r"\s*(WITH\b.*[()]\s*)?(INSERT|UPDATE|DELETE)\b", re.DOTALL)
_CHANGE = re.compile(r";\s*(INSERT|CREATE|DROP)\b")  # In a transaction that is one message.


def ask(place, side, stage=None):
    """Waits for the tripwire's answer, which is when a fault strikes."""
    if not (stage := stage or _stage) or not place:
        return ""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as wire:
        wire.connect(os.environ["CHAOS_TRIPWIRE"])
        wire.sendall(f"{_NODE} {os.getpid()} {_slice_id} {stage} {place} {side}\n".encode())
        return wire.recv(64).decode()


def wrap(owner, name):
    def install(wrapper):
        real = getattr(owner, name)
        setattr(owner, name, lambda *args, **options: wrapper(real, *args, **options))
        return wrapper

    return install


@signals.task_prerun.connect
def _begin(task, args, **_):
    global _stage, _slice_id
    _stage, _slice_id = task.name.removeprefix("rowcall."), next((each for each in args if type(each) is int), 0)
    ask("task", "before")


@signals.task_postrun.connect
def _end(**_):
    ask("task", "after")


def _around_commit(conn, commit):
    place = _PLACES.get(conn.info.dbname.partition("_")[0])
    ask(place, "before")
    result = commit()
    if ask(place, "after") == "lose":
        conn.close()
        raise psycopg.OperationalError("server closed the connection unexpectedly")
    return result


def _has_written(conn):
    with suppress(psycopg.Error), psycopg.Cursor(conn, row_factory=psycopg.rows.scalar_row) as cursor:
        return cursor.execute("SELECT pg_current_xact_id_if_assigned() IS NOT NULL", prepare=False).fetchone()
    return True


@wrap(psycopg.Transaction, "__exit__")
def _commit(real, transaction, *error):
    conn = transaction.connection
    if _stage and error[0] is None and transaction._outer_transaction and _has_written(conn):
        return _around_commit(conn, lambda: real(transaction, *error))
    return real(transaction, *error)


@wrap(psycopg.Connection, "execute")
def _statement(real, conn, query, *args, **options):
    """Outside a transaction, a write commits by itself. A lease's renewals come by the clock, so they do not count."""
    text = query.decode() if isinstance(query, bytes) else str(query)
    commits = conn.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
    if commits:
        is_write = _WRITE.match(text) or (text.endswith("; COMMIT") and _CHANGE.search(text))
    else:
        is_write = _stage and text == "COMMIT" and _has_written(conn)
    if _stage and is_write and not text.startswith("UPDATE sync_slices SET not_before"):
        return _around_commit(conn, lambda: real(conn, query, *args, **options))
    return real(conn, query, *args, **options)


@wrap(turn, "_work_until_leaving")
def _claimed(real, held, work):
    """Only a slice's holder gets here, whereas one that loses the race for it commits too."""
    global _stage
    is_of_tables = held.run.whole_id or held.sync.has_tables
    _stage = "tables" if is_of_tables else "pump" if held.lease.kind == "read" else held.lease.kind
    ask("claim", "after")
    return real(held, work)


@wrap(turn.Turn, "complete")
def _complete(real, held, *args, **options):
    if ask("messages", "needed") == "yes":
        held._passes_until = 0
    return real(held, *args, **options)


@wrap(sweep, "start_followers")
def _follow(real, conn):
    """It runs in a worker's main process, which has no stage at any other time."""
    global _stage
    _stage = "follow"
    try:
        return real(conn)
    finally:
        _stage = None


@wrap(Columns, "__init__")
def _columns(real, *args, **options):
    real(*args, **options)
    ask("columns", "after")


@wrap(Path, "rename")
@wrap(Path, "replace")
def _rename(real, path, target):
    ask("destination", "before")
    result = real(path, target)
    ask("destination", "after")
    return result


@wrap(HTTPConnection, "putrequest")
def _request(real, connection, method, *args, **options):
    ask(None if method == "GET" else "destination", "before")
    return real(connection, method, *args, **options)


@wrap(HTTPConnection, "getresponse")
def _reply(real, connection):
    place = None if connection._method == "GET" else "destination"
    reply = real(connection)
    if ask(place, "after") == "lose":
        reply.close()
        raise ConnectionResetError
    return reply


@wrap(Task, "apply_async")
def _message(real, task, *args, **options):
    is_sweep = threading.current_thread().name == "sweep"
    for _ in range({"lose": 0, "repeat": 4}.get(is_sweep and ask("message", "before", "sweep"), 1)):
        real(task, *args, **options)


def _step(real, *args, **options):
    ask("warehouse", "before")
    result = real(*args, **options)
    if ask("warehouse", "after") == "lose":
        raise ConnectionResetError
    return result


if os.environ.get("CHAOS_WAREHOUSES"):  # Their libraries take seconds to import.
    from clickhouse_connect.driver.httpclient import HttpClient
    from deltalake.table import DeltaTable, TableAlterer
    from pyarrow.parquet import ParquetWriter
    from pyiceberg.catalog.sql import SqlCatalog

    for owner, names in {
        ParquetWriter: ["__exit__"],
        DeltaTable: ["create", "create_write_transaction"],
        TableAlterer: ["add_columns"],
        SqlCatalog: ["create_table", "commit_table"],
        HttpClient: ["command", "raw_insert"],
    }.items():
        for name in names:
            wrap(owner, name)(_step)

mutants.install(wrap, lambda defence: ask(defence, "removed", "any") == "yes")

if __name__ == "__main__":
    main()
