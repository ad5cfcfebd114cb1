"""The `http` destination: how to send one batch to a JSON API, and what its reply means."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from typing import Any
from urllib.parse import quote

from msgspec import Raw
from msgspec.structs import replace

from ...records.errors import TransientError
from ...records.json_rows import JsonRows
from ...records.outcome import Fault, Reason
from ...records.rows import Row, encoder
from ..context import Context
from ..shared.http.api import SAME_METHOD_REDIRECTS, Api, ApiConnector
from ..shared.http.client import Reply, bearer_error
from ..shared.http.documents import Path
from ..shared.http.headers import spent_quota
from ..shared.http.sending import NOT_JSON, ROW_STATUSES, Answer, Unsendable, check_server_error, strict_json
from ..shared.http.templates import as_text
from .results import ResultReader, hints_at_failures
from .rules import Rules
from .settings import ROW_PLACEHOLDER, HttpDestinationSettings

_REASONS: dict[int, Reason] = ROW_STATUSES | {403: "refused_by_policy", 404: "not_found", 410: "not_found"}
# These are about the address or the form of every request, whatever rows it holds.
_ABOUT_THE_REQUEST = (402, 405, 406, 411, 415, 421, 426, 428, 431)
_WEB_PAGE = re.compile(rb"(?is)(\xef\xbb\xbf)?\s*+(?=<).{0,2000}?<(!doctype html|html)")
_SLOT = re.compile(r"%00(\d+)%00")


class HttpDestination(ApiConnector[Api]):
    def __init__(self, settings: HttpDestinationSettings, context: Context) -> None:
        self._settings = settings
        self._fields: list[Path] = []
        self._context = context
        self._unanswered: set[str] = set()  # The keys of requests that may or may not have arrived.
        with_slots = replace(settings, url=self._with_slots(settings.url), path=self._with_slots(settings.path))
        super().__init__(Api(with_slots, context, "destination"))
        self._target = self._api.http.own_target
        self._results = ResultReader(settings.results, context.sync.key) if settings.results else None
        self._rules = Rules(self._api, settings.on_reply)
        self.batch_size = settings.batch_size
        self.keeps_part_of_refused_batches = not settings.all_or_nothing

    @staticmethod
    def only_encodes(settings: Mapping[str, Any]) -> bool:
        return settings.get("batch_size", 1) != 1 and not settings.get("results")

    def send(self, rows: Sequence[Row], batch_id: str) -> Answer:
        try:
            target, body = self._target_for(rows[0]) if self._fields else self._target, self._body_for(rows)
        except Unsendable as error:
            return error.fault
        except (ValueError, RecursionError):
            return NOT_JSON
        reply = self._request(target, body, sha256(f"{batch_id}\n{target}\n".encode() + body).hexdigest())
        if self._rules.apply(reply) or self._forbids_the_row(reply):
            return _fault(reply)
        check_server_error(self.where, reply)
        self._api.http.check_status(reply)
        return self._accepted(rows, reply) if reply.ok else self._refused(reply)

    def delete(self, keys: Sequence[Row], batch_id: str) -> Mapping[int, Fault]:
        """Send one DELETE for each key. If the batch is tried again, repeating those that were answered is harmless."""
        faults = {}
        for index, key in enumerate(keys):
            if index:
                self._context.requests(self.quota).pace()
            if fault := self._deleter._delete(key):
                faults[index] = fault
        return faults

    @cached_property
    def _deleter(self) -> "HttpDestination":
        settings = self._settings
        return HttpDestination(
            replace(settings, path=settings.delete_path or settings.path, results=None), self._context
        )

    def _delete(self, key: Row) -> Fault | None:
        try:
            reply = self._api.send_json("DELETE", self._target_for(key))
        except Unsendable as error:
            return error.fault
        if self._rules.apply(reply):
            return _fault(reply)
        self._api.http.check_status(reply)
        if reply.ok:
            return Fault(reply.status, "refused") if hints_at_failures(reply.json_or_none(), [key]) else None
        return self._refused(reply)

    def _forbids_the_row(self, reply: Reply) -> bool:
        """Whether this is a 403 for one row's own address. The engine fails the run if every row gets one."""
        if reply.status != 403 or not self._fields or bearer_error(reply):
            return False
        return "retry-after" not in reply.headers and not spent_quota(reply.headers)

    def _request(self, target: str, body: bytes, key: str) -> Reply:
        headers = {"Idempotency-Key": key}
        try:
            reply = self._api.http.request(self._settings.method, target, body, headers, follow=SAME_METHOD_REDIRECTS)
        except TransientError:
            self._unanswered.add(key)
            raise
        # This is how a server that honours the key says that the first copy is still being worked on.
        if reply.status == 409 and key in self._unanswered:
            raise self._api.transient("destination_unavailable", "is busy with a request that timed out")
        self._unanswered.discard(key)
        return reply

    def _with_slots(self, template: str) -> str:
        """Each `{row.…}` becomes a numbered slot that comes through the joining and normalising of URLs unchanged."""

        def slot(match: re.Match[str]) -> str:
            self._fields.append(Path(match[1]))
            return f"%00{len(self._fields) - 1}%00"

        return ROW_PLACEHOLDER.sub(slot, template)

    def _target_for(self, row: Row) -> str:
        def value(slot: re.Match[str]) -> str:
            field = self._fields[int(slot[1])]
            found = field.find(row)
            if found is None or isinstance(found, dict | list) or not as_text(found).strip("."):
                raise Unsendable(f"The row has no value at `{field.expression}` that can stand in a path.")
            return quote(as_text(found), safe="")

        return _SLOT.sub(value, self._target)

    def _body_for(self, rows: Sequence[Row]) -> bytes:
        if self.batch_size == 1:
            payload = strict_json(rows[0])
        else:
            payload = rows.array if isinstance(rows, JsonRows) else strict_json(rows)
        return encoder.encode({self._settings.wrap: Raw(payload)}) if self._settings.wrap else payload

    def _accepted(self, rows: Sequence[Row], reply: Reply) -> Mapping[int, Fault]:
        if _WEB_PAGE.match(reply.body):
            raise self._api.refusal("answered with a web page. Check `url`, `path` and `auth`")
        if self._results:
            return self._results.faults(rows, reply)
        document = reply.json_or_none() if reply.body else None
        if reply.status == 207 or hints_at_failures(document, rows):
            raise self._api.permanent(
                "unconfirmed_rows",
                f"answered {reply.status}, but its reply suggests that some rows failed. "
                "Set `results` on the destination, so that Rowcall can tell which",
            )
        return {}

    def _refused(self, reply: Reply) -> Fault:
        status = reply.status
        reason = _REASONS.get(status, "refused")
        if status < 400 or status in _ABOUT_THE_REQUEST or (reason == "not_found" and not self._fields):
            raise self._api.refusal(f"answered {status}. Check `url`, `path`, `method` and `headers`")
        return _fault(reply)


def _fault(reply: Reply) -> Fault:
    return Fault(reply.status, _REASONS.get(reply.status, "refused"), reply.text())
