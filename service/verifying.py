"""Starting a verify of an applied sync, and listing what one has found."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from psycopg import Connection

from ..engine.runs.orders import order_verify, start
from ..engine.verify import results
from ..records.receipt import Difference
from ..store.runs import Run
from . import runs, stores


def enqueue_applied(
    conn: Connection,
    name: str,
    parameters: Mapping[str, object],
    job_run_id: str | None,
    *,
    repair: bool,
    tables: Sequence[str] = (),
) -> Run:
    runs.make_way(conn, name)
    with conn.transaction():
        sync = runs.in_service(conn, name, lock=True)
        return start(conn, order_verify(sync, parameters, job_run_id, repair=repair, tables=tables))


def differences(file: Path, job_run_id: str) -> Iterator[Difference]:
    with stores.open_store(file) as conn:
        yield from results.differences(conn, runs.get(conn, job_run_id))
