"""The `hubspot` destination: how to write or archive one batch of CRM records, and what the reply means."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from ...records.errors import bad_configuration
from ...records.outcome import Fault, Reason
from ...records.rows import Row, encoder, parse_json, to_json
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
    send_some,
    unconfirmed,
)
from ..shared.http.templates import as_text
from .client import BATCH_LIMIT, RECORD_ID, Hubspot, by_property, error_in, missing_ids, properties_of
from .settings import HubspotDestinationSettings

Properties = dict[str, str]

_REASONS: dict[str, Reason] = {
    "VALIDATION_ERROR": "invalid_value",
    "CONFLICT": "conflict",
    "OBJECT_ALREADY_EXISTS": "conflict",
    "OBJECT_NOT_FOUND": "not_found",
}
_TRACE_IDS = Path("[context.objectWriteTraceId][]")
_IDS = Path("[context.ids, context.id][]")
_DETAILS = Path("errors[].[code, context.propertyName[0]]")
_MAX_EXPONENT = 1000


class HubspotDestination(ApiConnector[Hubspot]):
    batch_size = BATCH_LIMIT

    def __init__(self, settings: HubspotDestinationSettings, context: Context) -> None:
        super().__init__(Hubspot(settings, context, "destination"))
        self._match = Match(settings.id_property, context.sync)
        self._id_property = self._match.fields[0] if self._match.fields else ""

    def send(self, rows: Sequence[Row], batch_id: str) -> Answer:
        record_of = self._record_of if self._id_property else None
        return send_prepared(rows, self._properties, lambda items: self._write(items, self._id_property), record_of)

    def clear(self, rows: Sequence[Row], batch_id: str) -> Answer:
        return send_prepared(rows, self._properties, self._clear, self._record_of)

    def delete(self, keys: Sequence[Row], batch_id: str) -> Answer:
        return send_prepared(keys, lambda key: _text(self._match.named(key)[self._id_property]), self._archive)

    def _properties(self, row: Row) -> Properties:
        properties = {name: it if type(it) is str else _text(it) for name, it in self._match.named(row).items()}
        encoder.encode(properties)  # Raises for half a surrogate pair.
        if self._id_property:
            properties[self._id_property] = self._as_stored(properties[self._id_property])
        return properties

    def _record_of(self, item: Properties) -> str:
        return item[self._id_property].strip().lower()

    def _as_stored(self, key: str) -> str:
        return key.strip().lower() if self._id_property == "email" else key

    def _key_of(self, record: Row, match: str) -> str | None:
        key = record.get("id") if match == RECORD_ID else properties_of(record).get(match)
        return None if key is None else self._as_stored(str(key))

    def _write(self, items: list[Properties], match: str) -> Answer:
        inputs: list[Row] = [{"objectWriteTraceId": f"row-{n}", "properties": item} for n, item in enumerate(items)]
        action = {"": "create", RECORD_ID: "update"}.get(match, "upsert")
        keys = [item.get(match, "") for item in items]
        for entry, key in zip(inputs, keys, strict=True):
            entry |= {"associations": []} if action == "create" else {"id": key} | by_property(match)
            if action == "update":
                del entry["properties"][RECORD_ID]
        reply = self._api.request(f"{self._api.objects}/batch/{action}", {"inputs": inputs})
        names = set[str]().union(*items)
        return self._refusal(reply, names, match) or self._faults(reply, keys, match)

    def _refusal(self, reply: Reply, names: set[str], match: str) -> Fault | None:
        check_server_error(self.where, reply)
        self._api.check(reply)
        document = error_in(reply)
        for error in [document, *_errors(document)]:
            self._check_is_about_rows(error, names)
        if reply.status == 404 and match == RECORD_ID:
            return Fault(404, "not_found", reply.text())
        return None if reply.ok else batch_fault(self.where, reply)

    def _check_is_about_rows(self, error: Row, names: set[str]) -> None:
        if str(error.get("message")).startswith("Unable to perform update/upsert by non-unique"):
            raise self._api.permanent(
                "bad_configuration",
                f"cannot match records on `{self._id_property}`, which is not a unique property. "
                "Set `id_property` to one that requires unique values, or to `email` for contacts",
            )
        for code, property in _property_errors(error):
            for name in (name for name in names if name.lower() == str(property).lower()):
                if code == "PROPERTY_DOESNT_EXIST":
                    raise self._api.unknown_property(name, "Create it, or rename or drop the field with `columns`.")
                if code == "READ_ONLY_VALUE":
                    raise bad_configuration(
                        f"The property `{name}` of {self.where} is read-only. Leave it out with `columns`."
                    )

    def _faults(self, reply: Reply, keys: list[str], match: str) -> dict[int, Fault]:
        """Match results and errors to the rows sent. They come in any order, and an error may lack any field."""
        document = self._api.document(reply)
        by_trace = {f"row-{index}": index for index in range(len(keys))}
        by_key = {self._as_stored(key): index for index, key in enumerate(keys) if key}
        faults: dict[int, Fault] = {}
        unplaced = []
        for error in _errors(document):
            named = [by_trace.get(str(trace)) for trace in _TRACE_IDS.find(error) or ()]
            named = named or [by_key.get(self._as_stored(str(key))) for key in _IDS.find(error) or ()]
            fault = Fault(reply.status, _REASONS.get(str(error.get("category")), "refused"), to_json(error))
            faults |= {index: fault for index in named if index is not None}
            if not set(named) - {None}:
                unplaced.append(error)
        doubtful, nameless = set(range(len(keys))) - faults.keys(), set()
        for result in document["results"]:
            trace, key = result.get("objectWriteTraceId"), self._key_of(result, match)
            doubtful -= {by_trace.get(str(trace), by_key.get(key or ""))}
            if trace is None and key is None and result.get("id"):
                nameless.add(str(result["id"]))
        # Results that name no input can still be counted.
        if len(nameless) == len(doubtful) and not unplaced:
            return faults
        return faults | dict.fromkeys(doubtful, unconfirmed(reply, to_json(unplaced) if unplaced else ""))

    def _clear(self, items: list[Properties]) -> Answer:
        found = self._look_up([item[self._id_property] for item in items])
        if isinstance(found, Fault):
            return found
        updates = {
            index: {name: "" for name in item if name != self._id_property} | {RECORD_ID: found[key]}
            for index, item in enumerate(items)
            if (key := item[self._id_property]) in found
        }
        if not updates:
            return {}
        self._api.pace()
        return send_some(updates, lambda blanks: self._write(blanks, RECORD_ID))

    def _archive(self, keys: list[str]) -> Answer:
        found = self._look_up(keys)
        if isinstance(found, Fault):
            return found
        if not found:
            return {}
        self._api.pace()
        reply = self._api.request(f"{self._api.objects}/batch/archive", {"inputs": [{"id": i} for i in found.values()]})
        fault = self._refusal(reply, set(), self._id_property)
        return fault or ({} if reply.status == 204 else unconfirmed(reply, reply.text()))

    def _look_up(self, keys: list[str]) -> Fault | dict[str, str]:
        """The id of each key's record, where it has one."""
        wanted = list(dict.fromkeys(map(self._as_stored, keys)))
        reply = self._api.read_batch(wanted, [self._id_property], self._id_property)
        if fault := self._refusal(reply, {self._id_property}, self._id_property):
            return fault
        document = self._api.document(reply)
        # A lookup also finds a record by a second e-mail address or a merged id. That is another record, and stays.
        found = {self._key_of(record, self._id_property): record.get("id") for record in document["results"]}
        unexplained = set(wanted) - found.keys() - set(map(self._as_stored, missing_ids(document)))
        failed = any(error.get("category") != "OBJECT_NOT_FOUND" for error in _errors(document))
        if None in found or None in found.values() or (unexplained and (failed or found.keys() <= set(wanted))):
            return unconfirmed(reply, reply.text())  # Of the whole batch, so the engine asks about fewer keys.
        return {key: str(found[key]) for key in wanted if key in found}


def _errors(document: Row) -> list[Row]:
    errors = document.get("errors")
    return [error for error in errors if isinstance(error, dict)] if isinstance(errors, list) else []


def _property_errors(error: Row) -> Iterator[Sequence[Any]]:
    """Pairs of a code and a property, which HubSpot gives as fields or as JSON inside its message."""
    yield from _DETAILS.find(error) or ()
    before, _, listed = str(error.get("message")).partition(": ")
    if before == "Property values were not valid":
        with suppress(ValueError, TypeError, KeyError):
            yield from [(item["error"], item["name"]) for item in parse_json(listed)]


def _text(value: Any) -> str:
    """A value as HubSpot's text. Every property is text, and an empty one clears it."""
    if type(value) is str:
        return value
    if isinstance(value, float | Decimal):
        number = Decimal(str(value))
        if not number.is_finite() or abs(number.adjusted()) > _MAX_EXPONENT:
            raise Unsendable("The row holds a number that HubSpot cannot store.", "out_of_range")
        return f"{number:f}"
    if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
        choices = [_text(item) for item in value]
        if any(";" in choice or not choice for choice in choices):
            raise Unsendable("HubSpot parts a list at `;`, so no item may hold one or be empty.", "invalid_value")
        return ";".join(choices)
    if isinstance(value, list | dict):
        return to_json(value)
    return as_text(value if isinstance(value, str | int | None) else parse_json(encoder.encode(value)))
