"""What a run of a sync would do."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from ..config.sync import Sync
from ..engine.read.preview import Preview
from ..engine.runs.orders import place_orders
from ..engine.tables.choosing import Choice
from ..records.errors import RowcallError, SyncError, UsageError
from ..records.rows import Row
from ..store import database, table_runs
from . import projects, stores


@dataclass
class Forecast:
    """Filled in as the read goes on."""

    counts: dict[str, int] = field(
        default_factory=lambda: dict.fromkeys(("read", "send", "unchanged", "filtered", "unreadable", "delete"), 0)
    )
    rows: list[Row] = field(default_factory=list)
    deletes: list[Row] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    is_complete: bool = False
    would_look_again: bool = False  # For the keys in `deletes`, before it deleted them.


def tables(
    file: Path, sync: Sync, parameters: Mapping[str, object], patterns: Sequence[str]
) -> tuple[list[Sync], list[str]]:
    """The sync of each table that a run would take now, and the notices that its choice would give."""
    [order] = place_orders([sync], parameters, None, tables=patterns)
    projects.require_variables([sync])
    whole = msgspec.structs.replace(sync, only_tables=order.tables)
    with stores.as_a_worker(file), _reported(preview := Preview(whole, order.parameters)):
        with database.connection() as conn:
            choice = Choice(preview.execution, table_runs.known_tables(conn, sync.name).values())
        return choice.of_the_source(), list(choice.notices.values())


def outline(sync: Sync) -> dict[str, Any]:
    """What the sync of one table does, in brief."""
    assert sync.table
    settings = sync.destination.settings
    place = settings.get("table") or settings.get("path")
    return {"table": sync.table.label, "mode": sync.mode, "key": sync.key, "destination": place}


def forecasts(
    file: Path, sync: Sync, parameters: Mapping[str, object], *, shown: int
) -> Generator[Forecast, None, None]:
    """The same forecast, after each batch and once more when it is complete."""
    [order] = place_orders([sync], parameters, None)
    projects.require_variables([sync])
    forecast = Forecast()
    counts = forecast.counts
    with stores.as_a_worker(file), _reported(preview := Preview(sync, order.parameters)):
        for batch in preview.batches():
            findings = batch.progress.findings
            met = {"send": len(batch.rows), "unreadable": len(batch.progress.poison)}
            met |= {"unchanged": len(findings.unchanged), "filtered": len(findings.filtered)} if findings else {}
            counts.update({name: counts[name] + number for name, number in (met | {"read": sum(met.values())}).items()})
            forecast.rows += batch.rows[: shown - len(forecast.rows)]
            forecast.notices = preview.notices()
            yield forecast
        for key in preview.absent_keys() if sync.mirrors and not counts["unreadable"] else ():
            counts["delete"] += 1
            forecast.deletes += [key][: shown - len(forecast.deletes)]
        forecast.is_complete, forecast.would_look_again = True, bool(counts["delete"]) and preview.would_look_again()
        yield forecast


@contextmanager
def _reported(preview: Preview) -> Iterator[None]:
    try:
        yield
    except SyncError as error:
        kind = UsageError if error.code == "bad_configuration" else RowcallError
        raise kind(f"{error.code}: {preview.redact(error.message)}") from None
