"""Taking secrets and query strings out of a reply, however the server spelt them. Every pattern here is linear."""

import html
import re
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from urllib.parse import unquote

_MASK = "***"
_LAYERS_OF_ESCAPES = 3

_IN_A_URL = r"""(?:[^\s"'<>]++|'(?=\w))*+"""
_URL = re.compile(rf":\\?/\\?/{_IN_A_URL}")
_CREDENTIALS = re.compile(r"(:\\?/\\?/)[^/]*@")
# After a bare path, or the mask of an address, only what has the form name=value is a query.
_BARE_QUERY = re.compile(rf"""\?(?<=[\w/}}*]\?)[^\s"'<>?=]++={_IN_A_URL}""")
_BACKSLASHED = re.compile(r"""\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(["'/\\]))""")
_ENTITY = re.compile(r"&#?\w{1,32};")
_ENCODED = re.compile(r"[A-Za-z0-9+/_-]{12,}")  # Base64 or hexadecimal.
_READABLE = re.compile(rb"[ -~]{8,}")

_UNESCAPES: tuple[Callable[[str], str], ...] = (
    lambda text: text.replace("\0", ""),  # As in a reply in UTF-16 that does not say so.
    partial(_BACKSLASHED.sub, lambda match: match[3] or chr(int(match[1] or match[2], 16))),
    partial(_ENTITY.sub, lambda match: html.unescape(match[0])),
    partial(unquote, errors="surrogateescape"),
)


def redacted(text: str, mask_secrets: Callable[[str], str]) -> str:
    """The text with secrets and query strings masked. It keeps its escapes, unless undoing them shows a secret."""
    kept = bare = _masked(text, mask_secrets)
    for unescape in _UNESCAPES * _LAYERS_OF_ESCAPES:
        if (unescaped := unescape(bare)) != bare:
            bare = _masked(unescaped, mask_secrets)
            if bare != unescaped:
                kept = bare
    return kept


def _masked(text: str, mask_secrets: Callable[[str], str]) -> str:
    text = _ENCODED.sub(lambda word: _MASK if _encodes_a_secret(word[0], mask_secrets) else word[0], mask_secrets(text))
    return _BARE_QUERY.sub(f"?{_MASK}", _URL.sub(_masked_url, text))


def _masked_url(url: re.Match[str]) -> str:
    address, mark, query = url[0].partition("?")
    return _CREDENTIALS.sub(rf"\1{_MASK}@", address) + mark + (query and _MASK)


def _encodes_a_secret(word: str, mask_secrets: Callable[[str], str]) -> bool:
    readings = []
    with suppress(ValueError):
        readings.append(b64decode(word.replace("-", "+").replace("_", "/") + "=="))
    with suppress(ValueError):
        readings.append(bytes.fromhex(word))
    # Any word decodes to noise, in which a secret of a letter or two would often turn up.
    return any(mask_secrets(text) != text for text in map(bytes.decode, _READABLE.findall(b"\0".join(readings))))
