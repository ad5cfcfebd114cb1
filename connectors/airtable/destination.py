"""The `airtable` destination: how to write or delete one batch of records, and what the reply means."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from ...records.outcome import Fault
from ...records.rows import Row, parse_json, to_json
from ..context import Context
from ..shared.http.api import ApiConnector
from ..shared.http.client import Reply
from ..shared.http.documents import Path
from ..shared.http.sending import (
    Answer,
    Match,
    Unsendable,
    batch_fault,
    check_server_error,
    send_prepared,
    strict_json,
    unconfirmed,
)
from ..shared.http.templates import as_text
from .client import BATCH_LIMIT, LOST_OFFSET, PAGE_SIZE, Airtable, error_type, field_in_formula, value_in_formula
from .settings import AirtableDestinationSettings

Key = tuple[str, ...]

_SAFE_INTEGER = 2**53
_IS_PARTIAL = Path("details.message == 'partialSuccess'")
_ATTACHMENTS = Path("values(@)[][].url")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*")


class AirtableDestination(ApiConnector[Airtable]):
    batch_size = BATCH_LIMIT

    def __init__(self, settings: AirtableDestinationSettings, context: Context) -> None:
        super().__init__(Airtable(settings, context, "destination"))
        self._match = Match(settings.id_property, context.sync)
        self._typecast = settings.typecast

    def send(self, rows: Sequence[Row], batch_id: str) -> Answer:
        record_of = (lambda cells: str(self._key(cells)).lower()) if self._match.fields else None
        return send_prepared(rows, self._cells, self._write, record_of)

    def delete(self, keys: Sequence[Row], batch_id: str) -> Answer:
        return send_prepared(keys, self._cells, lambda items: self._change_found(items, self._delete))

    def clear(self, rows: Sequence[Row], batch_id: str) -> Answer:
        return send_prepared(rows, self._cells, lambda items: self._change_found(items, self._clear))

    def _cells(self, row: Row) -> Row:
        cells: Row = parse_json(strict_json(self._match.named(row)))
        for value in cells.values():
            may_round = type(value) is Decimal or (type(value) is int and abs(value) > _SAFE_INTEGER)
            if may_round and Decimal(repr(float(Decimal(value)))) != value:
                raise Unsendable("Airtable would round a number of the row. Send it as text.", "inexact_value")
        return cells

    def _key(self, cells: Row) -> Key:
        return tuple(_comparable(cells.get(field)) for field in self._match.fields)

    def _write(self, items: list[Row]) -> Answer:
        body: Row = {"records": [{"fields": cells} for cells in items], "typecast": self._typecast}
        if self._match.fields:
            body["performUpsert"] = {"fieldsToMergeOn": self._match.fields}
        reply = self._api.request("PATCH" if self._match.fields else "POST", body)
        if fault := self._refusal(reply, [name for cells in items for name in cells]):
            return fault
        document = self._api.document(reply)
        records = list({record["id"]: record for record in document["records"]}.values())
        doubtful = [] if len(records) == len(items) else self._not_among(records, items)
        faults = dict.fromkeys(doubtful, unconfirmed(reply))
        if "details" in document and _IS_PARTIAL.find(document):  # It does not say whose attachments failed.
            attaching = [index for index, cells in enumerate(items) if _ATTACHMENTS.find(cells)]
            faults |= dict.fromkeys(attaching or range(len(items)), unconfirmed(reply, to_json(document["details"])))
        return faults

    def _not_among(self, records: list[Row], items: list[Row]) -> list[int]:
        unclaimed, missing = [record.get("fields") or {} for record in records], []
        for index, cells in enumerate(items):
            names = self._match.fields or [name for name, value in cells.items() if value]
            same = [echo for echo in unclaimed if all(_comparable(echo.get(n)) == _comparable(cells[n]) for n in names)]
            if same:
                unclaimed.remove(same[0])
            else:
                missing.append(index)
        return missing

    def _refusal(self, reply: Reply, fields: Sequence[str]) -> Fault | None:
        check_server_error(self.where, reply)
        self._api.check(reply, fields)
        return None if reply.ok else batch_fault(self.where, reply)

    def _delete(self, records: dict[str, Row]) -> Reply:
        return self._api.request("DELETE", params={"records[]": sorted(records)})

    def _clear(self, records: dict[str, Row]) -> Reply:
        blanks = [
            {"id": id, "fields": {name: None for name in cells if name not in self._match.fields}}
            for id, cells in records.items()
        ]
        return self._api.request("PATCH", {"records": blanks})

    def _change_found(self, items: list[Row], change: Callable[[dict[str, Row]], Reply]) -> Answer:
        """Look up the items' records, and call `change` with those that exist, by their ids."""
        keys = list(map(self._key, items))
        found, faults = self._look_up(keys), {}
        for index, key in enumerate(keys):
            if len(found[key]) > 1:
                faults[index] = Unsendable("Several records have this key, so none was changed.", "conflict").fault
            elif not found[key] and any(map(_TIME.fullmatch, key)):
                faults[index] = Unsendable("Airtable rewrites times, so no record can be found by one.").fault
        ids = {index: min(found[key]) for index, key in enumerate(keys) if len(found[key]) == 1}
        if not ids:
            return faults
        self._api.pace()
        reply = change({id: items[index] for index, id in ids.items()})
        if reply.status in (403, 404, 422):  # A record that is gone is answered as a missing permission or bad row is.
            self._api.pace()
            if self._look_up(keys) != found:
                raise self._api.bad_reply("lost a record between finding and changing it")
        if fault := self._refusal(reply, list(items[0])):
            return fault
        records = self._api.document(reply)["records"]
        changed = {record["id"] for record in records if record.get("deleted", "fields" in record)}
        return faults | {index: unconfirmed(reply) for index, id in ids.items() if id not in changed}

    def _look_up(self, keys: list[Key]) -> dict[Key, set[str]]:
        """The ids of the records that hold exactly each key. The formula only narrows the search."""
        fields = list(self._match.fields)
        tests = [f"AND({', '.join(map(_holds, fields, key))})" for key in keys]
        options: Row = {"pageSize": PAGE_SIZE, "fields": fields, "filterByFormula": f"OR({', '.join(tests)})"}
        found: dict[Key, set[str]] = {key: set() for key in keys}
        offsets: list[str | None] = [None]
        while True:
            reply = self._api.list_records(options | {"offset": offsets[-1]})
            if error_type(reply) in LOST_OFFSET:
                raise self._api.bad_reply("let its paging offset expire")
            self._api.check(reply, fields)
            records, offset = self._api.page(reply)
            for record in records:
                found.get(self._key(record["fields"]), set()).add(record["id"])
            if offset is None:
                return found
            if offset in offsets:
                raise self._api.bad_reply("gave an offset that it had given before")
            offsets.append(offset)
            self._api.pace()


def _comparable(value: Any) -> str:
    """A value as text for comparing keys, so that 7, 7.0 and "7" are one."""
    return f"{value.normalize():f}" if isinstance(value, Decimal) else as_text(value)


def _holds(field: str, text: str) -> str:
    cell = f"{field_in_formula(field)} & ''"
    if _DATE.fullmatch(text):  # As text, a date is followed by a time.
        cell = f"LEFT({cell}, {len(text)})"
    return f"({cell}) = {value_in_formula(text)}"
