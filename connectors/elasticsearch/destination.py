"""The `elasticsearch` destination: one bulk request, and what each item of its reply means."""

from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec

from ...records.errors import TransientError
from ...records.outcome import Fault, Reason
from ...records.rows import Row, encoder, to_json
from ..context import Context
from ..shared.http.api import ApiConnector
from ..shared.http.client import Reply
from ..shared.http.sending import Answer, Unsendable, prepare_each, server_error
from ..shared.http.templates import as_text
from .client import Cluster, describe, error_types
from .settings import ElasticsearchDestinationSettings

MAX_ID_BYTES = 512
_METADATA = frozenset({"_id", "_index"})
_REASONS: dict[int, Reason] = {400: "bad_request", 404: "not_found", 409: "conflict", 413: "too_large"}
_ITEM_FIELDS = {"filter_path": "error,items.*.status,items.*.result,items.*.error,items.*.failure_store"}


class _Action(NamedTuple):
    id: str
    lines: bytes


class _Item(msgspec.Struct):
    status: int
    result: str = ""
    error: Any = None
    failure_store: str = ""

    @property
    def may_pass_later(self) -> bool:
        return self.status in (408, 429) or self.status >= 500


class ElasticsearchDestination(ApiConnector[Cluster]):
    def __init__(self, settings: ElasticsearchDestinationSettings, context: Context) -> None:
        sync = context.sync
        super().__init__(Cluster(settings, context, "destination"))
        self._id_fields = settings.implied_key() or (sync.key if sync.mode.upserts else ())
        self._sync_id = context.staging_id
        # The server refuses these inside a document. They are left out only where that loses none of the user's data.
        self._left_out = _METADATA if sync.source.type == "elasticsearch" else _METADATA & set(self._id_fields)
        # What is known of batches that are to be tried again, so that only the rest of each adds to the server's load.
        self._settled: dict[tuple[str, int], dict[int, Fault | None]] = {}
        self.batch_size = settings.batch_size

    def send(self, rows: Sequence[Row], batch_id: str) -> Answer:
        run, _, first = batch_id.rpartition(":")

        def action(index: int, row: Row) -> _Action:
            kept = {name: row[name] for name in row if name not in self._left_out} if self._left_out else row
            document = encoder.encode(kept) + b"\n"
            if self._id_fields:
                return _action("index", self._id_of(row), document)
            # The same in whichever batch this row is sent again, and shared with no other row, even an equal one.
            position = f"{self._sync_id}:{run}:{int(first) + index}:".encode()
            return _action("create", blake2b(position + document, digest_size=15).hexdigest(), document)

        return self._write(rows, batch_id, action)

    def delete(self, keys: Sequence[Row], batch_id: str) -> Answer:
        return self._write(keys, batch_id, lambda _, key: _action("delete", self._id_of(key), b""))

    def clear(self, rows: Sequence[Row], batch_id: str) -> Answer:
        def action(_: int, row: Row) -> _Action:
            blanks = {name: None for name in row if name not in self._id_fields and name not in self._left_out}
            # Otherwise a document that is blank already would be reported as one that a pipeline dropped.
            return _action("update", self._id_of(row), encoder.encode({"doc": blanks, "detect_noop": False}) + b"\n")

        return self._write(rows, batch_id, action)

    def holds_rows(self) -> bool | None:
        if (holds := self._has_searchable_rows()) is False:
            self._api.request("POST", f"{self._api.index_path}/_refresh")
            return self._has_searchable_rows()
        return holds

    def _has_searchable_rows(self) -> bool | None:
        reply = self._api.request("GET", f"{self._api.index_path}/_count", {"terminate_after": "1"})
        if reply.status in (403, 404):
            return None if reply.status == 404 else True  # A user who may only write cannot tell.
        self._api.check(reply)
        document = self._api.http.document(reply)
        return isinstance(document, dict) and bool(document.get("count"))

    def _id_of(self, row: Row) -> str:
        values = [row.get(field) for field in self._id_fields]
        if any(value is None or isinstance(value, dict | list) for value in values):
            raise Unsendable(f"The row has no text or number at `{'`, `'.join(self._id_fields)}` to be its `_id`.")
        text = as_text(values[0]) if len(values) == 1 else to_json(list(map(as_text, values)))
        if not 0 < len(text.encode()) <= MAX_ID_BYTES:
            raise Unsendable(f"The row's `_id` would be empty, or over {MAX_ID_BYTES} bytes.")
        return text

    def _write(self, rows: Sequence[Row], batch_id: str, make_action: Callable[[int, Row], _Action]) -> Answer:
        actions, unsendable = prepare_each(rows, make_action)
        batch = (batch_id, hash(tuple(actions.values())))
        settled = self._settled.setdefault(batch, {})
        pending = {index: action for index, action in actions.items() if index not in settled}
        refusal = self._send(pending, settled) if pending else None
        self._settled.pop(batch, None)
        return refusal or unsendable | {index: fault for index, fault in settled.items() if fault}

    def _send(self, actions: dict[int, _Action], settled: dict[int, Fault | None]) -> Fault | None:
        """Send the actions, and note each final answer in `settled`. Raises if any must be tried again."""
        body = b"".join(action.lines for action in actions.values())
        reply = self._api.request("POST", f"{self._api.index_path}/_bulk", _ITEM_FIELDS, body)
        self._api.check(reply)
        if reply.status in (400, 413):
            return self._refusal(reply.status, reply.text())
        put_off: dict[str, _Item] = {}
        for (index, action), (verb, item) in zip(actions.items(), self._items(reply, len(actions)), strict=True):
            if item.may_pass_later:
                put_off[action.id] = item
            elif action.id not in put_off:  # A later version goes again too, or the earlier one would overwrite it.
                settled[index] = self._fault(verb, item)
        if put_off:
            raise self._not_yet(min(put_off.values(), key=lambda item: item.status == 500))
        return None

    def _items(self, reply: Reply, count: int) -> list[tuple[str, _Item]]:
        if reply.status != 200:
            answer = describe(reply.status, error_types(reply.json_or_none()))
            raise self._api.refusal(f"answered {answer} to a bulk request. Check `url` and `index`")
        document = self._api.http.document(reply)
        try:
            listed = msgspec.convert(document["items"], list[dict[str, _Item]])
        except (msgspec.ValidationError, KeyError, TypeError):
            listed = []
        items = [pair for item in listed for pair in item.items()]
        if len(items) != count:
            raise self._api.bad_reply(f"reported on {len(items)} of {count} rows. Check `url`")
        return items

    def _fault(self, verb: str, item: _Item) -> Fault | None:
        if item.failure_store == "used":
            return Fault(item.status, "refused", gave_up="The document went to the data stream's failure store.")
        if item.result == "noop":
            return Fault(item.status, "refused", gave_up="An ingest pipeline dropped the document.")
        is_done_already = (verb, item.status) in (("create", 409), ("delete", 404), ("update", 404))
        if is_done_already or (200 <= item.status < 300 and not item.error):
            return None
        self._api.check_access(item.status, error_types(item.error))
        return self._refusal(item.status, to_json(item.error) if item.error else "")

    def _refusal(self, status: int, response: str) -> Fault:
        if "op_type of create are allowed in data streams" in response:
            raise self._api.refusal("is a data stream, which takes only `mode: append` with no `id_property`")
        return Fault(status, _REASONS.get(status, "refused"), response)

    def _not_yet(self, item: _Item) -> TransientError:
        message = f"{self.where} answered {describe(item.status, error_types(item.error))} for some rows."
        if item.status == 429:
            return TransientError("rate_limited", f"{message} Lower `concurrency`, and check the cluster's free disk.")
        if item.status == 500:
            return server_error(message, to_json(item.error))
        return TransientError("destination_unavailable", f"{message} Check the cluster's health.")


def _action(verb: str, document_id: str, document: bytes) -> _Action:
    return _Action(document_id, encoder.encode({verb: {"_id": document_id}}) + b"\n" + document)
