"""The keys that every connector over HTTP shares: its address, its `auth` and its limits."""

import re
from datetime import timedelta
from typing import Any, Literal

from ....config.fields import HttpUrl, JsonPath, Rate, Settings, Text
from ....config.references import strings_in
from ....config.sync import SyncOptions
from ....records.rows import Scalar
from ..settings import PLACEHOLDER, PluginSettings, check_declared

Params = dict[str, str | list[str] | None]
ClientAuth = Literal["basic", "body"]


class Bearer(Settings, frozen=True, tag="bearer"):
    token: Text


class Basic(Settings, frozen=True, tag="basic"):
    username: str
    password: str = ""


class ApiKey(Settings, frozen=True, tag="api_key"):
    key: Text
    header: Text | None = None
    param: Text | None = None

    def __post_init__(self) -> None:
        if (self.header is None) == (self.param is None):
            raise ValueError("needs either `header` or `param`, to say where the key goes")


class OAuth2(Settings, frozen=True, tag="oauth2"):
    token_url: HttpUrl
    client_id: Text
    client_secret: Text | None = None
    refresh_token: Text | None = None
    scopes: tuple[Text, ...] = ()
    client_auth: ClientAuth | None = None
    single_use: bool | None = None
    params: dict[str, str] = {}

    def __post_init__(self) -> None:
        if self.params.keys() & {"client_id", "client_secret", "refresh_token", "scope"}:
            raise ValueError("has keys of its own for the client, its refresh token and its scopes, outside `params`")
        if not (self.client_secret or self.refresh_token):
            raise ValueError("needs a `client_secret`, a `refresh_token` or both")


class ServiceAccount(Settings, frozen=True, tag="service_account"):
    file: Text
    scopes: tuple[Text, ...] = ()

    def __post_init__(self) -> None:
        if "PRIVATE KEY" in self.file:
            raise ValueError("needs the path of the key in `file`, not the key itself")


class Login(Settings, frozen=True, tag="login"):
    url: HttpUrl
    body: dict[str, Any]
    token: JsonPath
    header: Text = "Authorization: Bearer {token}"
    form: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w-]+(:[ -~]*\{token\}[ -~]*)?", self.header, re.ASCII):
            raise ValueError('needs a `header` that is a name, or a line such as "Authorization: Token {token}"')

    def header_with(self, token: str) -> dict[str, str]:
        name, _, value = self.header.partition(":")
        return {name: value.strip().replace("{token}", token) or token}


Auth = Bearer | Basic | ApiKey | OAuth2 | ServiceAccount | Login


class ClientSettings(PluginSettings, frozen=True, kw_only=True):
    """The settings that `HttpClient` reads. A provider's subclass may give `url` and `rate_limit` defaults."""

    url: HttpUrl
    headers: dict[str, str] = {}
    auth: Auth | None = None
    timeout: timedelta = timedelta(seconds=60)
    rate_limit: Rate | None = None

    def __post_init__(self) -> None:
        if not self.timeout:
            raise ValueError("needs a `timeout` above zero")

    def path_and_params(self) -> tuple[str, Params]:
        """The path and query parameters to add to `url`."""
        return "", {}

    def default_scopes(self) -> tuple[str, ...]:
        """The scopes to ask a token endpoint for, where `auth` names none."""
        return ()

    def templates(self) -> list[Any]:
        """The values, other than `url` and the path, in which `{name}` stands for a parameter."""
        return [self.path_and_params()[1]]

    def check_against(self, sync: SyncOptions) -> None:
        check_declared(PLACEHOLDER.findall("".join(self._url_and_path())), sync)
        # Braces inside longer values may be the API's own syntax, so only a value that is one name must be declared.
        whole = map(PLACEHOLDER.fullmatch, strings_in(self.templates()))
        check_declared((match[1] for match in whole if match), sync)

    def check_parameters(self, parameters: dict[str, Scalar]) -> None:
        for name in PLACEHOLDER.findall("".join(part.partition("?")[0] for part in self._url_and_path())):
            if parameters.get(name, name) in (None, "", ".", ".."):
                raise ValueError(f"The parameter {name!r} is part of a path, so it cannot be null, empty or only dots")

    def parameters_used(self) -> set[str]:
        texts = strings_in([self._url_and_path(), self.templates()])
        return {name for text in texts for name in PLACEHOLDER.findall(text)}

    def _url_and_path(self) -> list[str]:
        return [self.url, self.path_and_params()[0]]
