"""The `http` source: asks an API for one page, and finds its rows and its next cursor."""

import dataclasses
import re
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, Literal
from urllib.parse import parse_qsl, urlsplit

import msgspec
from xxhash import xxh3_64_hexdigest

from ...records.errors import MaybePastTheEnd, StartOver, SyncError
from ...records.rows import Row, parse_input, parse_json, to_json
from ...records.sources import Number, Packed, Page, Paging
from ..context import Context
from ..shared.http.api import Api, ApiConnector
from ..shared.http.client import Reply
from ..shared.http.documents import Path, as_count, as_flag, reports_error, stray_next_field
from ..shared.http.headers import next_link
from ..shared.http.templates import fill_value, since_parameter, with_members, with_query
from ..shared.json_columns import ColumnsDecoder
from . import hints
from . import settings as config
from .formats import MEDIA_TYPES, Decoder, format_of
from .items import ItemFinder
from .positions import number_in, renumbered
from .records import Records, Unread
from .rules import Rules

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
        settings, context = _with_times(settings, context)
        if accepted := MEDIA_TYPES.get(settings.format or ""):
            settings = msgspec.structs.replace(settings, headers={"Accept": accepted} | settings.headers)
        self._settings = settings
        self._secrets = context.secrets
        super().__init__(Api(settings, context, "source"))
        self._first_target = self._api.http.own_target
        self._body = fill_value(settings.body, context.parameters)
        self._records = self._plain_records = Records(settings.records)
        self._lists_scalars: bool | None = None
        self._requests = context.requests
        self._formats = Decoder(self._api, settings, context)
        self._finder = ItemFinder(self._api, settings, self._records, context.sync.key)
        self._rules = Rules(self._api, settings.on_reply, self._formats.document_or_none)
        self._next_header: str | None = getattr(paginate, "next_header", None)
        self._total, self._has_more, self._error_when, self._next = (
            Path(expression) if isinstance(expression, str) else None
            for expression in (
                settings.total,
                paginate.has_more,
                settings.error_when,
                paginate.field if isinstance(paginate, config.Keyset) else getattr(paginate, "next", None),
            )
        )
        others = [path for path in (self._total, self._has_more, self._error_when, self._next) if path]
        # A path that may look among the rows, such as `data[-1].id`, needs them in the document.
        is_apart = self._records.path.is_plain and all(path.is_apart_from(self._records.path) for path in others)
        # With no key, numbered pages are told apart by all that their rows hold.
        needs_values = isinstance(paginate, config.Keyset) or (
            isinstance(paginate, config.Numbered) and not context.sync.key
        )
        takes_columns = context.takes_columns and is_apart and not (needs_values or settings.key_as)
        watched = [*context.sync.key, *context.sync.types]
        self._decoder = RecordsDecoder(self._records.path.names, watched) if takes_columns else None
        is_total_settled = settings.total is not None or settings.total_header or settings.total_is_estimate
        self._seeks_total = self._records.is_split and not is_total_settled
        self.paging = Paging(
            style=_STYLES.get(type(paginate), "token"),
            first=paginate.first if isinstance(paginate, config.Numbered) else 0,
            size=paginate.size if isinstance(paginate, config.Numbered) else None,
            overlap=isinstance(paginate, config.Numbered) and paginate.overlap,
            end_status=frozenset(paginate.end_status),
            has_total=bool(settings.total or settings.total_header) and not settings.total_is_estimate,
            has_more_test=bool(paginate.has_more),
            total_is_estimate=settings.total_is_estimate,
            result_cap=settings.result_cap,
            window=settings.windows.size if settings.windows else None,
            is_nested=self._records.is_nested,
            is_configured=True,
        )

    def reread(self, body: bytes, reading: bytes) -> Row:
        if reading.startswith(b"{"):  # The options that a line of CSV or JSON Lines was read with.
            from ..files.source.csv_reader import cells_in
            from ..shared.tabular.rereading import reread

            return reread(body, reading, cells_in)
        return self._records.reread(body, reading)

    def seek(self, link: str | None, number: int, size: int | None) -> Page:
        if link is None:
            return self.fetch(number, size)
        token = self._secrets.reveal(link)
        if isinstance(self._settings.paginate, config.Cursor):
            return self.fetch(to_json(type(parse_json(token))(number)))
        return self.fetch(self._secrets.conceal(renumbered(token, number, size)))

    def fetch(self, position: int | str | None, size: int | None = None) -> Page:
        reply = self._api.http.request(self._settings.method, *self._request_for(position, size))
        is_end = self._rules.apply(reply)
        if is_end and not self._has_items(reply):
            return Page(rows=[], has_more=False, clock=reply.clock)
        self._api.http.check_status(reply)
        if not reply.ok:
            raise self._refusal(reply, in_chain=isinstance(position, str))
        if reply.status == 206 and self.paging.style == "single" and not self.paging.has_total:
            raise self._api.permanent("unproven_end", "answered 206: only part of its rows. Choose a `paginate.type`")
        is_first = position in (None, self.paging.first)
        document, items, label = (None, None, None) if reply.status == 204 else self._decoded(reply, is_first=is_first)
        rows = items or []
        if rows and isinstance(position, str) and self.paging.style == "keyset":
            new = self._past_the_key(rows, position)
            rows, token = new, self._token(reply, document, rows if new or not isinstance(rows[0], Packed) else [])
        else:
            token = self._token(reply, document, rows)
        header = self._settings.total_header
        total = reply.headers.get(header, "").rpartition("/")[2] if header else self._find(self._total, document)
        stray = self._stray_next(reply, document) if token is None and (position is None or not rows) else None
        is_packed = self._records.is_nested or (
            isinstance(rows, list) and not {Packed, Unread}.isdisjoint(map(type, rows))
        )
        has_more = as_flag(self._has_more.test(document)) if self._has_more else None
        return Page(
            rows=rows,
            size=len(reply.body),
            next=None if token is None else self._secrets.conceal(token),
            next_number=self._number_in(token),
            total=as_count(total),
            hinted_total=self._likely_total(reply, document) if self._seeks_total else None,
            has_more=False if is_end else has_more,
            list_is_null=items is None,
            clock=reply.clock,
            label=[label] if label else (),
            stray_next=stray and stray[0],
            stray_advice=stray and stray[1],
            unpack=self._records.unpack if is_packed else None,
        )

    def _has_items(self, reply: Reply) -> bool:
        """Whether a reply that ends the read has rows of its own."""
        if not reply.ok:
            return False
        if self._formats.format_of(reply) in ("csv", "jsonl"):
            return format_of(reply) != "json" or reply.json_or_none() is None
        found = self._records.items.find(self._formats.document_or_none(reply))
        return bool(found and (isinstance(found, list) or self._settings.records or self._settings.key_as))

    def _request_for(self, position: int | str | None, size: int | None) -> tuple[str, bytes | None]:
        paginate, target, body = self._settings.paginate, self._first_target, self._body
        if isinstance(paginate, config.ByParameter):
            value = parse_json(self._secrets.reveal(position)) if isinstance(position, str) else position
            params = {} if value is None else {paginate.param: value}
            if isinstance(paginate, config.Numbered) and paginate.size:
                params[paginate.size_param] = size or paginate.size
            if paginate.send_in == "body":
                body = with_members(body or {}, params)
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

    def _decoded(self, reply: Reply, *, is_first: bool) -> tuple[Any, Sequence[Row] | None, str | None]:
        kind = self._formats.format_of(reply)
        quick = self._decoder.decode(reply.body) if self._decoder and reply.is_utf8 and kind == "json" else None
        document = quick[0] if quick else self._formats.document(reply)
        self._check_for_errors(reply, document, kind)
        return quick or (document, self._items(reply, document, is_first=is_first, is_xml=kind == "xml"), None)

    def _check_for_errors(self, reply: Reply, document: Any, kind: config.Format) -> None:
        if self._error_when and as_flag(self._error_when.find(document)):
            raise self._api.bad_reply(f"answered {reply.status} with a body that `error_when` takes for an error")
        rows = self._records.items
        if kind == "xml":
            document, rows = next(iter(document.values())), Path(to_json((*rows.names, "", "")[1]))
        elif kind == "jsonl" and len(document) == 1 and format_of(reply) == "json":
            document = document[0]
        if not self._error_when and reports_error(document, rows):
            raise self._api.bad_reply(
                f"answered {reply.status} with an error in its body. If its healthy replies look like that, "
                "set `error_when` to a test for real errors"
            )

    def _items(self, reply: Reply, document: Any, *, is_first: bool, is_xml: bool) -> list[Row] | None:
        """The reply's items, one dict for each, or None for a list that is null."""
        counts_none = partial(self._counts_none, reply, document)
        items = self._finder.find(document, is_first=is_first, is_xml=is_xml, counts_none=counts_none)
        if items is None:
            return None
        if self._lists_scalars is None and items:
            self._learn_if_scalars(items, is_first=is_first)
        paged = self._records.for_paging(items)
        # Once the first page has had rows, the path is right, and a later page of nothing but nulls is poison.
        may_be_wrong = is_first and paged and (self._records.is_nested or isinstance(paged[0], Packed))
        if may_be_wrong and self._records.has_no_object(paged):
            raise self._api.bad_reply("answered with rows that are not objects. Check `records` and `format`")
        return paged

    def _learn_if_scalars(self, items: list[Any], *, is_first: bool) -> None:
        """The first page decides whether scalars are rows. In a list of objects, a later page of them is poison."""
        plain = self._plain_records
        if not plain.finds_only_scalars(items):
            if is_first and (not plain.is_nested or plain.unpack(plain.for_paging(items))[0]):
                self._lists_scalars = False
        elif is_first:
            self._records, self._lists_scalars = Records(self._settings.records, of_scalars=True), True
        else:
            self._requests(self.quota).pace()
            self.fetch(self.paging.first if isinstance(self._settings.paginate, config.Numbered) else None)
            if self._lists_scalars is None and plain.is_nested:  # Its first items held nothing.
                self._learn_if_scalars(items, is_first=True)
            self._lists_scalars = bool(self._lists_scalars)

    def _counts_none(self, reply: Reply, document: Any) -> bool:
        likely = self._likely_total(reply, document)
        return as_count(self._find(self._total, document)) == 0 or (likely is not None and likely[0] == 0)

    def _likely_total(self, reply: Reply, document: Any) -> tuple[int, str] | None:
        asked = [value for _, value in parse_qsl(urlsplit(reply.url).query)]
        asked += map(str, [self.paging.size, *(self._body.values() if isinstance(self._body, dict) else ())])
        return hints.likely_total(document, reply.headers, self._records.items.names, asked)

    def _token(self, reply: Reply, document: Any, rows: Sequence[Row]) -> str | None:
        """The cursor of the next page: a path and query to follow, or the JSON of a value to send back."""
        header = self._next_header
        match self._settings.paginate:
            case config.Link():
                url = self._next_link(reply)
            case config.NextUrl():
                url = hints.token_in(reply.headers.get(header)) if header else self._find(self._next, document)
                if url and not isinstance(url, str):
                    raise self._api.bad_reply("has something other than a URL at `paginate.next`")
            case config.Cursor():
                cursor = hints.token_in(reply.headers.get(header)) if header else self._find(self._next, document)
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
            name = paginate.param.rpartition(".")[2] if paginate.send_in == "body" else paginate.param
            number = number_in(f"?{name}={value}") if str(value).isdecimal() else None
        else:
            number = number_in(token)
        if number and not self._records.is_split:
            raise self._api.permanent("bad_configuration", f"numbers its pages, but the sync {config.UNSPLIT_RECORDS}")
        return number

    def _past_the_key(self, rows: Sequence[Row], position: str) -> Sequence[Row]:
        """A keyset's page without what the last one held."""
        token = self._secrets.reveal(position)
        key = token.rstrip()
        # A parameter that means "from" and not "after" sends the last row again.
        rows = rows[to_json(self._find(self._next, rows[0])) == key :]
        return rows[min(len(token) - len(key), _leading_packed(rows)) :]

    def _last_key(self, rows: Sequence[Row]) -> str:
        """The last key as JSON, with a space for each item after it that has none, since those will come again."""
        keys = [self._find(self._next, row) for row in rows if not isinstance(row, Packed)]
        if not keys or keys[-1] is None:
            what = "item of its outermost list" if self._records.is_nested else "row"
            raise self._api.bad_reply(f"gave nothing at `paginate.field`. Name a field that every {what} has")
        if len(set(map(str, keys))) < len(keys):
            raise self._api.permanent(
                "unproven_end",
                "has rows that share a value of `paginate.field`, so some could fall between two pages. "
                "Page by a unique field",
            )
        return to_json(keys[-1]) + " " * _leading_packed(rows[::-1])

    def _next_link(self, reply: Reply) -> str | None:
        try:
            return next_link(reply.headers.getlist("link"), reply.url)
        except ValueError as error:
            raise self._api.bad_reply(f"sent a Link header that cannot be read: {error}") from None

    def _stray_next(self, reply: Reply, document: Any) -> tuple[str, str] | None:
        """Something that looks like a way to the next page, and how to have it followed."""
        if self._next_link(reply):
            return "a `next` Link header", "Set `paginate: {type: link}`"
        # Where `next` or `next_header` names something that is there and empty, that has had the last word.
        if (self._next and self._next.finds_explicit_null(document)) or (self._next_header or "") in reply.headers:
            return None
        if header := hints.next_header(reply.headers):
            kind = "next_url" if re.match(r"https?://|[/?]", reply.headers[header]) else "cursor"
            return f"the header `{header}`", f"Set `paginate: {{type: {kind}, next_header: {header}}}`"
        field = stray_next_field(document, cursors=isinstance(self._settings.paginate, config.Cursor))
        advice = "Check `paginate.type` and `paginate.next`" + ", or set `paginate.has_more`" * (not self._has_more)
        return (f"the field `{field}`", advice) if field else None

    @staticmethod
    def _find(path: Path | None, document: Any) -> Any:
        return path.find(document) if path else None


def _leading_packed(rows: Sequence[Row]) -> int:
    return next((index for index, row in enumerate(rows) if not isinstance(row, Packed)), len(rows))


def _with_times(settings: config.HttpSourceSettings, context: Context) -> tuple[config.HttpSourceSettings, Context]:
    """Add the mark, or a window's edges: wherever `{name}` stands, or else beside the paginator's parameters."""
    incremental, windows, times = context.sync.incremental, settings.windows, dict[str, Any]()
    if incremental and windows and context.window:
        edges = map(incremental.notation().write, context.window)
        times = dict(zip((windows.from_param, windows.to_param), edges, strict=True))
    elif incremental and incremental.param and (since := since_parameter(context)) is not None:
        times = {incremental.param: since}
    placed = {name: times.pop(name) for name in settings.parameters_used() & times.keys()}
    context = dataclasses.replace(context, parameters=context.parameters | placed)
    if times and isinstance(settings.paginate, config.ByParameter) and settings.paginate.send_in == "body":
        return msgspec.structs.replace(settings, body=with_members(settings.body or {}, times)), context
    params = settings.params | {name: str(time) for name, time in times.items()}
    return msgspec.structs.replace(settings, params=params), context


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
