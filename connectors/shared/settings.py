"""What the settings of several connectors share. Every command imports this, so it stays light."""

import re
from collections.abc import Iterable
from typing import ClassVar

from ...config.sync import PARAMETER_NAME, EndpointSettings, SyncOptions

# `{name}` stands for a run's parameter. `${NAME}` and `{row.name}` do not.
PLACEHOLDER = re.compile(rf"(?<!\$)\{{(?!row\.)({PARAMETER_NAME}(?:\.[A-Za-z0-9_]+)*)\}}")


class PluginSettings(EndpointSettings, frozen=True):
    """The base of a plug-in's settings, which need not declare `address_keys`. The SDK calls it `EndpointSettings`."""

    # Never change this default: plug-ins that rely on it would lose their marks and key sets.
    address_keys: ClassVar[tuple[str, ...]] = (
        *("url", "path", "params", "body", "table", "query", "variables", "index", "object", "base", "view", "filter"),
        *("spreadsheet", "sheet", "function", "command", "stream", "config", "id_property"),
    )


def check_declared(names: Iterable[str], sync: SyncOptions) -> None:
    """Raise ValueError for the first of these placeholders that is not among the sync's `parameters`."""
    for name in names:
        if name not in sync.parameters:
            raise ValueError(f"uses {{{name}}}, which is not declared under `parameters`")


def check_matching(sync: SyncOptions, id_property: str | None, *, most_fields: int) -> None:
    """Raise ValueError where the sync's mode or key does not suit a service that finds records by a match field."""
    if sync.mode.replaces:
        raise ValueError("cannot `replace` its records; use `mode: mirror`, which deletes those that the source lost")
    if not sync.mode.upserts:
        return
    if id_property is None and len(sync.key) > most_fields:
        raise ValueError(f"matches on at most {most_fields} of a row's fields; shorten `key`, or set `id_property`")
    if id_property and sync.mode.mirrors and len(sync.key) > 1:
        raise ValueError("finds the records to delete by `id_property`, so `key` must be that one field")
