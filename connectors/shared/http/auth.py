"""The ways of signing in to an HTTP API."""

from typing import Literal

from ....config.fields import HttpUrl, Settings, Text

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

    def __post_init__(self) -> None:
        if not (self.client_secret or self.refresh_token):
            raise ValueError("needs a `client_secret`, a `refresh_token` or both")


class ServiceAccount(Settings, frozen=True, tag="service_account"):
    file: Text
    scopes: tuple[Text, ...] = ()

    def __post_init__(self) -> None:
        if "PRIVATE KEY" in self.file:
            raise ValueError("needs the path of the key in `file`, not the key itself")


Auth = Bearer | Basic | ApiKey | OAuth2 | ServiceAccount
