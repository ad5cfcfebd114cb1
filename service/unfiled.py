"""A sync that a program defines, with no project file."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from ..config.secrets import without_credentials
from ..config.sync import FRAME, Sync
from ..connectors.frame.packing import packed
from ..connectors.functions.items import has_rows
from ..connectors.functions.values import BadFrame
from ..connectors.registry import settings_of
from ..engine.runs.orders import Order, place_orders
from ..records.errors import UsageError
from ..records.identity import digest
from . import projects

_WORKSPACE = "python"  # Its own, so that it takes no file's sync for its own, and `apply --prune` leaves it alone.
_NEED_A_FILE = ("schedule", "verify", "after")


@contextmanager
def ordered(
    file: Path,
    source: Any,
    destination: Mapping[str, Any],
    name: str | None,
    keys: Mapping[str, Any],
    *,
    job_run_id: str | None,
    full_refresh: bool,
) -> Iterator[Order]:
    """The order for a run, which can be queued within the block. A source is read only once all else is checked."""
    is_block = isinstance(source, Mapping)
    if not (isinstance(source.get("type"), str) if is_block else has_rows(source)):
        raise UsageError("The source must be a dict with a `type`, a data frame, an Arrow stream, or rows to iterate.")
    if not (isinstance(destination, Mapping) and "type" in destination):
        raise UsageError("The destination must be a dict with a `type`.")
    for key in keys.keys() & _NEED_A_FILE:
        raise UsageError(f"`{key}` is for a sync in a project file.")
    definition = _plain(
        {"source": dict(source) if is_block else {"type": FRAME}, "destination": dict(destination), **keys}
    )

    def named(name: str) -> Sync:
        return projects.define(file, _WORKSPACE, {name: definition}, noun="sync", with_frames=not is_block)[0]

    sync = named(_name(named("unnamed")) if name is None else name)
    [order] = place_orders([sync], {}, job_run_id, full_refresh=full_refresh)
    with ExitStack() as held:
        try:
            frame = None if is_block else held.enter_context(packed(source))
        except BadFrame as fault:
            raise UsageError(f"The source {fault}") from None
        yield replace(order, frame=frame)


def _plain(definition: dict[str, Any]) -> Any:
    def spelt(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        raise UsageError(f"A setting cannot be of type {type(value).__name__}. Write it as in a project file.")

    return msgspec.to_builtins(definition, enc_hook=spelt)


def _name(sync: Sync) -> str:
    """A name that is the same for every call with this destination, whatever its password."""
    place = without_credentials(settings_of("destination", sync.destination).location(sync.directory))
    words = "-".join(re.findall(r"[A-Za-z0-9_]+", str(sync.destination.settings.get("table", ""))))[:40]
    number = digest(ascii([sync.destination.type, msgspec.to_builtins(place, order="sorted")]))
    return "-".join(filter(None, [_WORKSPACE, words, f"{number % 2**40:010x}"]))
