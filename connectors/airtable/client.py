"""Airtable's API, for both ends: addresses, limits, formulas, and the errors that are about the whole sync."""

import re
from collections.abc import Iterable
from datetime import timedelta
from typing import Any
from urllib.parse import quote

from ...records.errors import Side, bad_configuration
from ...records.identity import digest
from ...records.rows import Row, encoder
from ...records.sources import Quota
from ..context import Context
from ..shared.http.api import Api, did_you_mean
from ..shared.http.client import Reply
from ..shared.http.documents import Path, error_fields
from ..shared.http.templates import as_text, fill_value, with_query
from .settings import AirtableSettings

BATCH_LIMIT = 10  # The most records that Airtable takes in one write.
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


class Airtable(Api):
    def __init__(self, settings: AirtableSettings, context: Context, side: Side) -> None:
        super().__init__(settings, context, side)
        base, self._table = (as_text(fill_value(name, context.parameters)) for name in (settings.base, settings.table))
        if not (base.strip(".") and self._table.strip(".")):
            raise bad_configuration("`base` and `table` cannot be empty or only dots.")
        root = self.http.own_target.partition("?")[0].rstrip("/").removesuffix("/v0")
        self._records = f"{root}/v0/{quote(base, safe='')}/{quote(self._table, safe='')}"
        self._schema = f"{root}/v0/meta/bases/{quote(base, safe='')}/tables"
        self.where = f"Airtable's table `{context.secrets.redact(self._table)}` at {self.http.where}"
        server = self.http.url.rstrip("/").removesuffix("/v0")
        self.quota = Quota(name=f"airtable/{digest(f'{server} {base}'):x}", per_second=self.http.quota.per_second)
        self.pace = context.requests(self.quota).pace

    def request(self, method: str, body: Row | None = None, params: Row | None = None) -> Reply:
        return self.send_json(method, with_query(self._records, params or {}), body)

    def list_records(self, options: Row) -> Reply:
        options = {name: value for name, value in options.items() if value}
        params = {"fields[]" if name == "fields" else name: value for name, value in options.items()}
        if len(with_query(self._records, params)) <= _MAX_TARGET_CHARACTERS:
            return self.request("GET", params=params)
        return self.http.request("POST", f"{self._records}/listRecords", encoder.encode(options))

    def field_names(self) -> list[str]:
        """The table's fields. Empty where it is not found, which a request for its records then explains."""
        reply = self.http.request("GET", self._schema)
        if reply.status == 404:
            return []
        if reply.status == 403:
            raise self.permanent(
                "auth_failed",
                "answered 403 when asked for its fields, which are needed to clear emptied cells. "
                "Check `base`, and give the token the scope `schema.bases:read` or name them in `fields`",
            )
        tables = self.document(reply, "tables")["tables"]
        found = [table for table in tables if self._table in (table["id"], table.get("name"))]
        found += [table for table in tables if str(table.get("name")).lower() == self._table.lower()]
        return [field["name"] for field in found[0]["fields"]] if found else []

    def check(self, reply: Reply, fields: Iterable[str] = ()) -> None:
        """Raise for an error that no row or offset can have caused. Only a name among `fields` is ever quoted."""
        if reply.status < 400:
            return
        kind, said = error_type(reply), f"answered {reply.status}"
        if kind == "PUBLIC_API_BILLING_LIMIT_EXCEEDED":
            advice = "the workspace has spent its monthly quota. Raise its plan, or wait a month"
            raise self.permanent("rate_limited", f"{said}: {advice}")
        if reply.status == 429:
            advice = "too many requests. Lower `rate_limit` if others use this base"
            raise self.transient("rate_limited", f"{said}: {advice}", reply.retry_after or _PENALTY)
        if reply.status == 401:
            raise self.permanent("auth_failed", f"{said}: the token is wrong, revoked or expired. Check `auth`")
        if reply.status == 403:
            raise self.permanent(
                "auth_failed",
                f"{said}: there is no such base or table, or the token may not use it. Check `base` and `table`, "
                f"and that the token has this base and the scope {_SCOPES[self.side]}",
            )
        self.http.check_status(reply)
        if reply.status == 404:
            raise self.refusal(f"{said}: there is no such base or table. Check `base` and `table`")
        if kind.startswith("LIMIT_CHECK_TOO_MANY_RECORDS"):  # Halving every batch would spend the monthly quota.
            raise self.refusal(f"{said}: the base holds as many records as its plan allows. Make room, then resume")
        if kind in _ADVICE:
            raise self.permanent("bad_configuration", f"{said}: {_ADVICE[kind]}")
        self._check_fields(kind, str(_ERROR_MESSAGE.find(reply.json_or_none())), fields)

    def document(self, reply: Reply, items: str = "records") -> Row:
        """The JSON of a reply. Raises unless it succeeded, and has a list of objects with ids under `items`."""
        self.check(reply)
        if not reply.ok:
            status = " ".join(filter(None, [str(reply.status), error_type(reply)]))
            raise self.refusal(f"answered {status}. Check `url`, `base` and `table`")
        document = self.http.document(reply)
        found = document.get(items) if isinstance(document, dict) and not error_fields(document) else None
        if not isinstance(found, list) or not all(isinstance(item, dict) and item.get("id") for item in found):
            raise self.bad_reply(f"answered with an error, or with no list of `{items}`")
        return dict(document)

    def page(self, reply: Reply) -> tuple[list[Row], str | None]:
        document = self.document(reply)
        if _IS_REDACTED.find(document):
            raise self.permanent(
                "auth_failed", "withheld cells that the token may not see. Give its owner access to them"
            )
        if not all(isinstance(record.get("fields"), dict) for record in document["records"]):
            raise self.bad_reply("answered with a record that lacks its `fields`")
        return document["records"], as_text(document.get("offset")) or None

    def _check_fields(self, kind: str, message: str, fields: Iterable[str]) -> None:
        name = next((name for name in fields if f'"{name}"' in message), None)
        field = f"field `{name}`" if name else "field of one of the names that it was sent"
        if kind == "UNKNOWN_FIELD_NAME":
            self.pace()
            hint = did_you_mean(name, self.field_names) if name else ""
            raise self.permanent(
                "bad_configuration",
                f"has no {field}.{hint} Create it, or change the name in `fields` or with `columns`",
            )
        if kind == "INVALID_VALUE_FOR_COLUMN" and message.rstrip(".").endswith("because the field is computed"):
            raise self.permanent("bad_configuration", f"computes its {field} by itself. Leave it out with `columns`")


def error_type(reply: Reply) -> str:
    kind = _ERROR_TYPE.find(reply.json_or_none())
    return kind if isinstance(kind, str) and re.fullmatch(r"[A-Z_]{1,60}", kind) else ""


def field_in_formula(name: str) -> str:
    return "{" + re.sub(r"([\\}])", r"\\\1", name) + "}"


def value_in_formula(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return {None: "BLANK()", True: "TRUE()", False: "FALSE()"}[value]
    if not isinstance(value, str):
        return str(value)
    return "'" + re.sub(r"(['\\])", r"\\\1", value).replace("\n", "\\n") + "'"
