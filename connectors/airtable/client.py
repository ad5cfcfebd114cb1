"""Airtable's API, for both ends: addresses, limits, formulas, and the errors that are about the whole sync."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from typing import Any
from urllib.parse import quote

from ...config.project import Side
from ...records.errors import ErrorCode, PermanentError, SyncError, TransientError
from ...records.identity import digest
from ...records.rows import Row, encoder
from ...records.sources import Quota
from ..context import Context
from ..shared.http.client import HttpClient, Reply
from ..shared.http.documents import Path, fields_that_say_no
from ..shared.http.results import document_or_none
from ..shared.http.templates import as_text, fill_value, with_query
from ..shared.http.waits import requested_wait
from .settings import AirtableSettings

PAGE_SIZE = 100
LOST_OFFSET = ("LIST_RECORDS_ITERATOR_NOT_AVAILABLE", "INVALID_OFFSET_VALUE")

_PENALTY = timedelta(seconds=30)
_MAX_TARGET_CHARACTERS = 8000
_ERROR_TYPE = Path("error.type || errors[0].error || error")
_ERROR_MESSAGE = Path("error.message")
_IS_REDACTED = Path("details.message == 'cellsRedactedDueToLimitedPermissions'")
_SCOPES = {"source": "`data.records:read`", "destination": "`data.records:write` (and `data.records:read` to mirror)"}
_ADVICE = {
    "VIEW_NAME_NOT_FOUND": "it has no such view. Check `view`",
    "VIEW_ID_NOT_FOUND": "it has no such view. Check `view`",
    "INVALID_FILTER_BY_FORMULA": "a formula is not valid or names an unknown field. "
    "Check `filter`, `incremental.field` and `id_property`",
}


class Airtable:
    def __init__(self, settings: AirtableSettings, context: Context, side: Side) -> None:
        self._client = client = HttpClient(settings, context, side)
        self._scopes = _SCOPES[side]
        self._refused: ErrorCode = "source_refused" if side == "source" else "destination_refused"
        base, self._table = (as_text(fill_value(name, context.parameters)) for name in (settings.base, settings.table))
        if not (base.strip(".") and self._table.strip(".")):
            raise PermanentError("bad_configuration", "`base` and `table` cannot be empty or only dots.")
        root = client.target(client.url, client.url).partition("?")[0].rstrip("/").removesuffix("/v0")
        self._records = f"{root}/v0/{quote(base, safe='')}/{quote(self._table, safe='')}"
        self._schema = f"{root}/v0/meta/bases/{quote(base, safe='')}/tables"
        self.where = f"Airtable's table `{context.secrets.redact(self._table)}` at {client.where}"
        server = client.url.rstrip("/").removesuffix("/v0")
        self.quota = Quota(name=f"airtable/{digest(f'{server} {base}'):x}", per_second=client.quota.per_second)
        self.pace = context.requests(self.quota).pace

    def request(self, method: str, body: Row | None = None, params: Row | None = None) -> Reply:
        target = with_query(self._records, params or {})
        return self._client.request(method, target, encoder.encode(body) if body else None, follow=(307, 308))

    def list_records(self, options: Row) -> Reply:
        options = {name: value for name, value in options.items() if value}
        params = {"fields[]" if name == "fields" else name: value for name, value in options.items()}
        if len(with_query(self._records, params)) <= _MAX_TARGET_CHARACTERS:
            return self.request("GET", params=params)
        return self._client.request("POST", f"{self._records}/listRecords", encoder.encode(options))

    def field_names(self) -> list[str]:
        """Empty where the table is not found, which a request for its records then explains."""
        reply = self._client.request("GET", self._schema)
        if reply.status == 404:
            return []
        if reply.status == 403:
            raise PermanentError(
                "auth_failed",
                f"{self.where} answered 403 when asked for its fields, which are needed to clear emptied cells. "
                "Check `base`, and give the token the scope `schema.bases:read` or name them in `fields`.",
            )
        tables = self.document(reply, "tables")["tables"]
        found = [table for table in tables if self._table in (table["id"], table.get("name"))]
        found += [table for table in tables if str(table.get("name")).lower() == self._table.lower()]
        return [field["name"] for field in found[0]["fields"]] if found else []

    def check(self, reply: Reply, fields: Iterable[str] = ()) -> None:
        """Raises for all that no row or offset can have caused. Only a name among `fields` is ever quoted."""
        if reply.status < 400:
            return
        kind, said = error_type(reply), f"{self.where} answered {reply.status}"
        if kind == "PUBLIC_API_BILLING_LIMIT_EXCEEDED":
            raise PermanentError(
                "rate_limited", f"{said}: the workspace has spent its monthly quota. Raise its plan, or wait a month."
            )
        if reply.status == 429:
            message = f"{said}: too many requests. Lower `rate_limit` if others use this base."
            wait = requested_wait(reply.headers, datetime.now(UTC)) or _PENALTY
            raise TransientError("rate_limited", message, retry_after=wait)
        if reply.status == 401:
            raise PermanentError("auth_failed", f"{said}: the token is wrong, revoked or expired. Check `auth`.")
        if reply.status == 403:
            raise PermanentError(
                "auth_failed",
                f"{said}: there is no such base or table, or the token may not use it. Check `base` and `table`, "
                f"and that the token has this base and the scope {self._scopes}.",
            )
        self._client.check_status(reply)
        if reply.status == 404:
            raise PermanentError(self._refused, f"{said}: there is no such base or table. Check `base` and `table`.")
        if kind.startswith("LIMIT_CHECK_TOO_MANY_RECORDS"):  # Halving every batch would spend the monthly quota.
            raise PermanentError(
                self._refused, f"{said}: the base holds as many records as its plan allows. Make room, then resume."
            )
        if kind in _ADVICE:
            raise PermanentError("bad_configuration", f"{said}: {_ADVICE[kind]}.")
        self._check_fields(kind, str(_ERROR_MESSAGE.find(document_or_none(reply))), fields)

    def document(self, reply: Reply, items: str = "records") -> Row:
        """A reply that must have succeeded, and has a list of objects with ids under `items`."""
        self.check(reply)
        if not 200 <= reply.status < 300:
            status = " ".join(filter(None, [str(reply.status), error_type(reply)]))
            raise PermanentError(self._refused, f"{self.where} answered {status}. Check `url`, `base` and `table`.")
        document = self._client.document(reply)
        found = document.get(items) if isinstance(document, dict) and not fields_that_say_no(document) else None
        if not isinstance(found, list) or not all(isinstance(item, dict) and item.get("id") for item in found):
            raise self.bad_reply(f"answered with an error, or with no list of `{items}`")
        return dict(document)

    def page(self, reply: Reply) -> tuple[list[Row], str | None]:
        document = self.document(reply)
        if _IS_REDACTED.find(document):
            raise PermanentError(
                "auth_failed", f"{self.where} withheld cells that the token may not see. Give its owner access to them."
            )
        if not all(isinstance(record.get("fields"), dict) for record in document["records"]):
            raise self.bad_reply("answered with a record that lacks its `fields`")
        return document["records"], as_text(document.get("offset")) or None

    def bad_reply(self, what_happened: str) -> TransientError:
        return TransientError("bad_reply", f"{self.where} {what_happened}.")

    def _check_fields(self, kind: str, message: str, fields: Iterable[str]) -> None:
        name = next((name for name in fields if f'"{name}"' in message), None)
        field = f"field `{name}`" if name else "field of one of the names that it was sent"
        if kind == "UNKNOWN_FIELD_NAME":
            nearest: list[str] = []
            self.pace()
            with suppress(SyncError):
                nearest = get_close_matches(name, self.field_names(), n=1) if name else []
            hint = f" Did you mean `{nearest[0]}`?" if nearest else ""
            raise PermanentError(
                "bad_configuration",
                f"{self.where} has no {field}.{hint} Create it, or change the name in `fields` or with `columns`.",
            )
        if kind == "INVALID_VALUE_FOR_COLUMN" and message.rstrip(".").endswith("because the field is computed"):
            raise PermanentError(
                "bad_configuration", f"{self.where} computes its {field} by itself. Leave it out with `columns`."
            )


def error_type(reply: Reply) -> str:
    kind = _ERROR_TYPE.find(document_or_none(reply))
    return kind if isinstance(kind, str) and re.fullmatch(r"[A-Z_]{1,60}", kind) else ""


def field_in_formula(name: str) -> str:
    return "{" + re.sub(r"([\\}])", r"\\\1", name) + "}"


def value_in_formula(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return {None: "BLANK()", True: "TRUE()", False: "FALSE()"}[value]
    if not isinstance(value, str):
        return str(value)
    return "'" + re.sub(r"(['\\])", r"\\\1", value).replace("\n", "\\n") + "'"
