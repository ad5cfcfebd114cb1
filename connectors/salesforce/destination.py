"""The `salesforce` destination: writes through sObject Collections, whose 200 may still refuse every record."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from ...records.errors import GaveUp, TransientError, bad_configuration
from ...records.outcome import Fault, Reason
from ...records.rows import Row, to_json
from ..context import Context
from ..shared.http.api import ApiConnector
from ..shared.http.client import Reply
from ..shared.http.sending import NEVER_SENT, Answer, Match, batch_fault, send_prepared, strict_json, unconfirmed
from ..shared.http.templates import as_text
from . import soql
from .client import BATCH_LIMIT, MAX_TARGET_BYTES, Field, SalesforceApi, error_code
from .settings import SalesforceDestinationSettings

_REASONS: dict[str, Reason] = {
    "DUPLICATES_DETECTED": "duplicate_key",
    "DUPLICATE_EXTERNAL_ID": "duplicate_key",
    "DUPLICATE_VALUE": "duplicate_key",
    "CANNOT_INSERT_UPDATE_ACTIVATE_ENTITY": "refused_by_trigger",
    "ENTITY_IS_DELETED": "not_found",
    "FIELD_CUSTOM_VALIDATION_EXCEPTION": "check_violation",
    "INVALID_CROSS_REFERENCE_KEY": "missing_reference",
    "INVALID_EMAIL_ADDRESS": "invalid_value",
    "INVALID_OR_NULL_FOR_RESTRICTED_PICKLIST": "invalid_value",
    "MALFORMED_ID": "invalid_value",
    "NUMBER_OUTSIDE_VALID_RANGE": "out_of_range",
    "REQUIRED_FIELD_MISSING": "null_value",
    "STRING_TOO_LONG": "too_large",
    "UNABLE_TO_LOCK_ROW": "conflict",
}
_ABOUT_NAMES = ("INVALID_FIELD", "INVALID_FIELD_FOR_INSERT_UPDATE", "INVALID_TYPE", "JSON_PARSER_ERROR", "NOT_FOUND")
_AUTO_ASSIGN = "Sforce-Auto-Assign"
_GONE: tuple[Reason, ...] = ("not_found", "missing_reference")
_ID = re.compile(r"[A-Za-z0-9]{15}([A-Za-z0-9]{3})?")
_NUMBER = re.compile(r"-?\d+(\.\d+)?", re.ASCII)

Items = dict[int, Any]  # By their index in the batch.


class _Locked(TransientError):
    pass


class SalesforceDestination(ApiConnector[SalesforceApi]):
    batch_size = BATCH_LIMIT

    def __init__(self, settings: SalesforceDestinationSettings, context: Context) -> None:
        super().__init__(SalesforceApi(settings, context, "destination"))
        self._object = settings.object
        # Left to its default, any update would let the org's assignment rules give the record another owner.
        is_chosen = _AUTO_ASSIGN.lower() in map(str.lower, settings.headers)
        self._headers = {} if is_chosen else {_AUTO_ASSIGN: "FALSE"}
        self._sync = context.sync
        self._matching = Match(settings.id_property, context.sync)
        match = next(iter(self._matching.fields), None)
        self._match = "Id" if match and match.lower() == "id" else match

    def send(self, rows: Sequence[Row], batch_id: str) -> Answer:
        return send_prepared(rows, self._record, self._send, self._identity if self._match else None)

    def delete(self, keys: Sequence[Row], batch_id: str) -> Answer:
        return self._change_found(keys, self._remove)

    def clear(self, rows: Sequence[Row], batch_id: str) -> Answer:
        blanks = {name: None for name in rows[0] if name not in self._sync.key}
        record = {"attributes": {"type": self._object}} | blanks

        def update(ids: list[str]) -> Reply:
            self._api.requests.pace()
            return self._write([record | {"Id": id} for id in ids], "Id")

        return self._change_found(rows, update)

    def _send(self, records: list[Row]) -> Answer:
        return self._settle(dict(enumerate(records)), lambda pending: self._write(pending, self._match))

    def _change_found(self, keys: Sequence[Row], change: Callable[[list[str]], Reply]) -> Answer:
        """Look up the keys, and call `change` with the Ids of the records that exist."""
        found = self._find([key[self._sync.key[0]] for key in keys])
        doubtful = Fault(NEVER_SENT, "duplicate_key", gave_up="Several records have this key, so none was changed.")
        faults = {index: doubtful for index, ids in enumerate(found) if len(ids) > 1}
        ids = {index: ids[0] for index, ids in enumerate(found) if len(ids) == 1}
        answer = self._settle(ids, change) if ids else {}
        if isinstance(answer, Fault):
            return answer
        return faults | {index: fault for index, fault in answer.items() if fault.reason not in _GONE}

    def _identity(self, record: Row) -> str:
        """What tells this record from others. Letter case counts in an Id, but usually not in an external ID."""
        text = as_text(record[self._match or ""])
        return text[:15] if self._match == "Id" else text.casefold()

    def _record(self, row: Row) -> Row:
        key = self._sync.key
        record = self._matching.named(
            dict(zip(_spelt(tuple(row), key, self._matching.fields), row.values(), strict=True))
        )
        if self._match:
            record[self._match] = record.pop(self._matching.fields[0])
        for name in _reserved(tuple(record), self._match):
            if name not in key:
                raise bad_configuration(
                    f"The rows have `{name}`, which only Salesforce sets. Rename it with `columns`."
                )
            del record[name]  # It only tells Rowcall which row this is.
        strict_json(record)  # Only to fail a row that cannot be encoded.
        return {"attributes": {"type": self._object}} | record

    def _write(self, records: list[Row], match: str | None) -> Reply:
        path = "composite/sobjects"
        if match and match != "Id":
            path += f"/{quote(self._object, safe='')}/{quote(match, safe='')}"
        body = {"allOrNone": False, "records": records}
        reply = self._api.call("PATCH" if match else "POST", path, body, self._headers)
        if reply.status == 404 or any(f'"{code}"'.encode() in reply.body for code in _ABOUT_NAMES):
            self._check_names(records)
        return reply

    def _remove(self, ids: list[str]) -> Reply:
        self._api.requests.pace()
        return self._api.call("DELETE", f"composite/sobjects?allOrNone=false&ids={','.join(ids)}")

    def _check_names(self, records: list[Row]) -> None:
        """Raise for a field name that would fail every row. The reply names it too, but cannot be shown."""
        described = self._api.describe(self._object).values()
        if self._match and self._match != "Id":
            match = self._api.field(self._object, self._match)
            if not (match.external_id or match.id_lookup):
                raise bad_configuration(
                    f"`{match.name}` is no external ID of `{self._object}`. Name one in `id_property`."
                )
        passed = {"attributes", "Id", self._match or ""}
        parents = {field.relationship_name.lower() for field in described if field.relationship_name}
        for name in dict.fromkeys(name for record in records for name in record):
            if name not in passed and name.lower() not in parents:
                field = self._api.field(self._object, name)
                if not (field.createable or field.updateable):
                    raise bad_configuration(
                        f"This user cannot write `{self._object}.{name}`. Leave it out of `columns`."
                    )

    def _settle(self, items: Items, request: Callable[[list[Any]], Reply]) -> Fault | dict[int, Fault]:
        """Send the items, then retry those that met a lock. The engine's retry would create the others twice."""
        first = self._faults(items, request(list(items.values())))
        if isinstance(first, Fault):
            return first
        faults = first

        def locked() -> Items:
            return {index: items[index] for index, fault in faults.items() if fault.reason == "conflict"}

        def try_locked() -> None:
            pending = locked()
            answer = self._faults(pending, request(list(pending.values())))
            for index in pending:
                del faults[index]
            faults.update(dict.fromkeys(pending, answer) if isinstance(answer, Fault) else answer)
            if locked():
                raise _Locked("destination_unavailable", f"{self.where} could not lock some records.")

        try:
            if locked():
                self._api.requests.make(try_locked, may_park=False)
        except GaveUp as error:
            if not isinstance(error.last, _Locked):
                raise
        return faults

    def _faults(self, items: Items, reply: Reply) -> Fault | dict[int, Fault]:
        if reply.status == 413 or (reply.status == 400 and error_code(reply)):
            return batch_fault(self.where, reply)
        results = self._api.document(reply)
        if not isinstance(results, list) or len(results) != len(items):
            return dict.fromkeys(items, unconfirmed(reply, reply.text()))
        faults = {}
        for index, result in zip(items, results, strict=True):
            match result:
                case {"success": True}:
                    pass
                case {"errors": [{"statusCode": str(code)}, *_] as errors}:
                    faults[index] = Fault(reply.status, _REASONS.get(code, "refused"), to_json(errors))
                case _:
                    faults[index] = unconfirmed(reply, to_json(result))
        return faults

    def _find(self, values: list[Any]) -> list[list[str]]:
        """The Ids of the records that have each of these keys."""
        if self._match == "Id":
            return [[value] if _ID.fullmatch(str(value)) else [] for value in values]
        field = self._api.field(self._object, self._match or "")
        literals = [_literal(field, value) for value in values]
        ids = defaultdict(list)
        for record in self._records_with(field, list(dict.fromkeys(filter(None, literals)))):
            # A query ignores letter case, but a record whose key has changed case is one that the source still has.
            ids[_literal(field, record.get(field.name))].append(record["Id"])
        return [ids[literal] if literal else [] for literal in literals]

    def _records_with(self, field: Field, literals: list[str]) -> list[Row]:
        if not literals:
            return []
        query = f"SELECT Id,{field.name} FROM {self._object} WHERE {field.name} IN ({','.join(literals)})"
        path, half = self._api.query_path(query), len(literals) // 2
        if len(path) > MAX_TARGET_BYTES and half:
            return self._records_with(field, literals[:half]) + self._records_with(field, literals[half:])
        self._api.requests.pace()
        return self._api.all_records(self._api.page(self._api.call("GET", path)))


@lru_cache(maxsize=64)
def _spelt(names: tuple[str, ...], key: tuple[str, ...], matched: tuple[str, ...]) -> list[str]:
    """The names, spelt as the match fields are. Salesforce ignores their letter case, and Postgres lowers it."""
    spelling = {field.lower(): field for field in matched}
    return [name if name in key else spelling.get(name.lower(), name) for name in names]


@lru_cache(maxsize=64)
def _reserved(names: tuple[str, ...], match: str | None) -> list[str]:
    return [name for name in names if name.lower() in ("id", "attributes") and name != match]


def _literal(field: Field, value: Any) -> str | None:
    """The SOQL literal of a value as Salesforce stores it, or None where the field cannot hold it."""
    text = as_text(value).strip()
    if field.type in ("double", "int", "long"):
        text = f"{value:f}" if isinstance(value, Decimal) else text
        return soql.literal(Decimal(text).normalize()) if _NUMBER.fullmatch(text) else None
    return soql.literal(text.lower() if field.type == "email" else text) if text else None
