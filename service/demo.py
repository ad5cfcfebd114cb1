"""The demo: an API with three common faults, a project that reads it, and damage to its table that is mended."""

import tempfile
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from ..connectors.testing import PagedApi, Reply, Row
from ..engine.runs.orders import order_verify, place_orders
from ..engine.verify import results
from ..records.receipt import Difference
from . import projects, runs, stores, waiting, warehouse
from .reports import Report

ROWS = 5000
PAGE_CAP = 200
BAD_ROW_ID = 1234
SERVE_PORT = 8765
NAME = "demo_orders"

DAMAGE = f"DELETE FROM {NAME} WHERE id = 7; UPDATE {NAME} SET amount = amount + 0.01 WHERE id = 4200"

_PRODUCTS = ("anvil", "rope", "lantern", "kettle", "compass")


class Demo(NamedTuple):
    load: Report
    verify: Report
    differences: list[Difference]
    repair: Report


def demo_api(port: int = 0) -> PagedApi:
    api = PagedApi(map(_order, range(1, ROWS + 1)), cap=PAGE_CAP, latency=timedelta(milliseconds=20), port=port)
    api.on_request(lambda _: Reply(status=429, headers=[("Retry-After", "1")]), nth=4)
    return api


def _order(number: int) -> Row:
    placed = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=17 * number)
    return {
        "id": number,
        "product": _PRODUCTS[number % len(_PRODUCTS)],
        "amount": number * 37 % 20_000 / 100,
        "created_at": "2026-02-30T10:00:00Z" if number == BAD_ROW_ID else placed.isoformat(),
        "shipping": {"express": number % 7 == 0},
    }


def run_demo(file: Path, watch: waiting.Watcher | None, loaded: Callable[[Report], None]) -> Demo | None:
    """Runs the example project on the local stack that belongs to `file`, which is neither read nor written.

    It tells `loaded` of the load. Unless that went wrong, it then damages the table, verifies it and repairs it.
    """
    with demo_api() as api, tempfile.TemporaryDirectory() as directory:
        example = Path(directory, "rowcall.yaml")
        projects.init(example)
        text = example.read_text().replace(f":{SERVE_PORT}", f":{api.port}")
        example.write_text(text.replace("  orders:", f"  {NAME}:").replace("table: orders", f"table: {NAME}"))
        [sync] = projects.load(example).select([NAME])
        with stores.store_url(file, [sync], local=True) as url:  # One stack for all three runs.
            [load] = waiting.run(file, place_orders([sync], {}, None), watch=watch, local=True)
            loaded(load)
            counts = load.receipt["counts"]
            if (counts["read"], counts["delivered"], counts["failed"]) != (ROWS, ROWS - 1, 1):
                return None
            api.cap, api.latency = None, timedelta()
            with warehouse.query(file, DAMAGE):
                pass
            [verify] = waiting.run(file, [order_verify(sync, {}, None)], local=True)
            [repair] = waiting.run(file, [order_verify(sync, {}, None, repair=True)], local=True)
            with stores.connect(url) as conn:
                found = list(results.differences(conn, runs.get(conn, verify.receipt["job_run_id"])))
    return Demo(load, verify, found, repair)


def was_mended(demo: Demo) -> bool:
    found = [(each["record"], each["kind"]) for each in demo.differences]
    return found == [(7, "missing"), (4200, "changed")] and demo.repair.receipt["verification"]["status"] == "equal"
