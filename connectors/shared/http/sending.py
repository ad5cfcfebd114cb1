"""What destinations over HTTP share: preparing a batch's rows for a request, and the faults that a reply gives."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec

from ....config.sync import Sync
from ....records.errors import PermanentError, ServerChoked, bad_configuration
from ....records.outcome import Fault, Reason
from ....records.rows import Row, encoder
from .client import Reply

Item = TypeVar("Item")
Answer = Fault | Mapping[int, Fault]  # One fault for the whole batch, or those of single rows by their index.

NEVER_SENT = 0  # The code of a fault that Rowcall found before any request.
ROW_STATUSES: dict[int, Reason] = {400: "bad_request", 409: "conflict", 413: "too_large", 422: "unprocessable"}
NOT_JSON = Fault(NEVER_SENT, "unsendable", gave_up="The row holds a value that JSON cannot carry.")
# The engine halves a batch that is refused whole, in order, so a record's last row is the one that stays.
_SAME_RECORD_TWICE = Fault(NEVER_SENT, "unsendable", gave_up="Two rows of one batch are for the same record.")


class Unsendable(Exception):
    """Raised for a row that cannot go into a request, which then fails alone."""

    def __init__(self, why: str, reason: Reason = "unsendable") -> None:
        super().__init__(why)
        self.fault = Fault(NEVER_SENT, reason, gave_up=why)


class Match:
    """The fields by which a provider finds the record to update: `id_property`, or else the sync's key."""

    def __init__(self, id_property: str | None, sync: Sync) -> None:
        self.fields = () if not sync.mode.upserts else (id_property,) if id_property else sync.key
        self._id_property = id_property
        self._key = sync.key
        self._mirrors = sync.mode.mirrors

    def named(self, row: Row) -> Row:
        """The row with its match fields filled in. If it lacks `id_property`, its key is renamed to that."""
        name, key = self._id_property, self._key
        if name and key != (name,):
            if name in row and self._mirrors:
                raise bad_configuration(
                    f"Rows are matched on `{name}`, but `mirror` deletes by `key`, which could name another record. "
                    f"Set `key: [{name}]`."
                )
            if name not in row and len(key) == 1:
                row = {name if field == key[0] else field: value for field, value in row.items()}
        for field in self.fields:
            if row.get(field) is None or not str(row[field]).strip():
                raise Unsendable(f"The row has no value for the match field `{field}`.", "null_key")
        return row


def strict_json(value: Any) -> bytes:
    """Encode a value as JSON. Raises ValueError for NaN and Infinity, which JSON lacks."""
    body = encoder.encode(value)
    if b"NaN" in body or b"Infinity" in body:
        msgspec.json.decode(body, type=msgspec.Raw)  # Passes where they are only words in a text.
    return body


def prepare_each(rows: Sequence[Row], prepare: Callable[[int, Row], Item]) -> tuple[dict[int, Item], dict[int, Fault]]:
    """What `prepare` makes of each row, and the faults of the rows that it cannot take, both by index."""
    items: dict[int, Item] = {}
    faults: dict[int, Fault] = {}
    for index, row in enumerate(rows):
        try:
            items[index] = prepare(index, row)
        except Unsendable as error:
            faults[index] = error.fault
        except (ValueError, RecursionError):
            faults[index] = NOT_JSON
    return items, faults


def send_prepared(
    rows: Sequence[Row],
    prepare: Callable[[Row], Item],
    send: Callable[[list[Item]], Answer],
    record_of: Callable[[Item], Hashable] | None = None,
) -> Answer:
    """Send what `prepare` makes of each row. With `record_of`, refuse a batch that names one record twice."""
    items, faults = prepare_each(rows, lambda _, row: prepare(row))
    if record_of and len(set(map(record_of, items.values()))) < len(items):
        return _SAME_RECORD_TWICE
    answer = send_some(items, send)
    return answer if isinstance(answer, Fault) else faults | answer


def send_some(items: Mapping[int, Item], send: Callable[[list[Item]], Answer]) -> Fault | dict[int, Fault]:
    """Send part of a batch, given by index, and return its faults under the same indexes."""
    answer, indexes = send(list(items.values())) if items else {}, list(items)
    return answer if isinstance(answer, Fault) else {indexes[number]: fault for number, fault in answer.items()}


def check_server_error(where: str, reply: Reply) -> None:
    """Raise for a bare 500, so that the engine finds out whether a row is its cause."""
    if reply.status == 500 and "retry-after" not in reply.headers:
        raise server_error(f"{where} answered 500.", reply.text())


def server_error(message: str, response: str) -> ServerChoked:
    gave_up = "The destination failed on this row at every attempt."
    return ServerChoked(message, Fault(500, "server_error", response, gave_up))


def batch_fault(where: str, reply: Reply) -> Fault:
    """The fault of a batch that was refused whole. Raises for a status that no row can have caused."""
    if reply.status not in ROW_STATUSES:
        raise PermanentError("destination_refused", f"{where} answered {reply.status}. Check `url` and `headers`.")
    return Fault(reply.status, ROW_STATUSES[reply.status], reply.text())


def unconfirmed(reply: Reply, response: str = "") -> Fault:
    return Fault(reply.status, "unconfirmed", response, "The destination's reply did not confirm this row.")
