"""The `http` destination: how to send one batch to a JSON API, and what its reply means."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from ...records.errors import PermanentError, ServerChoked, TransientError
from ...records.outcome import Fault, Reason
from ...records.rows import Row, encoder
from ..context import Context
from ..shared.http.client import HttpClient, Reply
from ..shared.http.documents import Path
from ..shared.http.results import ResultReader, document_or_none, hints_at_failures
from ..shared.http.templates import as_text
from .settings import ROW_PLACEHOLDER, HttpDestinationSettings

NEVER_SENT = 0
_REASONS: dict[int, Reason] = {
    400: "bad_request",
    404: "not_found",
    409: "conflict",
    410: "not_found",
    413: "too_large",
    422: "unprocessable",
}
# These are about the address or the form of every request, whatever rows it holds.
_ABOUT_THE_REQUEST = (402, 405, 406, 411, 415, 421, 426, 428, 431)
_WEB_PAGE = re.compile(rb"(?is)(\xef\xbb\xbf)?\s*+(?=<).{0,2000}?<(!doctype html|html)")
_SLOT = re.compile(r"%00(\d+)%00")


class HttpDestination:
    def __init__(self, settings: HttpDestinationSettings, context: Context) -> None:
        self._settings = settings
        self._fields: list[Path] = []
        self._context = context
        self._unanswered: set[str] = set()  # The keys of requests that may or may not have arrived.
        with_slots = replace(settings, url=self._with_slots(settings.url), path=self._with_slots(settings.path))
        self._client = HttpClient(with_slots, context, "destination")
        self._target = self._client.target(self._client.url, self._client.url)
        self._results = ResultReader(settings.results, context.sync.key) if settings.results else None
        self.where = self._client.where
        self.quota = self._client.quota
        self.batch_size = settings.batch_size

    def send(self, rows: Sequence[Row], place: str) -> Fault | Mapping[int, Fault]:
        try:
            target, body = self._target_for(rows[0]), self._body_for(rows)
        except (ValueError, RecursionError) as error:
            why = str(error) if isinstance(error, _NoPath) else "The row holds a value that JSON cannot carry."
            return Fault(NEVER_SENT, "unsendable", gave_up=why)
        reply = self._request(target, body, sha256(f"{place}\n{target}\n".encode() + body).hexdigest())
        if reply.status == 500 and "retry-after" not in reply.headers:
            gave_up = "The destination failed on this row at every attempt."
            raise ServerChoked(f"{self.where} answered 500.", Fault(500, "server_error", reply.text(), gave_up))
        self._client.check_status(reply)
        return self._accepted(rows, reply) if 200 <= reply.status < 300 else self._refused(reply)

    def delete(self, keys: Sequence[Row], place: str) -> Mapping[int, Fault]:
        """One request a key. Repeating those that were answered does no harm."""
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
            reply = self._client.request("DELETE", self._target_for(key), follow=(307, 308))
        except _NoPath as error:
            return Fault(NEVER_SENT, "unsendable", gave_up=str(error))
        self._client.check_status(reply)
        if 200 <= reply.status < 300:
            return Fault(reply.status, "refused") if hints_at_failures(document_or_none(reply), [key]) else None
        return None if reply.status in (404, 410) else self._refused(reply)

    def close(self) -> None:
        """Connections stay in the process's pool."""

    def _request(self, target: str, body: bytes, key: str) -> Reply:
        try:
            # Any other redirect turns a write into a read, whose 200 would prove nothing.
            reply = self._client.request(
                self._settings.method, target, body, {"Idempotency-Key": key}, follow=(307, 308)
            )
        except TransientError:
            self._unanswered.add(key)
            raise
        # This is how a server that honours the key says that the first copy is still being worked on.
        if reply.status == 409 and key in self._unanswered:
            raise TransientError("destination_unavailable", f"{self.where} is busy with a request that timed out.")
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
                raise _NoPath(f"The row has no value at `{field.expression}` that can stand in a path.")
            return quote(as_text(found), safe="")

        return _SLOT.sub(value, self._target) if self._fields else self._target

    def _body_for(self, rows: Sequence[Row]) -> bytes:
        payload = rows[0] if self.batch_size == 1 else rows
        body = encoder.encode({self._settings.wrap: payload} if self._settings.wrap else payload)
        if b"NaN" in body or b"Infinity" in body:
            msgspec.json.decode(body, type=msgspec.Raw)  # Raises where these stand as numbers, which JSON lacks.
        return body

    def _accepted(self, rows: Sequence[Row], reply: Reply) -> Mapping[int, Fault]:
        if _WEB_PAGE.match(reply.body):
            raise PermanentError(
                "destination_refused", f"{self.where} answered with a web page. Check `url`, `path` and `auth`."
            )
        if self._results:
            return self._results.faults(rows, reply)
        document = document_or_none(reply) if reply.body else None
        if reply.status == 207 or hints_at_failures(document, rows):
            raise PermanentError(
                "unconfirmed_rows",
                f"{self.where} answered {reply.status}, but its reply suggests that some rows failed. "
                "Set `results` on the destination, so that Rowcall can tell which.",
            )
        return {}

    def _refused(self, reply: Reply) -> Fault:
        status = reply.status
        reason = _REASONS.get(status, "refused")
        if status < 400 or status in _ABOUT_THE_REQUEST or (reason == "not_found" and not self._fields):
            raise PermanentError(
                "destination_refused", f"{self.where} answered {status}. Check `url`, `path`, `method` and `headers`."
            )
        return Fault(status, reason, reply.text())


class _NoPath(ValueError):
    pass
