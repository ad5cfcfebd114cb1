"""The keys of `singer`."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import force_setattr

from ...config.fields import Text
from ...config.steps import words_of
from ...config.sync import Incremental, SyncOptions
from ..shared.program_settings import ProgramSettings

_RENEWED = re.compile(r"(?i)(access|refresh).?token|expir")
_CHOICES = ("selected", "replication-method", "replication-key", "replication_method", "replication_key")


class SingerSourceSettings(ProgramSettings, frozen=True, kw_only=True):
    command: str | list[str]
    stream: Text | None = None
    catalog: Text | None = None
    replication_key: Text | None = None
    log: Text | None = None
    address_keys = ("command", "stream", "config")

    def __post_init__(self) -> None:
        if isinstance(self.command, str):
            force_setattr(self, "command", words_of(self.command))
        if not self.command or not self.command[0]:
            raise ValueError("needs a `command` that names the tap")
        if self.config and self.has_option("--config"):
            raise ValueError("has `config`, and --config in its `command`; keep one")
        if self.brings_its_catalog and (self.catalog or self.replication_key):
            raise ValueError("names a catalog in its `command`, so it cannot have `catalog` or `replication_key`")

    def has_option(self, *options: str) -> bool:
        return any(word.partition("=")[0] in options for word in self.command)

    @property
    def brings_its_catalog(self) -> bool:
        return self.has_option("--catalog", "--properties")

    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        if self.has_option("--state"):
            raise ValueError("has --state in its `command`; use `incremental: {}`, and Rowcall keeps the tap's state")
        if self.replication_key and not sync.incremental:
            raise ValueError("has a `replication_key`, which needs `incremental: {}` on the sync")

    def address(self) -> dict[str, Any]:
        return super().address() | {"catalog": self.catalog, "replication_key": self.replication_key}

    def in_files(self, directory: str) -> dict[str, Any]:
        config = _object_in(directory, self._value_of("--config"))
        if any(re.search("(?i)refresh.?token", name) for name in config):  # The tap rewrites these as it runs.
            config = {name: value for name, value in config.items() if not _RENEWED.search(name)}
        catalog = _object_in(directory, self.catalog or self._value_of("--catalog", "--properties"))
        found = {"config_file": config, "catalog_file": _choices_in(catalog, self.stream)}
        return {name: content for name, content in found.items() if content}

    def _value_of(self, *options: str) -> str | None:
        for word, following in zip(self.command, [*self.command[1:], None], strict=True):
            name, is_joined, value = word.partition("=")
            if name in options:
                return value if is_joined else following
        return None

    def cursor_field(self, incremental: Incremental) -> str | None:
        if incremental != Incremental():
            raise ValueError(
                "keeps its own state, so write `incremental: {}`; a field to follow goes in `source.replication_key`"
            )
        return None


def _object_in(directory: str, name: str | None) -> dict[str, Any]:
    """A file's JSON object. It is empty for one that only the tap can read, such as a pipe or a container's file."""
    with suppress(OSError, ValueError, RecursionError):
        if name and (path := Path(directory, name)).is_file() and isinstance(it := json.loads(path.read_bytes()), dict):
            return it
    return {}


def _choices_in(catalog: dict[str, Any], stream: str | None) -> list[str]:
    """What a catalog selects and follows. The rest, such as a count of rows, may differ after each discovery."""
    choices = []
    with suppress(AttributeError, TypeError):  # Reading reports a catalog of another shape.
        for entry in catalog.get("streams", ()):
            names = [entry.get("tap_stream_id"), entry.get("stream")]
            if stream is None or stream in names:
                schema = entry.get("schema") or {}
                parts = [("", entry), ("", schema), *(schema.get("properties") or {}).items()]
                parts += [(item.get("breadcrumb"), item.get("metadata")) for item in entry.get("metadata") or ()]
                choices += [
                    json.dumps([names, at, [*map(it.get, _CHOICES)]]) for at, it in parts if isinstance(it, dict)
                ]
    return sorted(choices)
