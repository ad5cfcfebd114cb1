"""Taking the secrets that are written out in a definition out of it, and putting them back.

A masked definition keeps its variables and parameters, so a process that has no key can still start a run of it.
"""

import re
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Any

import msgspec

from .references import names_in
from .secrets import (
    BLOCKS_WITH_SECRETS,
    CREDENTIALS_IN_URL,
    MASK,
    NAMED_VALUE,
    SECRET_NAME,
    secrets_of_login,
    without_token_path,
)
from .sync import Sync

Path = tuple[str | int, ...]

_ADDRESSES = ("url", "path", "token_url", "config", "catalog")
_PASSWORD = re.compile(r"://[^/:@]*:([^/]+)@|(?i:\b(?:password|pwd)) ?= ?('(?:\\.|[^'])*'|[^\s&;]+)")
_ONLY_REFERENCES = re.compile(r"((?i:bearer|basic|token) )?(\$\{\w+\}:?)*")
_PLACEHOLDER = re.compile(r"(?<!\$)\$\{\w+\}|\{(\w+)[\w.]*\}")


def masked(sync: Sync) -> tuple[Sync, dict[Path, Any]]:
    """The definition with its secrets masked, and by its path each value that was changed."""
    document = msgspec.to_builtins(sync)
    names = {"row", *sync.parameters, *(member.for_each.name for member in sync.lineage if member.for_each)}
    masks = dict(_Masker(names).in_sync(document, ()))
    originals = {path: _at(document, path) for path in masks if _at(document, path) != masks[path]}
    return _with(sync, {path: masks[path] for path in originals}), originals


def unmasked(sync: Sync, originals: Mapping[Path, Any]) -> Sync:
    return msgspec.structs.replace(_with(sync, originals), masked=())


def _at(document: Any, path: Path) -> Any:
    return reduce(getitem, path, document)


def _with(sync: Sync, values: Mapping[Path, Any]) -> Sync:
    if not values:
        return sync
    document = msgspec.json.decode(msgspec.json.encode(sync))
    for path, value in values.items():
        _at(document, path[:-1])[path[-1]] = value
    return msgspec.convert(document, Sync)


class _Masker:
    """Yields the masked form of each value that could hold a secret, with its path."""

    def __init__(self, parameters: set[str]) -> None:
        self._parameters = parameters

    def in_sync(self, sync: dict[str, Any], path: Path) -> Iterator[tuple[Path, Any]]:
        for side in ("source", "destination"):
            yield from self._in_settings(sync[side]["settings"], (*path, side, "settings"))
        if url := (sync.get("notify") or {}).get("url"):  # A webhook's whole address is its password.
            yield (*path, "notify", "url"), self._address(url) if names_in(url) else self._mask(url)
        yield from self._in_value(sync.get("then", ()), (*path, "then"), has_addresses=True)
        if sync.get("parent"):
            yield from self.in_sync(sync["parent"], (*path, "parent"))

    def _in_settings(self, settings: dict[str, Any], path: Path) -> Iterator[tuple[Path, Any]]:
        for name, value in without_token_path(settings).items():
            is_own_secret = isinstance(value, str) and name != "key" and SECRET_NAME.search(name)  # Of a plug-in.
            if name in BLOCKS_WITH_SECRETS or name in _ADDRESSES or is_own_secret:
                yield from self._in_value(value, (*path, name), has_addresses=False)
        yield from (((*path, *steps), self._mask(secret)) for steps, secret in secrets_of_login(settings))
        match settings.get("auth"):
            case {"type": "basic", "username": str(username), **others} if not others.get("password"):
                yield (*path, "auth", "username"), self._mask(username)  # Some APIs take their key as the user name.

    def _in_value(self, value: Any, path: Path, *, has_addresses: bool) -> Iterator[tuple[Path, Any]]:
        name = next(step for step in reversed(path) if isinstance(step, str))
        has_addresses |= name in _ADDRESSES
        if isinstance(value, dict | list | tuple):
            for step, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from self._in_value(item, (*path, step), has_addresses=has_addresses)
        elif SECRET_NAME.search(name) and type(value) in (str, int, float):
            yield path, self._mask(str(value))
        elif has_addresses and isinstance(value, str):
            yield path, self._address(value)

    def _address(self, text: str) -> str:
        text = NAMED_VALUE.sub(self._query_value, text)
        return (CREDENTIALS_IN_URL if _has_only_a_user(text) else _PASSWORD).sub(self._last_group, text)

    def _query_value(self, match: re.Match[str]) -> str:
        return f"{match[1]}={self._mask(match[0].partition('=')[2])}" if SECRET_NAME.search(match[1]) else match[0]

    def _last_group(self, match: re.Match[str]) -> str:
        start, end = match.span(match.lastindex or 0)
        text = match.string
        return text[match.start() : start] + self._mask(text[start:end]) + text[end : match.end()]

    def _mask(self, text: str) -> str:
        """Stars in place of the text, but for the variables and parameters that it names."""
        kept = [found[0] for found in _PLACEHOLDER.finditer(text) if found[1] in (None, *self._parameters)]
        return text if _ONLY_REFERENCES.fullmatch(text.strip("'")) or text in kept else MASK + "".join(kept)


def _has_only_a_user(url: str) -> bool:
    """Whether an HTTP address has a user name and no password, so that the name is the key."""
    credentials = CREDENTIALS_IN_URL.match(url)
    return credentials is not None and not credentials[1].partition(":")[2]
