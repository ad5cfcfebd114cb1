"""Salesforce's REST API: its address, its errors, and what it says of an object's fields."""

import re
from collections.abc import Mapping
from datetime import timedelta
from difflib import get_close_matches
from typing import Any
from urllib.parse import quote, quote_plus

import msgspec

from ...records.errors import PermanentError, Side, StartOver, bad_configuration
from ...records.rows import Row
from ..context import Context
from ..shared.http.api import Api
from ..shared.http.client import Reply
from ..shared.http.settings import OAuth2
from .settings import LOGIN_URL, SalesforceSettings

BATCH_LIMIT = 200  # The most records that Salesforce takes in one write.
MAX_TARGET_BYTES = 12_000  # The address and the headers, token and all, may total 16,384.
_QUOTA_WAIT = timedelta(hours=1)  # The quota covers a rolling day, so there is no one moment at which it resets.
_CODE = re.compile(r"[A-Z_]{1,60}")
_ACCESS_ADVICE = {
    "INVALID_SESSION_ID": "The token is wrong, has expired or lacks the `api` scope. Check `auth`.",
    "API_DISABLED_FOR_ORG": "The org's edition, or the user's profile, lacks API Enabled.",
    "API_CURRENTLY_DISABLED": "The user's profile lacks API Enabled.",
}
_QUERY_ADVICE = {
    "INVALID_TYPE": "The query names an object that does not exist, or that this user may not read",
    "INVALID_FIELD": "The query names a field that does not exist, is of another type, or that this user may not read",
    "QUERY_TIMEOUT": "Narrow the query by an indexed field, such as CreatedDate",
    "QUERY_TOO_COMPLICATED": "Ask for fewer formula and long text fields",
}


class Field(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    type: str = "string"
    nillable: bool = True
    createable: bool = True
    updateable: bool = True
    external_id: bool = False
    id_lookup: bool = False
    sortable: bool = False
    filterable: bool = False
    relationship_name: str | None = None


class _Description(msgspec.Struct):
    fields: list[Field]


class Result(msgspec.Struct, rename="camel"):
    """One page of a query, or of a child subquery."""

    total_size: int
    done: bool
    records: list[dict[str, Any]]
    next_records_url: str | None = None


def error_code(reply: Reply) -> str | None:
    match reply.json_or_none() if reply.status >= 400 else None:
        case [{"errorCode": str(code)}, *_] if _CODE.fullmatch(code):
            return code
    return None


class SalesforceApi(Api):
    def __init__(self, settings: SalesforceSettings, context: Context, side: Side) -> None:
        self._needs_instance = settings.url == LOGIN_URL
        if self._needs_instance and isinstance(settings.auth, OAuth2):
            # The token endpoint names the org's address, so that must be at least as secure as the endpoint.
            settings = msgspec.structs.replace(settings, url=settings.auth.token_url)
        super().__init__(settings, context, side)
        self._root = f"/services/data/v{settings.api_version}/"
        self._fields: dict[str, dict[str, Field]] = {}
        self.where = "Salesforce" if self._needs_instance else f"Salesforce at {self.http.where}"
        self.requests = context.requests(self.quota)

    def call(self, method: str, path: str, body: Any = None, headers: Mapping[str, str] = {}) -> Reply:
        """Make a request, and raise for an error about the whole org. A relative `path` is below the API's version."""
        self._find_instance()
        target = path if path.startswith("/") else self._root + path
        reply = self.send_json(method, target, body, headers)
        code = error_code(reply)
        if code == "REQUEST_LIMIT_EXCEEDED" and b"Concurrent" in reply.body:
            raise self.transient("rate_limited", f"has too many long requests running ({code})")
        if code == "REQUEST_LIMIT_EXCEEDED":
            raise self.transient(
                "rate_limited",
                f"says that the org's daily quota of API requests is spent ({code}). "
                "It frees up as requests become 24 hours old",
                _QUOTA_WAIT,
            )
        if code and reply.status in (401, 403):
            advice = _ACCESS_ADVICE.get(code, "Check `auth`, its `api` scope and its user's permissions.")
            raise PermanentError("auth_failed", f"{self.where} answered {reply.status} ({code}). {advice}")
        self.http.check_status(reply)
        return reply

    def _find_instance(self) -> None:
        if self._needs_instance:
            url = self.http.granted("instance_url")
            if not url:
                raise bad_configuration("The token came with no `instance_url`. Set `url` to the org's address.")
            self.http.move_to(url)
            self._needs_instance = False

    def document(self, reply: Reply) -> Any:
        if not reply.ok:
            raise self.refusal_of(reply, "Check `url` and `api_version`")
        return self.http.document(reply)

    def refusal_of(self, reply: Reply, advice: str) -> PermanentError:
        code = error_code(reply)
        return self.refusal(f"answered {reply.status}{f' ({code})' * bool(code)}. {advice}")

    def describe(self, name: str) -> dict[str, Field]:
        """An object's fields by their names in lower case, as Salesforce ignores case."""
        if name not in self._fields:
            self.requests.pace()
            reply = self.call("GET", f"sobjects/{quote(name, safe='')}/describe")
            if reply.status == 404:
                raise self.refusal_of(
                    reply,
                    f"It has no object `{name}` that this user may see. A custom object's name ends in __c. "
                    "If the name is right, check `url` and `api_version`",
                )
            flaw = f"described `{name}` with no list of fields"
            fields = self.convert(self.document(reply), _Description, flaw).fields
            self._fields[name] = {field.name.lower(): field for field in fields}
        return self._fields[name]

    def field(self, object_name: str, name: str) -> Field:
        fields = self.describe(object_name)
        if name.lower() in fields:
            return fields[name.lower()]
        close = get_close_matches(name.lower(), fields, n=1)
        advice = f"Did you mean `{fields[close[0]].name}`?" if close else "Check its API name and field-level security."
        raise bad_configuration(f"{self.where} has no field `{name}` on `{object_name}` that this user sees. {advice}")

    def query_path(self, soql: str, *, include_deleted: bool = False) -> str:
        return f"{self._root}query{'All' * include_deleted}?q={quote_plus(soql, safe=',()', errors='replace')}"

    def page(self, reply: Reply) -> Result:
        code = error_code(reply) or ""
        if code == "INVALID_QUERY_LOCATOR":
            raise StartOver("source_shifted", f"{self.where} let the query's cursor expire ({code}).")
        if reply.status in (414, 431):
            raise self.refusal_of(
                reply, "The query is too long for a URL. Shorten it, or use `object`, which has no limit"
            )
        if reply.status == 400:
            raise self.refusal_of(reply, _QUERY_ADVICE.get(code, "Check the query's SOQL"))
        return self.result(self.document(reply))

    def result(self, document: Any) -> Result:
        result = self.convert(document, Result, "answered a query without `records`, `done` and `totalSize`")
        if not result.done and not result.next_records_url:
            raise self.bad_reply("said that it has more records, but gave no `nextRecordsUrl`")
        return result

    def next_path(self, result: Result) -> str | None:
        if result.done or not result.next_records_url:
            return None
        return self.http.target(result.next_records_url, self.http.url)

    def all_records(self, result: Result) -> list[Row]:
        """Follow a result to its last page. Only for one that is small enough to hold in memory."""
        records, total, seen = list(result.records), result.total_size, set()
        while path := self.next_path(result):
            if path in seen:
                raise self.permanent("no_progress", "gave a `nextRecordsUrl` that it had given before")
            seen.add(path)
            self.requests.pace()
            result = self.page(self.call("GET", path))
            records += result.records
        if len(records) < total:
            raise self.bad_reply(
                f"gave {len(records):,} of the {total:,} records that it counted in a subquery or lookup"
            )
        return records
