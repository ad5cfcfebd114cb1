"""Writing to a service that finds its records by a match field, and refuses a batch for one bad row."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar

from ...config.sync import Sync
from ...records.errors import PermanentError, ServerChoked
from ...records.outcome import Fault, Reason
from ...records.rows import Row
from .http.client import Reply

Item = TypeVar("Item")
Answer = Fault | Mapping[int, Fault]

_NEVER_SENT = 0
_ABOUT_ROWS: dict[int, Reason] = {400: "bad_request", 409: "conflict", 413: "too_large", 422: "unprocessable"}
# The engine halves a batch that is refused whole, in order, so a record's last row is the one that stays.
_SAME_RECORD_TWICE = Fault(_NEVER_SENT, "unsendable", gave_up="Two rows of one batch are for the same record.")


class Unsendable(Exception):
    def __init__(self, why: str, reason: Reason = "unsendable") -> None:
        super().__init__(why)
        self.fault = Fault(_NEVER_SENT, reason, gave_up=why)


class Match:
    """The provider's match fields, and where a row's values for them come from."""

    def __init__(self, id_property: str | None, sync: Sync) -> None:
        self.fields = () if not sync.mode.upserts else (id_property,) if id_property else sync.key
        self._id_property = id_property
        self._key = sync.key
        self._mirrors = sync.mode.mirrors

    def named(self, row: Row) -> Row:
        """The row under the provider's names: one that has no field `id_property` gives it the value of its key."""
        name, key = self._id_property, self._key
        if name and key != (name,):
            if name in row and self._mirrors:
                raise PermanentError(
                    "bad_configuration",
                    f"Rows are matched on `{name}`, but `mirror` deletes by `key`, which could name another record. "
                    f"Set `key: [{name}]`.",
                )
            if name not in row and len(key) == 1:
                row = {name if field == key[0] else field: value for field, value in row.items()}
        for field in self.fields:
            if row.get(field) is None or not str(row[field]).strip():
                raise Unsendable(f"The row has no value for the match field `{field}`.", "null_key")
        return row


def send_prepared(
    rows: Sequence[Row],
    prepare: Callable[[Row], Item],
    send: Callable[[list[Item]], Answer],
    record_of: Callable[[Item], Hashable] | None = None,
) -> Answer:
    """Send what `prepare` makes of each row. A row for which it raises Unsendable fails alone."""
    items: dict[int, Item] = {}
    faults: dict[int, Fault] = {}
    for index, row in enumerate(rows):
        try:
            items[index] = prepare(row)
        except Unsendable as error:
            faults[index] = error.fault
        except (ValueError, RecursionError):
            faults[index] = Unsendable("The row holds a value that JSON cannot carry.").fault
    if record_of and len(set(map(record_of, items.values()))) < len(items):
        return _SAME_RECORD_TWICE
    answer = send(list(items.values())) if items else {}
    if isinstance(answer, Fault):
        return answer
    indexes = list(items)
    return faults | {indexes[place]: fault for place, fault in answer.items()}


def check_choke(where: str, reply: Reply) -> None:
    if reply.status == 500 and "retry-after" not in reply.headers:
        gave_up = "The destination failed on this row at every attempt."
        raise ServerChoked(f"{where} answered 500.", Fault(500, "server_error", reply.text(), gave_up))


def refusal(where: str, reply: Reply) -> Fault:
    """For a status that rows can cause. Any other is about the sync."""
    if reply.status not in _ABOUT_ROWS:
        raise PermanentError("destination_refused", f"{where} answered {reply.status}. Check `url` and `headers`.")
    return Fault(reply.status, _ABOUT_ROWS[reply.status], reply.text())


def unconfirmed(reply: Reply, response: str = "") -> Fault:
    return Fault(reply.status, "unconfirmed", response, "The destination's reply did not confirm this row.")
