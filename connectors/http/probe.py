"""Working out a source block for an unknown API: guess from its first reply, then try each guess on later pages.

Every request is a GET through the source's own client, which sends nothing to another origin.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from ...records.errors import MaybePastTheEnd, SyncError
from ...records.rows import Row, to_json
from ...records.sources import Packed, Page, PagedSource
from ...records.wording import counted
from ..context import Context
from ..registry import open_source
from ..shared.http.api import Api
from ..shared.http.client import Reply
from ..shared.http.documents import Path, as_count, stray_next_field
from ..shared.http.headers import next_link
from . import hints
from .formats import Decoder
from .items import is_keyed, where_elements_seem_to_be
from .records import where_rows_seem_to_be
from .settings import HttpSourceSettings

Block = dict[str, Any]

_USUAL_LISTS = ("results", "data", "items", "records", "rows")
_KEYS = ("id", "_id", "uuid", "guid", "pk", "rowid", "sys_id", "@id", "key")
_CURSOR_PARAMS = ("cursor", "page_token", "pageToken", "after", "next", "_next")
_NUMBERINGS = (
    ("offset", "offset", "limit"),
    ("page", "page", "per_page"),
    ("page", "page", "page_size"),
    ("page", "page", "limit"),
    ("offset", "_start", "_limit"),
    ("offset", "skip", "limit"),
    ("offset", "startAt", "maxResults"),
    ("page", "page", "size"),
)
_FEWEST_TO_TRY = 6  # Three pages of two, which tell pages that count from 0 from those that count from 1.
_LARGEST_PAGE = 1000
_PASSING = ("rate_limited", "foreign_origin")  # No other guess would fare better.


@dataclass
class Finding:
    source: Block | None = None  # None where no block was seen to read every row.
    key: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Probe:
    def __init__(self, base: Block, context_for: Callable[[Block], Context]) -> None:
        """`base` has the address and the credentials, with their variables unfilled."""
        self._base, self._context_for = base, context_for
        self._finding = Finding()

    def run(self) -> Finding:
        reply, kind, document = self._first_reply()
        if isinstance(document, dict) and ("@odata.context" in document or document.keys() == {"d"}):
            return self._odata()
        if _has_rows_as_lists(document):  # As Datasette has them, unless it is asked for objects.
            self._base = self._base | {"params": self._base.get("params", {}) | {"_shape": "objects"}}
            reply, kind, document = self._first_reply()
        block = self._base | ({} if kind == "json" else {"format": kind}) | _shape_of(document, kind)
        first = self._open(block | {"paginate": {"type": "none"}}).fetch(None)
        if not first.rows:
            return self._unsure("The reply has no rows to learn from. Probe an address that has some.")
        total = _total_of(document, first)
        has_more = bool(first.stray_next) or (total is not None and total[0] > len(first.rows))
        block |= total[1] if total else {}
        for paginate in _chains(reply, document, first):
            if pages := self._follow(block | {"paginate": paginate}):
                return self._found(block | {"paginate": paginate}, pages)
        if numbered := self._numbered(block, first.rows) or self._by_pages_of_one_size(block, first):
            return numbered
        if has_more:
            sign = first.stray_next or "a total above its number of rows"
            records = f" Its rows are at `{block['records']}`." if "records" in block else ""
            return self._unsure(f"The reply has {sign}, but no usual way of paging gave the next page.{records}")
        if not total:
            self._finding.notes.append("Nothing shows a second page. Check the API's docs for a limit on one reply.")
        return self._found(block | {"paginate": {"type": "none"}}, [first])

    def _first_reply(self) -> tuple[Reply, str, Any]:
        context = self._context_for(self._base | {"paginate": {"type": "none"}})
        address = {name: value for name, value in context.secrets.resolve(self._base).items() if name != "type"}
        settings = msgspec.convert(address | {"paginate": {"type": "none"}}, HttpSourceSettings)
        api = Api(settings, context, "source")
        reply = api.http.request("GET", api.http.own_target)
        api.http.check_status(reply)
        if not reply.ok:
            raise api.refusal(f"answered {reply.status}. Check the address")
        decoder = Decoder(api, settings, context)
        return reply, decoder.format_of(reply), decoder.document(reply)

    def _open(self, block: Block) -> PagedSource:
        source: Any = open_source(self._context_for(block))
        paged: PagedSource = source
        return paged

    def _try(self, block: Block, position: int | str | None) -> Page | None:
        """A page, or None where the guess is refused."""
        try:
            return self._open(block).fetch(position)
        except SyncError as error:
            if error.code in _PASSING:
                raise
            return None

    def _follow(self, block: Block) -> list[Page] | None:
        """The first two pages of a chain, if the second has other rows."""
        first = self._try(block, None)
        second = self._try(block, first.next) if first and first.next else None
        if not (first and second and second.rows):
            return None
        names = _names([*first.rows, *second.rows], first.rows)
        return [first, second] if names[len(first.rows)] != names[0] and second.next != first.next else None

    def _numbered(self, block: Block, rows: Sequence[Row]) -> Finding | None:
        """Find the parameters by which a page of two is two known rows from further down the list."""
        for style, param, size_param in _NUMBERINGS if len(rows) >= _FEWEST_TO_TRY else ():
            paginate = {"type": style, "param": param, "size_param": size_param, "size": 2}
            page = self._try(block | {"paginate": paginate}, 2)
            if not page or len(page.rows) != 2:
                continue
            names = _names([*page.rows, *rows], rows)
            for first, start in {0: 2, 1: 1}.items() if style == "offset" else {1: 2, 0: 4}.items():
                if names[:2] == names[2 + start : 4 + start]:
                    paginate |= {"size": min(len(rows), _LARGEST_PAGE)}
                    paginate |= {"first": first} if first != (style == "page") else {}
                    return self._with_numbers(block | {"paginate": paginate}, first, page)
        return None

    def _by_pages_of_one_size(self, block: Block, first: Page) -> Finding | None:
        """Try page numbers alone, for an API that takes no size, or whose pages are too short to try sizes on."""
        block = block | {"paginate": {"type": "page"}}
        known = _names(first.rows, first.rows)

        def names_on(number: int) -> list[str]:
            page = self._try(block, number)
            return _names(page.rows, first.rows) if page else []

        start = 1 if names_on(1) == known else 0
        following = names_on(start + 1)
        if not following or set(following) & set(known) or (start == 0 and names_on(0) != known):
            return None
        return self._with_numbers(block | {"paginate": {"type": "page", "first": start}}, start, first)

    def _with_numbers(self, block: Block, first: int, sample: Page) -> Finding:
        if sample.hinted_total and not block.keys() & {"total", "total_header"}:
            block = block | _naming(sample.hinted_total[1])
        source = self._open(block)
        pages = [source.fetch(first)]
        with suppress(SyncError):  # The list may end with its first page.
            pages.append(source.fetch(first + (len(pages[0].rows) if source.paging.style == "offset" else 1)))
        if not source.paging.has_total:
            self._learn_the_end(block, source)
        return self._found(block, pages)

    def _learn_the_end(self, block: Block, source: PagedSource) -> None:
        """With no total, a refusal of a page past the end must be named, or the read could not be proven."""
        try:
            source.fetch(10**6)
        except MaybePastTheEnd as refusal:
            if refusal.status == 404:
                block["paginate"] |= {"end_status": 404}
            else:
                self._finding.notes.append(f"It answered {refusal.status} to a far page, so it may limit paging.")
        except SyncError:
            self._finding.notes.append("It is not clear how it answers past its last page.")

    def _odata(self) -> Finding:
        block = self._base | {"type": "odata"}
        first = self._try(block, None) or Page(rows=[])  # It is refused if it stops short with no next link.
        if first.next and (pages := self._follow(block)):
            return self._found(block, pages)
        if first.total is not None and first.total <= len(first.rows):
            return self._found(block, [first])
        block |= {"paginate": {"type": "skip"}}
        source = self._open(block)
        pages = [source.fetch(0)]
        pages.append(source.fetch(len(pages[0].rows)))
        names = _names([*pages[0].rows, *pages[1].rows], pages[0].rows)
        if len(set(names)) < len(names) or (first.total is not None and not pages[1].rows):
            return self._unsure("It is an OData service, but neither next links nor `$skip` gave the next page.")
        return self._found(block, pages)

    def _found(self, block: Block, pages: list[Page]) -> Finding:
        finding, rows = self._finding, [row for page in pages for row in page.rows]
        if any(page.total is not None and page.total < len(rows) for page in pages):  # It counts something else.
            block = {name: value for name, value in block.items() if name != "total_header"} | {"total": False}
        finding.source, finding.key = block, _key_of(rows, block.get("key_as"))
        counts = f"{counted(len(rows), 'row')} in {counted(len(pages), 'page')}"
        total = pages[0].total if block.get("total") is not False else None
        finding.notes.insert(0, f"Read {counts}" + (f", of a total of {total:,}." if total is not None else "."))
        if total is None and len(pages) > 1:
            finding.notes.append("No total was found. Set `total` if the API has one.")
        if not finding.key:
            finding.notes.append("No field was seen to be a key.")
        return finding

    def _unsure(self, why: str) -> Finding:
        return Finding(notes=[why])


def _has_rows_as_lists(document: Any) -> bool:
    rows = document.get("rows") if isinstance(document, dict) and "columns" in document else None
    return isinstance(rows, list) and bool(rows) and isinstance(rows[0], list)


def _shape_of(document: Any, kind: str) -> Block:
    """The keys that lead to the rows."""
    if kind == "xml":
        return {"records": where_elements_seem_to_be(document) or to_json(next(iter(document)))}
    if not isinstance(document, dict):
        return {}
    if "id" in document and not any(isinstance(document.get(name), list) for name in _USUAL_LISTS):
        return {}
    usual = (name for name in _USUAL_LISTS if isinstance(document.get(name), list))
    if records := next(usual, None) or where_rows_seem_to_be(document):
        return {"records": records}
    keyed = [name for name, value in document.items() if is_keyed(value) and re.fullmatch(r"[\w ().-]{1,40}", name)]
    if keyed:
        name = max(keyed, key=lambda name: len(document[name]))
        return {"records": name if name.isidentifier() else to_json(name), "key_as": "key"}
    return {"key_as": "key"} if is_keyed(document) else {}


def _total_of(document: Any, first: Page) -> tuple[int, Block] | None:
    """What looks like the list's total, and the key that names it."""
    likely = first.hinted_total
    if not likely and isinstance(document, dict) and (count := as_count(document.get("filtered_table_rows_count"))):
        likely = count, "the field `filtered_table_rows_count`"
    return (likely[0], _naming(likely[1])) if likely and likely[0] >= len(first.rows) else None


def _naming(where: str) -> Block:
    """The key for a total, given where `hints` says that it stands."""
    name = where.split("`")[1]
    return {"total_header": name} if where.startswith("the header") else {"total": _as_path(name)}


def _as_path(dotted: str) -> str:
    names = re.split(r"(?<!odata)\.", dotted)
    return ".".join(name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else to_json(name) for name in names)


def _chains(reply: Reply, document: Any, first: Page) -> Iterator[Block]:
    """Each way in which the reply may name its next page."""
    with suppress(ValueError):
        if next_link(reply.headers.getlist("link"), reply.url):
            yield {"type": "link"}
    if header := hints.next_header(reply.headers):
        yield from _by_token(reply.headers[header], header, {"next_header": header})
    for name in _next_fields(document):
        path = _as_path(name)
        value = Path(path).find(document)
        if isinstance(value, dict):  # As in `links.next.href` or `paging.next.after`.
            for inner, token in value.items():
                if re.fullmatch(r"[\w-]{1,40}", inner):  # Any other name could be taken for a variable.
                    yield from _by_token(token, inner, {"next": f"{path}.{_as_path(inner)}"})
        elif value is True and (key := _key_of(first.rows, None)):
            for param in ("starting_after", "after", "since_id"):
                yield {"type": "keyset", "field": _as_path(key[0]), "param": param, "has_more": path}
        else:
            yield from _by_token(value, name.rpartition(".")[2], {"next": path})


def _next_fields(document: Any) -> list[str]:
    """The fields that look like a way on. A flag such as `has_more` comes last, since it may stand beside a token."""

    def without_flags(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {name: without_flags(member) for name, member in value.items() if not isinstance(member, bool)}

    found = (stray_next_field(each, cursors=True) for each in (without_flags(document), document))
    return list(dict.fromkeys(filter(None, found)))


def _by_token(token: Any, name: str, where: Block) -> Iterator[Block]:
    if isinstance(token, str) and re.match(r"https?://|[/?]", token):
        yield {"type": "next_url"} | where
    elif type(token) in (str, int):
        bare = re.sub(r"(?i)^(x-)?next[_-]?", "", name).replace("-", "_")
        own = [bare.lower() if "-" in name else bare[:1].lower() + bare[1:], name]
        yield from ({"type": "cursor", "param": it} | where for it in dict.fromkeys([*own, *_CURSOR_PARAMS]) if it)


def _key_of(rows: Sequence[Row], key_as: str | None) -> list[str]:
    """A field that is named like a key, and that is set and different in every row."""
    by_lowercase = {name.lower(): name for name in rows[0]} if rows else {}
    for name in [key_as] if key_as else filter(None, map(by_lowercase.get, _KEYS)):
        values = [row.get(name) for row in rows if not isinstance(row, Packed)]
        if all(type(value) in (str, int) for value in values) and len(set(values)) == len(values):
            return [name]
    return []


def _names(rows: Sequence[Row], sample: Sequence[Row]) -> list[str]:
    """What tells each row from the others: the key that `sample` seems to have, or else all that it holds."""
    key = _key_of(sample, None)
    return [to_json(row.get(key[0]) if key else row) for row in rows]
