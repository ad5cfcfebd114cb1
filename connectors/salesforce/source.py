"""The `salesforce` source: one SOQL query, followed through `nextRecordsUrl`.

A cursor counts its records when it opens, and may leave out those that are deleted later, which looks just like a
loss. So a page that falls short is not used: a new query goes on after the last Id, and brings a count of its own.
"""

import re
import textwrap
from datetime import UTC, datetime
from typing import Any

import msgspec

from ...records.errors import StartOver, bad_configuration
from ...records.rows import Row, to_json
from ...records.sources import Page, Paging
from ..context import Context
from ..shared.http.api import ApiConnector
from ..shared.http.client import Reply
from . import soql
from .client import MAX_TARGET_BYTES, Result, SalesforceApi, error_code
from .settings import SalesforceSourceSettings

_SMALLEST_PAGE, _LARGEST_PAGE = 200, 2000
_OFFSET = re.compile(r"-(\d{1,12})$")  # How many of its records a cursor has passed, at the end of its URL.
_NO_ORDER = ("__x", "__b", "__dlm", "__dll")  # External, big and Data Cloud objects, whose Ids are made up or absent.
_NUMBERS = ("int", "long", "double", "currency", "percent")


class _Position(msgspec.Struct, frozen=True, kw_only=True):
    path: str
    by_id: bool  # The query is for ids alone, since the fields are too many for a URL.
    after: str | None  # The last Id that was read, "" before the first, or None where a query cannot go on from it.
    read: int = 0  # From all cursors.
    passed: int = 0  # By this cursor.


class SalesforceSource(ApiConnector[SalesforceApi]):
    def __init__(self, settings: SalesforceSourceSettings, context: Context) -> None:
        self._settings = settings
        self._context = context
        super().__init__(SalesforceApi(settings, context, "source"))
        self._query = soql.bind(settings.query, context.parameters) if settings.query else None
        words = soql.outer_words(self._query or "")
        self._object = settings.object or (words[1][0] if len(words) > 1 else "")
        self._cursor_field = context.sync.incremental.field if context.sync.incremental else None
        self.paging = Paging(
            style="token",
            has_total=not settings.total_is_estimate,
            total_is_estimate=settings.total_is_estimate,
            is_snapshot=True,
        )

    def fetch(self, position: int | str | None) -> Page:
        at = msgspec.json.decode(position, type=_Position) if isinstance(position, str) else self._open()
        try:
            return self._page(at)
        except StartOver:
            if not at.after:
                raise
        self._api.requests.pace()
        return self._page(self._open(at.after, at.read))

    def _open(self, after: str = "", read: int = 0) -> _Position:
        query = self._query or f"SELECT {','.join(self._fields())} FROM {self._object}"
        by_id = not self._query and len(self._api.query_path(query)) > MAX_TARGET_BYTES
        if by_id:
            query = f"SELECT Id FROM {self._object}"
        is_sorted = soql.may_be_sorted_by_id(query) and self._has_ordered_ids()
        for condition in filter(None, [self._changed(), after and f"Id > {soql.literal(after)}"]):
            query = soql.narrowed(query, condition)
        path = self._api.query_path(query + " ORDER BY Id" * is_sorted, include_deleted=self._settings.include_deleted)
        return _Position(path=path, by_id=by_id, after=after if is_sorted else None, read=read)

    def _has_ordered_ids(self) -> bool:
        field = None if self._object.lower().endswith(_NO_ORDER) else self._api.describe(self._object).get("id")
        return bool(field and field.sortable and field.filterable)

    def _page(self, at: _Position) -> Page:
        size = _SMALLEST_PAGE if at.by_id else min(max(self._settings.page_size, _SMALLEST_PAGE), _LARGEST_PAGE)
        reply = self._api.call("GET", at.path, None, {"Sforce-Query-Options": f"batchSize={size}"})
        self._name_the_unknown(reply)
        result = self._api.page(reply)
        listed, path = result.records, self._api.next_path(result)
        passed, offset = at.passed + len(listed), _OFFSET.search(path or "")
        self._check_whole(at, result, int(offset[1]) if offset and at.after is not None else 0)
        records, extra_bytes = self._retrieve(listed) if at.by_id else (listed, 0)
        read, after = at.read + len(records), None
        if offset and at.after is not None:  # With no offset, a later shortfall could lie before this page.
            after = listed[-1].get("Id") if listed else at.after
        following = path and _Position(path=path, by_id=at.by_id, after=after, read=read, passed=passed)
        return Page(
            rows=list(map(self._plain, records)),
            size=len(reply.body) + extra_bytes,
            next=msgspec.json.encode(following).decode() if following else None,
            total=read + result.total_size - passed,
            label=[at.path] if records and "Id" not in records[0] else (),  # Such pages may well look the same.
            clock=reply.clock,
        )

    def _check_whole(self, at: _Position, result: Result, offset: int) -> None:
        given, counted = at.passed + len(result.records), result.total_size if result.done else offset
        if given >= counted or self._settings.total_is_estimate:
            return
        what = f"gave {given:,} of the {counted:,} records that its cursor counted"
        if not at.passed:
            raise self._api.bad_reply(what)
        raise StartOver(
            "count_mismatch",
            f"{self.where} {what}, as it does when some are deleted during the read. Select `Id`, with no ORDER BY or "
            "LIMIT, so that the read can go on from the last one.",
        )

    def _fields(self) -> list[str]:
        described = self._api.describe(self._object)
        if not self._settings.fields:
            # A file's content comes only as a link, and makes Salesforce send one record a page.
            return [field.name for field in described.values() if field.type != "base64"]
        names = filter(None, ["Id", *self._settings.fields, self._cursor_field])
        return list(dict.fromkeys(name if "." in name else self._api.field(self._object, name).name for name in names))

    def _changed(self) -> str | None:
        if not self._cursor_field:
            return None
        field, since = self._api.field(self._object, self._cursor_field), self._context.since
        if field.name != self._cursor_field or field.type not in ("datetime", "date", *_NUMBERS):
            raise bad_configuration(
                f"`incremental.field` must be a date, time or number, in Salesforce's own letter case. "
                f"`{field.name}` is of type {field.type}."
            )
        if since is None or isinstance(since, datetime) == (field.type in _NUMBERS):
            return None  # Where the field is a number that stands for a time, all is read, which does no harm.
        if isinstance(since, datetime):
            moment = since.astimezone(UTC).replace(microsecond=0, tzinfo=None)
            bound = moment.date().isoformat() if field.type == "date" else f"{moment.isoformat()}Z"
        else:
            bound = soql.literal(since)
        # Asking for null keeps Salesforce from using its index, so it is asked only where it can occur.
        return f"{field.name} >= {bound}" + f" OR {field.name} = null" * field.nillable

    def _name_the_unknown(self, reply: Reply) -> None:
        """Raise an error that names the query's unknown object or field. The reply's text may quote values."""
        code = error_code(reply)
        if not (self._query and self._object and code in ("INVALID_TYPE", "INVALID_FIELD")):
            return
        self._api.describe(self._object)
        for name in soql.plain_fields(self._query):
            self._api.field(self._object, name)

    def _retrieve(self, listed: list[Row]) -> tuple[list[Row], int]:
        """Fetch the listed records in full. One that is deleted or hidden comes as null, and is left out."""
        records: list[Row] = []
        size = 0
        for start in range(0, len(listed), _SMALLEST_PAGE):
            ids = [record.get("Id") for record in listed[start : start + _SMALLEST_PAGE]]
            body = {"ids": ids, "fields": self._fields()}
            self._api.requests.pace()
            reply = self._api.call("POST", f"composite/sobjects/{self._object}", body)
            found = self._api.document(reply)
            if not isinstance(found, list) or len(found) != len(ids):
                raise self._api.bad_reply("answered a list of ids with another number of records")
            absent = [id for id, record in zip(ids, found, strict=True) if record is None]
            deleted = self._query_deleted(absent) if absent and self._settings.include_deleted else {}
            records += filter(None, (record or deleted.get(id) for id, record in zip(ids, found, strict=True)))
            size += len(reply.body) + len(to_json(list(deleted.values())))
        return records, size

    def _query_deleted(self, ids: list[Any]) -> dict[Any, Row]:
        """Read deleted and archived records, by Id. Only a query finds them, so it takes some fields at a time."""
        rest = f" FROM {self._object} WHERE Id IN ({','.join(map(soql.literal, ids))})"
        room = MAX_TARGET_BYTES - len(self._api.query_path(f"SELECT Id{rest}", include_deleted=True))
        records: dict[Any, Row] = {id: {} for id in ids}
        for names in textwrap.wrap(" ".join(name for name in self._fields() if name != "Id"), room):
            self._api.requests.pace()
            path = self._api.query_path(f"SELECT Id,{names.replace(' ', ',')}{rest}", include_deleted=True)
            parts = self._api.all_records(self._api.page(self._api.call("GET", path)))
            # One that is purged between two queries is left out whole.
            records = {part["Id"]: _joined(records[part["Id"]], part) for part in parts if part.get("Id") in records}
        return records

    def _plain(self, record: Row) -> Row:
        return {
            name: self._nested(value) if isinstance(value, dict) else value
            for name, value in record.items()
            if name != "attributes"
        }

    def _nested(self, value: dict[str, Any]) -> Any:
        if "records" in value and "attributes" not in value:
            return list(map(self._plain, self._api.all_records(self._api.result(value))))
        return self._plain(value)


def _joined(first: Any, second: Any) -> Any:
    """Two parts of a record as one. Each may have some fields of the same parent."""
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return first | {name: _joined(first.get(name), value) for name, value in second.items()}
