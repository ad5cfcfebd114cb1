"""The demo: an API with three common faults, and a project that reads it."""

import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ..connectors.testing import PagedApi, Reply, Row
from ..engine.runs.orders import place_orders
from . import projects, waiting
from .reports import Report

ROWS = 5000
PAGE_CAP = 200
BAD_ROW_ID = 1234
SERVE_PORT = 8765
NAME = "demo_orders"

_PRODUCTS = ("anvil", "rope", "lantern", "kettle", "compass")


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


def run_demo(file: Path, watch: waiting.Watcher | None) -> Report:
    """Runs the example project on the local stack that belongs to `file`, which is neither read nor written."""
    with demo_api() as api, tempfile.TemporaryDirectory() as directory:
        example = Path(directory, "rowcall.yaml")
        projects.init(example)
        text = example.read_text().replace(f":{SERVE_PORT}", f":{api.port}")
        example.write_text(text.replace("  orders:", f"  {NAME}:").replace("table: orders", f"table: {NAME}"))
        orders = place_orders(projects.load(example).select([NAME]), {}, None)
        [report] = waiting.run(file, orders, watch=watch, local=True)
    return report


def went_as_it_should(report: Report) -> bool:
    counts = report.receipt["counts"]
    return (counts["read"], counts["delivered"], counts["failed"]) == (ROWS, ROWS - 1, 1)
