"""The `config` key, which `python` and `singer` hand to a user's own code."""

from typing import Any

from ...config.references import map_strings, strings_in
from ...config.sync import EndpointSettings, SyncOptions
from ...records.rows import Scalar
from .settings import PLACEHOLDER, check_declared


class ProgramSettings(EndpointSettings, frozen=True, kw_only=True):
    config: dict[str, Any] = {}
    can_be_read_twice = False  # A program may have effects.

    def check_against(self, sync: SyncOptions) -> None:
        check_declared(sorted(self.parameters_used()), sync)
        for text in strings_in(self.config):
            # Only the program knows whether the text is SQL, a URL or a path, so nothing here could encode the value.
            if not PLACEHOLDER.fullmatch(text) and sync.parameters.keys() & PLACEHOLDER.findall(text):
                raise ValueError('has a parameter inside other text in `config`; give it a whole value, as "{name}"')

    def parameters_used(self) -> set[str]:
        return {whole[1] for text in strings_in(self.config) if (whole := PLACEHOLDER.fullmatch(text))}

    def config_with(self, parameters: dict[str, Scalar]) -> Any:
        values = {f"{{{name}}}": value for name, value in parameters.items()}
        return map_strings(self.config, lambda text: values.get(text, text))
