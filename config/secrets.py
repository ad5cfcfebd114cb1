"""A sync's secrets: resolved where they are used, and kept out of everything that is stored or shown."""

import json
import re
import threading
from base64 import b64encode
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, quote, quote_plus, unquote

from ..records.errors import PermanentError
from .environment import LOCAL_URL
from .references import map_strings, names_in, resolve, strings_in
from .sync import Sync

SECRET_NAME = re.compile(r"(?i)authorization|token$|key$|secret|passw|cookie|signature|^credential$|^auth$|^sig$")
# Narrower, since a `project_key` may well choose the rows.
_CREDENTIAL_NAME = re.compile(r"(?i)(^|api.?|access.?|app.?|private.?)key$|token$|secret|passw|signature|^auth$|^sig$")
# A login may call its password anything, so all in its body is secret but these.
_PLAIN_IN_LOGIN = re.compile(r"(?i)(user|login|e.?mail).?(name|id)?|(grant.?)?type|method|action|id|version|jsonrpc")
PASSWORD_IN_URL = re.compile(r"://[^/:@]*:([^/]+)@|\bpassword ?= ?'?([^\s&']+)")
CREDENTIALS_IN_URL = re.compile(r"^https?://([^/]+)@")
_HTTP_URL = re.compile(r"https?://[^/?#]*(?P<path>[^?#]*)\??(?P<query>[^#]*)")
NAMED_VALUE = re.compile(r"(?<=[?&])([\w.-]+)=[^&]*")
_CONCEALED = re.compile(r"\x01(\w+):(\d)\x01")
_LOCAL = f"${{{LOCAL_URL}}}"
MASK = "***"
BLOCKS_WITH_SECRETS = ("auth", "headers", "params", "body", "variables", "config", "catalog")
_WORD_LENGTH = 6  # Shorter secrets are masked only as whole words, or they would shred the text around them.


def variables_of(sync: Sync) -> list[str]:
    accounts = [*(member.source.account for member in sync.lineage), sync.destination.account]
    expressions = [member.shaping.expressions for member in sync.lineage]
    return names_in([*_ends(sync), *accounts, *expressions, *_steps(sync), sync.notify and sync.notify.url])


def _ends(sync: Sync) -> list[dict[str, Any]]:
    return [*(member.source.settings for member in sync.lineage), sync.destination.settings]


def _steps(sync: Sync) -> list[dict[str, Any]]:
    """Each step in the form of a program's settings, whose `config` is searched for secrets."""
    return [{"config": {"sql": step.sql, "command": step.words, "env": step.env}} for step in sync.then]


class Secrets:
    def __init__(self, sync: Sync, environment: Mapping[str, str]) -> None:
        self._sync = sync
        # Line ends come from `$(cat file)` and from .env files saved on Windows; they are never part of a value.
        self._values = {name: environment[name].strip("\r\n") for name in variables_of(sync) if name in environment}
        self._granted: dict[str, str] = {}  # Each spelling of a granted token, and what is stored in its place.
        self._learning = threading.Lock()

    def learn(self, token: str, *, stand_in: str = MASK) -> None:
        """Treat a token that was granted during the run as a secret too."""
        with self._learning:  # Replaced, never changed, since other threads may be reading it.
            self._granted = self._granted | dict.fromkeys(_spellings(token), stand_in)

    def resolve(self, settings: dict[str, Any]) -> Any:
        for name in names_in(settings):
            if name not in self._values:
                raise PermanentError(
                    "missing_variable",
                    f"{name} is not set where the worker runs. Set it there, or in `.env` beside the project file, "
                    "then resume the run.",
                )
        return map_strings(settings, lambda text: resolve(text, self._values))

    def resolve_for_comparing(self, settings: dict[str, Any]) -> Any:
        """As `resolve`, but the local stack has one name, whichever socket it listens on today."""
        return self.resolve(map_strings(settings, lambda text: text.replace(_LOCAL, "local")))

    def redact(self, text: str) -> str:
        if granted := self._granted:
            text = _any_of(granted).sub(MASK, text)
        return self._secret_pattern.sub(lambda match: self._masks[match[0]], text) if self._masks else text

    def conceal(self, text: str) -> str:
        """Swap secrets for their names, so that a next link which echoes a key can be stored."""
        if granted := {token: name for token, name in self._granted.items() if len(token) >= _WORD_LENGTH}:
            text = _any_of(granted).sub(lambda match: granted[match[0]], text)
        if not self._placeholders:
            return text
        return _any_of(self._placeholders).sub(lambda match: self._placeholders[match[0]], text)

    def reveal(self, text: str) -> str:
        return _CONCEALED.sub(lambda match: _spellings(self._named[match[1]])[int(match[2])], text)

    @cached_property
    def _written(self) -> list[str]:
        ends = _ends(self._sync) + _steps(self._sync)
        usable = [self.resolve(end) if self._values.keys() >= set(names_in(end)) else end for end in ends]
        webhooks = [self._sync.notify.url] if self._sync.notify and not names_in(self._sync.notify.url) else []
        return [secret for end in usable for secret in _written_secrets(end)] + webhooks

    @cached_property
    def _named(self) -> dict[str, str]:
        """Every secret by a name. One written in the file has no name, so its number in the file serves."""
        written = {str(index): secret for index, secret in enumerate(self._written)}
        return dict(_parts_of_urls(self._values)) | written | self._values

    @cached_property
    def _placeholders(self) -> dict[str, str]:
        return {
            spelling: f"\x01{name}:{index}\x01"
            for name, value in self._named.items()
            for index, spelling in enumerate(_spellings(value))
            if len(value) >= _WORD_LENGTH
        }

    @cached_property
    def _masks(self) -> dict[str, str]:
        masks = dict.fromkeys(self._written, MASK) | {value: f"${{{name}}}" for name, value in self._values.items()}
        return {spelling: mask for secret, mask in masks.items() if secret for spelling in _spellings(secret)}

    @cached_property
    def _secret_pattern(self) -> re.Pattern[str]:
        return _any_of(self._masks)


def _spellings(value: str) -> tuple[str, ...]:
    data = value.encode("utf-8", "surrogateescape")
    in_json = json.dumps(value)[1:-1]
    return value, quote(data, safe=""), quote_plus(data), quote(data), in_json, in_json.replace("/", "\\/")


def _any_of(texts: Mapping[str, str]) -> re.Pattern[str]:
    longest_first = sorted(texts, key=len, reverse=True)
    return re.compile(
        "|".join(re.escape(t) if len(t) >= _WORD_LENGTH else rf"(?<!\w){re.escape(t)}(?!\w)" for t in longest_first)
    )


def without_token_path(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """The settings less the `token` of a login, which only says where the reply has one."""
    auth = settings.get("auth")
    if not (isinstance(auth, dict) and auth.get("type") == "login"):
        return settings
    return {**settings, "auth": {name: value for name, value in auth.items() if name != "token"}}


def secrets_of_login(settings: Mapping[str, Any]) -> Iterator[tuple[tuple[str | int, ...], str]]:
    """Each secret in the `body` of a login, with its path in the settings."""

    def inside(value: Any, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], str]]:
        if isinstance(value, dict | list | tuple):
            for step, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from inside(item, (*path, step))
        elif type(value) in (str, int, float) and not _PLAIN_IN_LOGIN.fullmatch(str(path[-1])):
            yield path, str(value)

    match settings.get("auth"):
        case {"type": "login", "body": body}:
            yield from inside(body, ("auth", "body"))


def _written_secrets(settings: Mapping[str, Any]) -> Iterator[str]:
    settings = without_token_path(settings)
    auth = settings.get("auth") or {}
    if auth.get("type") == "basic":
        yield _as_basic(auth["username"], auth.get("password", ""))
        if not auth.get("password"):
            yield auth["username"]  # Some APIs take their key as the user name.
    for address in strings_in(
        [*map(settings.get, ("url", "path", "config", "catalog")), auth.get("token_url"), auth.get("url")]
    ):
        for match in PASSWORD_IN_URL.finditer(address):
            yield from (match[1] or match[2], unquote(match[1] or match[2]))
        if credentials := CREDENTIALS_IN_URL.search(address):
            yield _as_basic(*map(unquote, credentials[1].partition(":")[::2]))
        yield from _named_secrets(dict(parse_qsl(address.partition("?")[2])))
    for block in BLOCKS_WITH_SECRETS:
        yield from _named_secrets(settings.get(block))
    yield from (secret for _, secret in secrets_of_login(settings))


def _as_basic(username: str, password: str) -> str:
    return b64encode(f"{username}:{password}".encode("utf-8", "surrogateescape")).decode()


def _parts_of_urls(values: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """The path and query values of each URL. A next link repeats them without the rest, and any may hold a key."""
    for name, value in values.items():
        if url := _HTTP_URL.match(value):
            parts = [url["path"].rstrip("/"), *(text for _, text in parse_qsl(url["query"]))]
            yield from ((f"{name}__{index}", part) for index, part in enumerate(parts))


def _named_secrets(block: Any) -> Iterator[str]:
    for name, value in block.items() if isinstance(block, dict) else ():
        if isinstance(value, str) and SECRET_NAME.search(name):
            yield from (value, value.rpartition(" ")[2])  # "Bearer abc" may be echoed as "abc".
        yield from _named_secrets(value)


def credentials_in(value: Any) -> Iterator[str]:
    """Yield the named values that `without_credentials` leaves out."""
    for name, item in value.items() if isinstance(value, dict) else ():
        yield from strings_in(item) if _CREDENTIAL_NAME.search(name) else credentials_in(item)
    if isinstance(value, str):
        yield from (match[0] for match in NAMED_VALUE.finditer(value) if _CREDENTIAL_NAME.search(match[1]))


def without_credentials(value: Any) -> Any:
    """Resolved settings, less whatever a new password would change. Stored names were made with this."""
    if isinstance(value, dict):
        return {name: without_credentials(item) for name, item in value.items() if not _CREDENTIAL_NAME.search(name)}
    if isinstance(value, str):
        text = PASSWORD_IN_URL.sub(lambda match: match[0].replace(match[1] or match[2], ""), value)
        return NAMED_VALUE.sub(lambda match: "" if _CREDENTIAL_NAME.search(match[1]) else match[0], text)
    return value
