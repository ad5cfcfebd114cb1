"""The keys of `singer`."""

from typing import Any

from msgspec.structs import force_setattr

from ...config.fields import Text
from ...config.steps import words_of
from ...config.sync import Incremental, SyncOptions
from ..shared.program_settings import ProgramSettings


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

    def cursor_field(self, incremental: Incremental) -> str | None:
        if incremental != Incremental():
            raise ValueError(
                "keeps its own state, so write `incremental: {}`; a field to follow goes in `source.replication_key`"
            )
        return None
