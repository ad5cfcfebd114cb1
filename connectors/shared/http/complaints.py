"""Saying what a server objected to, without quoting its reply."""

import re
from collections.abc import Iterable
from typing import Any

from ....config.references import strings_in
from ....records.errors import PermanentError
from .client import HttpClient, Reply
from .documents import Path

LACKS_SCOPE = "The credentials in `auth` lack a scope or role that this read needs"
_CODE = re.compile(r"[\w./-]{1,60}", re.ASCII)
_QUOTED_NAME = re.compile(r"""['"`]\$?(\w{1,60})(?=['"`])""")
_MOST_NAMED = 3


def check_access(client: HttpClient, reply: Reply) -> None:
    """`check_status`, telling too few rights from wrong credentials."""
    try:
        client.check_status(reply)
    except PermanentError:
        if reply.status != 403:
            raise
        raise PermanentError("auth_failed", f"{client.where} answered 403. {LACKS_SCOPE}.") from None


def found_in(reply: Reply, path: Path) -> Any:
    """Null where the reply is not JSON, as an error's often is not."""
    try:
        return path.find(reply.json())
    except (ValueError, RecursionError):
        return None


def particulars(codes: Iterable[Any], messages: Any, written: Any) -> str:
    """The server's error codes, and the names that it quotes out of what the user has `written`."""
    own = {word for text in strings_in(written) for word in re.findall(r"\w+", text)}
    names = [f"`{name}`" for text in strings_in(messages) for name in _QUOTED_NAME.findall(text) if name in own]
    bounded = [code for code in codes if isinstance(code, str) and _CODE.fullmatch(code)]
    parts = [
        f"{label} {', '.join(list(dict.fromkeys(items))[:_MOST_NAMED])}"
        for label, items in (("code", bounded), ("about", names))
        if items
    ]
    return f" ({'; '.join(parts)})" if parts else ""
