"""The `http` source: asks a JSON API for one page, and finds its rows and its next cursor."""

import dataclasses
import re
from collections.abc import Collection, Sequence
from typing import Any, Literal

import msgspec
from xxhash import xxh3_64_hexdigest

from ...records.errors import MaybePastTheEnd, StartOver, SyncError
from ...records.rows import Row, parse_input, parse_json, to_json
from ...records.sources import Number, Page, Paging
from ..context import Context
from ..shared.http.api import Api, ApiConnector
from ..shared.http.client import Reply
from ..shared.http.documents import Path, as_count, as_flag, reports_error, stray_next_field
from ..shared.http.headers import next_link
from ..shared.http.templates import fill_value, since_parameter, with_query
from ..shared.json_columns import ColumnsDecoder
from . import settings as config
from .positions import number_in, renumbered

_STYLES: dict[type, Literal["offset", "page", "keyset", "single"]] = {
    config.Offset: "offset",
    config.PageNumber: "page",
    config.Keyset: "keyset",
    config.OneReply: "single",
}
_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class HttpSource(ApiConnector[Api]):
    def __init__(self, settings: config.HttpSourceSettings, context: Context) -> None:
        paginate = settings.paginate
        settings, context = _with_mark(settings, context)
        self._settings = settings
        self._secrets = context.secrets
        super().__init__(Api(settings, context, "source"))
        self._first_target = self._api.http.own_target
        self._body = fill_value(settings.body, context.parameters)
        self._records = Path(settings.records or "@")
        self._total, self._has_more, self._error_when, self._next = (
            Path(expression) if expression else None
            for expression in (
                settings.total,
                paginate.has_more,
                settings.error_when,
                paginate.field if isinstance(paginate, config.Keyset) else getattr(paginate, "next", None),
            )
        )
        others = [path for path in (self._total, self._has_more, self._error_when, self._next) if path]
        # A path that may look among the rows, such as `data[-1].id`, needs them in the document.
        is_apart = self._records.is_plain and all(path.is_apart_from(self._records) for path in others)
        # With no key, numbered pages are told apart by all that their rows hold.
        needs_values = isinstance(paginate, config.Keyset) or (
            isinstance(paginate, config.Numbered) and not context.sync.key
        )
        takes_columns = context.takes_columns and is_apart and not needs_values
        watched = [*context.sync.key, *context.sync.types]
        self._decoder = RecordsDecoder(self._records.names, watched) if takes_columns else None
        self.paging = Paging(
            style=_STYLES.get(type(paginate), "token"),
            first=paginate.first if isinstance(paginate, config.Numbered) else 0,
            size=paginate.size if isinstance(paginate, config.Numbered) else None,
            overlap=isinstance(paginate, config.Numbered) and paginate.overlap,
            end_status=frozenset(paginate.end_status),
            has_total=bool(settings.total or settings.total_header) and not settings.total_is_estimate,
            total_is_estimate=settings.total_is_estimate,
            result_cap=settings.result_cap,
            is_configured=True,
        )

    def seek(self, link: str | None, number: int, size: int | None) -> Page:
        if link is None:
            return self.fetch(number, size)
        token = self._secrets.reveal(link)
        if isinstance(self._settings.paginate, config.Cursor):
            return self.fetch(to_json(type(parse_json(token))(number)))
        return self.fetch(self._secrets.conceal(renumbered(token, number, size)))

    def fetch(self, position: int | str | None, size: int | None = None) -> Page:
        reply = self._api.http.request(self._settings.method, *self._request_for(position, size))
        self._api.http.check_status(reply)
        if not reply.ok:
            raise self._refusal(reply, in_chain=isinstance(position, str))
        if reply.status == 206 and self.paging.style == "single" and not self.paging.has_total:
            raise self._api.permanent("unproven_end", "answered 206: only part of its rows. Set `paginate`")
        document, rows, label = (None, None, None) if reply.status == 204 else self._decoded(reply)
        token = self._token(reply, document, rows or [])
        if rows and isinstance(position, str) and self.paging.style == "keyset":
            # A parameter that means "from" and not "after" sends the last row again.
            rows = rows[to_json(self._find(self._next, rows[0])) == self._secrets.reveal(position) :]
        header = self._settings.total_header
        total = reply.headers.get(header, "").rpartition("/")[2] if header else self._find(self._total, document)
        return Page(
            rows=rows or [],
            size=len(reply.body),
            next=None if token is None else self._secrets.conceal(token),
            next_number=self._number_in(token) if position is None else None,
            total=as_count(total),
            has_more=as_flag(self._has_more.test(document)) if self._has_more else None,
            list_is_null=rows is None,
            clock=reply.clock,
            label=[label] if label else (),
            stray_next=self._stray_next(reply, document) if token is None and (position is None or not rows) else None,
        )

    def _request_for(self, position: int | str | None, size: int | None) -> tuple[str, bytes | None]:
        paginate, target, body = self._settings.paginate, self._first_target, self._body
        if isinstance(paginate, config.ByParameter):
            value = parse_json(self._secrets.reveal(position)) if isinstance(position, str) else position
            params = {} if value is None else {paginate.param: value}
            if isinstance(paginate, config.Numbered) and paginate.size:
                params[paginate.size_param] = size or paginate.size
            if paginate.send_in == "body":
                body = (body or {}) | params
            else:
                target = with_query(target, params)
        elif isinstance(position, str):
            target = self._secrets.reveal(position)
        if body is None:
            return target, None
        return target, (body if isinstance(body, str) else to_json(body)).encode()

    def _refusal(self, reply: Reply, *, in_chain: bool) -> SyncError:
        status = reply.status
        says_expired = status in (400, 404, 422) and re.search(rb"(?i)expired", reply.body[:4096])
        if in_chain and status not in self.paging.end_status and (status == 410 or says_expired):
            return StartOver(
                "source_shifted", f"{self.where} let its cursor expire ({status}). Larger pages would finish sooner."
            )
        return MaybePastTheEnd(status, f"{self.where} answered {status}. Check `path`, `params` and `paginate`.")

    def _decoded(self, reply: Reply) -> tuple[Any, Sequence[Row] | None, str | None]:
        quick = self._decoder.decode(reply.body) if self._decoder and reply.is_utf8 else None
        document = quick[0] if quick else self._api.http.document(reply)
        self._check_for_errors(reply, document)
        return quick or (document, self._rows(document), None)

    def _check_for_errors(self, reply: Reply, document: Any) -> None:
        if as_flag(self._error_when.find(document)) if self._error_when else reports_error(document, self._records):
            raise self._api.bad_reply(
                f"answered {reply.status} with an error in its body. If its healthy replies look like that, "
                "set `error_when` to a test for real errors"
            )

    def _rows(self, document: Any) -> list[Row] | None:
        rows = self._records.find(document)
        if rows is None and self._records.finds_explicit_null(document):
            return None
        if not isinstance(rows, list):
            location = f"at `{self._records.expression}`" if self._settings.records else "at the top of its reply"
            fields = document.items() if isinstance(document, dict) else ()
            lists = [name for name, value in fields if isinstance(value, list) and re.fullmatch(r"\w{1,30}", name)]
            hint = f", which may be `{lists[0]}`" if lists else ""
            if self._settings.records and not lists:
                hint = f", or to ``{self._records.expression} || `[]` `` if the source leaves out an empty list"
            raise self._api.bad_reply(f"answered with no list {location}. Set `records` to the path of the rows{hint}")
        if set(map(type, rows)) - {dict}:
            raise self._api.bad_reply("answered with rows that are not JSON objects. Check `records`")
        return rows

    def _token(self, reply: Reply, document: Any, rows: Sequence[Row]) -> str | None:
        """The cursor of the next page: a path and query to follow, or the JSON of a value to send back."""
        match self._settings.paginate:
            case config.Link():
                url = self._next_link(reply)
            case config.NextUrl():
                url = self._find(self._next, document)
                if url and not isinstance(url, str):
                    raise self._api.bad_reply("has something other than a URL at `paginate.next`")
            case config.Cursor():
                cursor = self._find(self._next, document)
                return None if cursor is None or cursor is False or cursor == "" else to_json(cursor)
            case config.Keyset():
                return self._last_key(rows) if rows else None
            case _:
                return None
        return self._api.http.target(url, reply.url) if url else None

    def _number_in(self, token: str | None) -> Number | None:
        paginate = self._settings.paginate
        if token is None or isinstance(paginate, config.Keyset):
            return None
        if isinstance(paginate, config.Cursor):
            value = parse_json(token)
            return number_in(f"?{paginate.param}={value}") if str(value).isdecimal() else None
        return number_in(token)

    def _last_key(self, rows: Sequence[Row]) -> str:
        keys = [self._find(self._next, row) for row in rows]
        if keys[-1] is None:
            raise self._api.bad_reply("has a row with nothing at `paginate.field`. Name a field that every row has")
        if len(set(map(str, keys))) < len(keys):
            raise self._api.permanent(
                "unproven_end",
                "has rows that share a value of `paginate.field`, so some could fall between two pages. "
                "Page by a unique field",
            )
        return to_json(keys[-1])

    def _next_link(self, reply: Reply) -> str | None:
        try:
            return next_link(reply.headers.getlist("link"), reply.url)
        except ValueError as error:
            raise self._api.bad_reply(f"sent a Link header that cannot be read: {error}") from None

    def _stray_next(self, reply: Reply, document: Any) -> str | None:
        if self._next_link(reply):
            return "a `next` Link header"
        # Where `next` names a field that is there and null, it is spelt right and has had the last word.
        if self._next and self._next.finds_explicit_null(document):
            return None
        field = stray_next_field(document, cursors=isinstance(self._settings.paginate, config.Cursor))
        return f"the field `{field}`" if field else None

    @staticmethod
    def _find(path: Path | None, document: Any) -> Any:
        return path.find(document) if path else None


def _with_mark(settings: config.HttpSourceSettings, context: Context) -> tuple[config.HttpSourceSettings, Context]:
    """Add the mark as `incremental.param`: wherever `{name}` stands, or else beside the paginator's parameters."""
    name, since = context.sync.incremental and context.sync.incremental.param, since_parameter(context)
    if not name or since is None:
        return settings, context
    if name in settings.parameters_used():
        return settings, dataclasses.replace(context, parameters=context.parameters | {name: since})
    if isinstance(settings.paginate, config.ByParameter) and settings.paginate.send_in == "body":
        return msgspec.structs.replace(settings, body=(settings.body or {}) | {name: since}), context
    return msgspec.structs.replace(settings, params=settings.params | {name: str(since)}), context


class RecordsDecoder:
    """Decodes a reply's rows straight into columns, leaving nested values as they came.

    It learns their fields anew from each page that does not fit the earlier ones.
    """

    def __init__(self, path: Sequence[str], watched: Collection[str] = ()) -> None:
        self._path = path
        self._columns = ColumnsDecoder(in_a_list=True, watched=watched)

    def decode(self, body: bytes) -> tuple[Any, Sequence[Row], str] | None:
        """The document with an empty list in place of its rows, the rows, and a hash of them. None if it is unsound."""
        try:
            document, listed = _without_rows(msgspec.Raw(body), self._path)
            columns = self._columns.decode([listed])
            rows = columns or parse_input(bytes(listed))
        except (ValueError, KeyError, ArithmeticError, RecursionError):
            return None
        if not columns:
            if not isinstance(rows, list) or set(map(type, rows)) - {dict}:
                return None
            if self._columns.learn(rows):  # One page of dicts would turn its whole batch into them.
                rows = self._columns.decode([listed]) or rows
        return document, rows, xxh3_64_hexdigest(listed)


def _without_rows(text: msgspec.Raw, path: Sequence[str]) -> tuple[Any, msgspec.Raw]:
    if not path:
        return [], text
    members = _split(text)
    inner, listed = _without_rows(members[path[0]], path[1:])
    return {name: inner if name == path[0] else parse_input(bytes(part)) for name, part in members.items()}, listed
