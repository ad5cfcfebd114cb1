"""Probing an API from the command line: its address and credentials become a block that holds no secret."""

import re
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

from ..config.modes import Mode
from ..config.references import map_strings, names_in
from ..config.secrets import SECRET_NAME, Secrets
from ..config.sync import Endpoint, Sync
from ..config.variables import Variables
from ..connectors.context import Context
from ..connectors.http.probe import Block, Finding, Probe
from ..records.errors import RowcallError, SyncError, UsageError
from ..store.vault import StoredVault

Reply = TypeVar("Reply")

# Any other header may be a credential.
_PLAIN_HEADER = re.compile(r"(?i)accept(-\w+)?|content-type|user-agent|prefer|.*version")
_POSITION = re.compile(r"(?i)[_$]?(page|offset|skip)|_start|startAt")
_SHORTEST_SOUGHT = 6  # A shorter secret would be found by chance in the block's own words.


class _Once:
    """Makes each request once, with no wait. A probe has no store to share a pause through."""

    def make(self, request: Callable[[], Reply], *, may_park: bool = True) -> Reply:
        return request()

    def pace(self) -> None:
        """Do nothing: a probe has no rate limit."""


def probe(url: str, headers: Sequence[str], auth_env: str | None) -> Finding:
    """What a few GETs show of an API. Each secret that was written out is given a variable's name."""
    written: dict[str, str] = {}
    base = _block(url, headers, auth_env, written)
    left_out = _take_positions(base)
    environment = {name: written.get(name) or Variables(".").get(name, "") for name in names_in(base)}
    if missing := [name for name, value in environment.items() if not value]:
        raise UsageError(f"The variable {missing[0]} is not set.")

    def context_for(block: Block) -> Context:
        settings = {name: value for name, value in block.items() if name != "type"}
        end = Endpoint(id="probe", type=block["type"], settings=settings)
        sync = Sync(name="probe", workspace="probe", mode=Mode.APPEND, source=end, destination=end)
        return Context(
            sync=sync,
            parameters={},
            secrets=Secrets(sync, environment),
            staging_id="probe",
            generation=0,
            lease=timedelta(),
            keeps_order=False,
            column_types=lambda fields: {},
            requests=lambda quota: _Once(),
            vault=StoredVault(),
        )

    redact = context_for(base).secrets.redact
    try:
        finding = Probe(base, context_for).run()
    except SyncError as error:
        raise RowcallError(f"{error.code}: {redact(error.message)}") from None
    secrets = [value.rpartition(" ")[2] for value in environment.values()]

    def safe(text: str) -> str:
        """Names come from the reply, which may echo a secret."""
        for secret in secrets:
            text = text.replace(secret, "***") if len(secret) >= _SHORTEST_SOUGHT else text
        return text

    notes = [f"Set {name} to the value that you gave." for name in written if finding.source]
    notes += [f"Left out the parameter `{name}`, to read from the first row." for name in left_out if finding.source]
    return Finding(map_strings(finding.source, safe), list(map(safe, finding.key)), [*map(safe, finding.notes), *notes])


def _take_positions(block: Block) -> list[str]:
    """Remove and name parameters such as `page=2`. An address is often copied from the middle of a list."""
    params = block.pop("params", {})
    names = [name for name, value in params.items() if _POSITION.fullmatch(name) and str(value).isdecimal()]
    if kept := {name: value for name, value in params.items() if name not in names}:
        block["params"] = kept
    return names


def _block(url: str, headers: Sequence[str], auth_env: str | None, written: dict[str, str]) -> Block:
    def variable(name: str, value: str) -> str:
        if re.fullmatch(r"(\w+ )?\$\{\w+\}", value) or not value:
            return value
        label = "API_" + re.sub(r"\W", "_", re.sub(r"(?i)^(x-)?(api[_-]?)?", "", name), flags=re.ASCII).upper()
        while written.setdefault(label, value) != value:
            label += "_"
        return f"${{{label}}}"

    try:
        parts = urlsplit(url.strip())
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise UsageError("The address must start with http:// or https://, and name a host.")
    block: Block = {"type": "http", "url": f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"}
    params: dict[str, list[str]] = {}
    for name, value in parse_qsl(parts.query, keep_blank_values=True):
        params.setdefault(name, []).append(variable(name, value) if SECRET_NAME.search(name) else value)
    if params:
        block["params"] = {name: values if len(values) > 1 else values[0] for name, values in params.items()}
    for header in headers:
        name, colon, value = (part.strip() for part in header.partition(":"))
        if not (colon and re.fullmatch(r"[\w-]+", name, re.ASCII)):
            raise UsageError('--header takes a name and a value, such as "X-Api-Key: abc".')
        block.setdefault("headers", {})[name] = value if _PLAIN_HEADER.fullmatch(name) else variable(name, value)
    if auth_env:
        # Not quoted, since what was given may be the token itself.
        if not (re.fullmatch(r"[A-Za-z_]\w*", auth_env, re.ASCII) and Variables(".").get(auth_env)):
            raise UsageError("--auth-env takes the name of a variable that is set to a bearer token.")
        block["auth"] = {"type": "bearer", "token": f"${{{auth_env}}}"}
    elif parts.username:
        user, password = variable("user", unquote(parts.username)), variable("password", unquote(parts.password or ""))
        block["auth"] = {"type": "basic", "username": user, "password": password}
    return block
