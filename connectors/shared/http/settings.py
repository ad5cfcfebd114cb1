"""The keys that every connector over HTTP shares."""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from ....config.fields import HttpUrl, Rate
from ....config.references import strings_in
from ....config.sync import PARAMETER_NAME, EndpointSettings, SyncOptions
from ....records.rows import Scalar
from .auth import Auth

PLACEHOLDER = re.compile(rf"(?<!\$)\{{(?!row\.)({PARAMETER_NAME}(?:\.[A-Za-z0-9_]+)*)\}}")

Params = dict[str, str | list[str] | None]


class ClientSettings(EndpointSettings, frozen=True, kw_only=True):
    """A provider's settings give `url` and `rate_limit` their defaults."""

    url: HttpUrl
    headers: dict[str, str] = {}
    auth: Auth | None = None
    timeout: timedelta = timedelta(seconds=60)
    rate_limit: Rate | None = None

    def __post_init__(self) -> None:
        if not self.timeout:
            raise ValueError("needs a `timeout` above zero")

    def path_and_params(self) -> tuple[str, Params]:
        """What follows `url` in the client's address."""
        return "", {}

    def default_scopes(self) -> tuple[str, ...]:
        """What to ask a token endpoint for, where `auth` names no `scopes`."""
        return ()

    def templates(self) -> list[Any]:
        """The values, other than `url` and the path, in which `{name}` stands for a parameter."""
        return [self.path_and_params()[1]]

    def check_against(self, sync: SyncOptions) -> None:
        for name in self._placeholders():
            if name not in sync.parameters:
                raise ValueError(f"uses {{{name}}}, which is not declared under `parameters`")

    def check_parameters(self, parameters: dict[str, Scalar]) -> None:
        for name in PLACEHOLDER.findall("".join(part.partition("?")[0] for part in self._address())):
            if parameters.get(name, name) in (None, "", ".", ".."):
                raise ValueError(f"The parameter {name!r} is part of a path, so it cannot be null, empty or only dots")

    def parameters_used(self) -> set[str]:
        return {name for text in strings_in([self._address(), self.templates()]) for name in PLACEHOLDER.findall(text)}

    def _address(self) -> list[str]:
        return [self.url, self.path_and_params()[0]]

    def _placeholders(self) -> Iterator[str]:
        yield from PLACEHOLDER.findall("".join(self._address()))
        # Braces inside longer values may be the API's own syntax, so only a value that is one name must be declared.
        for text in strings_in(self.templates()):
            if match := PLACEHOLDER.fullmatch(text):
                yield match[1]
