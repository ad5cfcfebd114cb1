"""Which source or destination a block leads to, however it is spelt."""

import hashlib
import re
from functools import lru_cache
from typing import Any

import msgspec

from ...config.addresses import user_in, web_address
from ...config.references import names_in
from ...config.secrets import Secrets, credentials_in, without_credentials
from ...config.sync import Endpoint, Sync
from ...connectors.registry import settings_of
from ...records.ends import End
from ...records.errors import Side
from ...records.identity import digest

_PAGE_SIZE = re.compile(r"(?i)per.?page|page.?(size|limit).?|batch.?size|max.?results|limit")
# Any other header may choose an account, as Stripe-Account does.
_PLAIN_HEADER = re.compile(r"(?i)accept.*|content-.*|user-agent|cache-control|prefer|.*version")


def source_of(sync: Sync, secrets: Secrets, salt: bytes) -> End:
    """The sync's source, with those of its `for_each` parents. `salt` is the bytes of the sync's uid."""
    return _end("source", [member.source for member in sync.lineage], sync.directory, secrets, salt)


def destination_of(sync: Sync, secrets: Secrets, salt: bytes) -> End:
    """The sync's destination, with its parameters left unfilled. `salt` is the bytes of the sync's uid."""
    return _end("destination", [sync.destination], sync.directory, secrets, salt)


def variables_in_shaping(sync: Sync, secrets: Secrets, salt: bytes) -> str:
    """A fingerprint of the values that the sync's expressions take from variables, or nothing if they take none."""
    values = secrets.resolve({name: f"${{{name}}}" for name in names_in(sync.shaping.expressions)})
    return _fingerprint(_text(values), salt) if values else ""


def _end(side: Side, blocks: list[Endpoint], directory: str, secrets: Secrets, salt: bytes) -> End:
    places, options, credentials = [], dict[str, int](), []
    for level, block in enumerate(blocks):
        filled = secrets.resolve_for_comparing(block.settings)
        settings = settings_of(side, msgspec.structs.replace(block, settings=filled))
        in_files = settings.in_files(directory)
        place, query = _split(without_credentials(settings.location(directory) | in_files))
        places.append([block.type, place])
        options |= {f"{level} {name}": digest(_text(value)) for name, value in query.items()}
        if settings.has_accounts and (found := _credentials(filled | in_files)):
            credentials.append(found)
    accounts = [secrets.resolve({"account": block.account})["account"] for block in blocks if block.account]
    return End(
        place=digest(_text(places)),
        options=options,
        credentials=_fingerprint(_text(credentials), salt) if credentials else "",
        account=digest(_text(accounts)) if accounts else None,
    )


def _split(location: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """An address without its query parameters, and those parameters. Neither has a page size."""
    place, query = dict(location), dict[str, Any]()
    if re.match(r"(?i)\s*https?://", str(place.get("url"))):
        place["url"], query = web_address(place["url"], str(place.pop("path", "")))
    if isinstance(place.get("params"), dict):
        query |= {name: value for name, value in place.pop("params").items() if value is not None}
    kept = {name: _without_page_size(value) for name, value in place.items()}
    return {name: value for name, value in kept.items() if value not in (None, {})}, _without_page_size(query)


def _without_page_size(block: Any) -> Any:
    if not isinstance(block, dict):
        return block
    return {name: value for name, value in block.items() if not (_PAGE_SIZE.fullmatch(name) and str(value).isdigit())}


def _credentials(settings: dict[str, Any]) -> list[Any]:
    """All in a block that could open one account and not another."""
    others = dict(settings)
    auth, headers = others.pop("auth", None), others.pop("headers", None)
    if isinstance(auth, dict) and auth.get("type") == "oauth2":  # A client's secret only proves who the client is.
        params = sorted(auth.get("params", {}).items())
        auth = [*(auth.get(name) for name in ("token_url", "client_id", "refresh_token")), *params]
    if isinstance(headers, dict):
        headers = {name.lower(): value for name, value in headers.items() if not _PLAIN_HEADER.fullmatch(name)}
    return list(filter(None, [auth, headers, user_in(str(others.get("url"))), sorted(credentials_in(others))]))


@lru_cache(maxsize=256)
def _fingerprint(credentials: str, salt: bytes) -> str:
    """A salted, slow hash, since a password may be short enough to guess."""
    return hashlib.scrypt(credentials.encode(), salt=salt, n=2**14, r=8, p=1, dklen=16).hex()


def _text(value: Any) -> str:
    return ascii(msgspec.to_builtins(value, order="sorted"))
