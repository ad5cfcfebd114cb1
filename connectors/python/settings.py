"""The keys of `python`."""

from typing import Annotated

from ...config.fields import Positive, checked
from ...config.sync import Incremental, SyncOptions
from ..shared.program_settings import ProgramSettings


def _check_function(reference: str) -> None:
    module, _, name = reference.partition(":")
    if module.endswith(".py") or not all(part.isidentifier() for part in f"{module}.{name}".split(".")):
        raise ValueError('must have the form "module:name", such as "shop:orders" for `orders` in shop.py')


Function = Annotated[str, checked(_check_function)]


class PythonSettings(ProgramSettings, frozen=True, kw_only=True):
    function: Function
    address_keys = ("function", "config")


class PythonSourceSettings(PythonSettings, frozen=True, kw_only=True):
    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        for name, key in (("config", self.config and "config"), ("since", sync.incremental and "incremental")):
            if key and name in sync.parameters:
                raise ValueError(f"takes its argument `{name}` from `{key}`, so the parameter needs another name")

    def cursor_field(self, incremental: Incremental) -> str | None:
        if incremental.param or not incremental.field:
            raise ValueError("needs `incremental.field`, and no `param`: the function is given `since`")
        return incremental.field


class PythonDestinationSettings(PythonSettings, frozen=True, kw_only=True):
    delete: Function | None = None
    batch_size: Positive = 100
    parallel: bool = False

    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        if sync.mode.replaces:
            raise ValueError("takes rows as they come, so it cannot `replace`; use `append`, `upsert` or `mirror`")
        if sync.mode.mirrors and sync.on_delete == "delete" and not self.delete:
            raise ValueError("needs a `delete` function for `mode: mirror`")

    def takes_one_writer(self) -> bool:
        return not self.parallel
