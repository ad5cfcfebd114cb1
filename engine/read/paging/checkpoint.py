"""The checkpoint of a paged read, and how its position becomes a request."""

import math
from typing import Literal, NamedTuple, Self

import msgspec

from ....records.receipt import EndedBy

_SIZES_TRIED = 64


def sizes_up_to(largest: int) -> range:
    """The page sizes that a read chooses from, largest first."""
    return range(largest, max(1, largest // 2 - 1, largest - _SIZES_TRIED), -1)


class Request(NamedTuple):
    """What to ask a numbered source for."""

    number: int  # The offset or page number, as the source counts.
    size: int | None  # None leaves the page size as the sync has it.
    start: int  # The position at which the reply will begin.
    is_bridged: bool = False  # The page cannot hold the row before it, which is fetched apart and put in front.


class LastPage(NamedTuple):
    """A page that may be the last."""

    request: Request
    rows: int
    last_identity: int | None
    is_at_total: bool


class Numbering(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a source numbers its rows or pages, whether in a parameter or inside its links.

    A position counts rows from 0, except where pages have a fixed size: it is then the page number.
    """

    style: Literal["offset", "page"]
    first: int
    overlaps: bool  # Whether a page can be asked to begin before the last one ended.
    size: int = 0  # Of overlapping numbered pages: the largest that the source has been seen to honour.
    link: str | None = None  # The link that the numbers are written into.

    @property
    def counts_rows(self) -> bool:
        return self.overlaps or self.style == "offset"

    @property
    def start(self) -> int:
        return 0 if self.counts_rows else self.first

    def request(self, position: int, overlap: int = 1) -> Request:
        """The request that reaches furthest past `position`, while it holds the `overlap` rows before it."""
        if not self.counts_rows:
            return Request(position, None, position)
        wanted = max(0, position - overlap) if self.overlaps else position
        if self.style == "offset" or not (position and self.size):
            return Request(self.first + wanted, None, wanted)
        # Page 2 of 99 begins at row 100, so some size nearly always puts a page's start just where it is wanted.
        sizes = sizes_up_to(self.size)
        size = max(sizes, key=lambda size: (wanted // size + 1) * size)
        if (wanted // size + 1) * size > position:
            return Request(self.first + wanted // size, size, wanted // size * size)
        if overlap > 1:
            return self.request(position)
        # Every size divides this position, as all from 5 to 10 divide 2,520.
        return Request(self.first + position // sizes[1], sizes[1], wanted, is_bridged=True)

    def has_seams_up_to(self, position: int) -> bool:
        """Whether every page that begins before this position could share a row with the last."""
        return self.overlaps and (not self.size or position <= math.lcm(*sizes_up_to(self.size)))

    def after(self, request: Request, rows: int) -> Request:
        """The request for what follows a reply of so many rows, with no overlap."""
        step = rows if self.style == "offset" else 1
        return Request(request.number + step, request.size, request.start + (rows if self.counts_rows else 1))


class Checkpoint(msgspec.Struct, kw_only=True, omit_defaults=True):
    # The read as a whole.
    rows: int = 0  # Taken, over all passes.
    unpacked: int = 0  # How many more rows than that lay inside them, where items hold rows.
    keyless: int = 0  # Of those taken, how many lacked the sync's key.
    total: int | None = None
    smallest_total: int | None = None
    rows_ever: int = 0  # The first total plus each rise in it.
    hinted_total: tuple[int, str] | None = None  # The smallest that no setting names, and where it stands.
    longest: int = 0  # The most rows that a page has held.
    stride: int = 0  # How many it has held lately.
    numbering: Numbering | None = None
    is_careful: bool = False  # The source has been seen to move.
    is_volatile: bool | None = None  # Its rows have a field that differs in every reply, such as a signed URL.
    is_in_order: bool = False  # Sorted by its key or a time, so that a row can jump only to either end.
    had_positions: bool = False  # It is read as a chain, though its links are numbers that rows can shift under.
    echoes: int = 0  # With no key: pages that began with a row just like one before them.
    opening: list[int] = []  # The versions and keys of the first rows of the list. Either may be their anchors.
    opening_page: int | None = None  # The first page's fingerprint.
    rewinds: int = 0  # How often it has gone back to the start, for any reason.
    passes: int = 0  # Those that have met the end.
    head_passes: int = 0  # Since the last whole pass.
    head_until: list[int] = []  # Set during a head pass: the anchors that it ends at.
    pass_ended_by: EndedBy | None = None
    ended_by: EndedBy | None = None

    # The slice.
    stop: int | None = None  # Where the next begins. Only the last slice has none, so only it can meet the end.
    is_first: bool = True
    is_last_stretch: bool = False  # Not to be cut again.
    head: int | None = None  # The identity of the row just before this slice, as this slice saw it.
    head_version: int | None = None

    # The present pass.
    pages: int = 0
    keyless_met: int = 0
    empty_pages: int = 0  # In a row, up to here.
    last_page: int | None = None  # Its fingerprint.
    last_page_rows: int = 0
    was_promised_more: bool = False
    short_pages: int = 0  # In a row, up to here.

    # A chain's place in it.
    token: str | None = None
    previous_token: str | None = None
    is_stuck: bool = False  # The chain has named its present cursor as its next.
    end_keys: list[int] = []  # Of the last page.
    same_keys: int = 0  # How many pages before it had those too.
    short_since: tuple[str, int] | None = None  # The token of the first of the short pages, and the rows since.

    # A numbered read's place in it. A chain whose links are numbers uses `tail`, `moves` and `stalls` too.
    position: int = 0
    asked: int | None = None  # Where the last page began.
    tail: list[int] = []  # The last row's identity. In a careful read or a chain, the anchors of the last few pages.
    version: int | None = None  # The last row's.
    passed: list[int] = []  # Anchors that were read, but lie ahead again after a step back.
    was_trimmed: bool = False  # Whether older anchors have been dropped.
    maybe_last: LastPage | None = None  # The next step asks what follows it.
    head_is_due: bool = False  # The next step looks whether the first page has changed.
    end_seen: EndedBy | None = None  # Nothing followed the last page, which has yet to be confirmed.
    empty_at: int | None = None  # A position that a growing list had not reached.
    sentinels: list[tuple[int, int | None]] = []  # Pages fetched early, by position, with their first row.
    met: int = 0  # Rows that a careful pass has covered.
    moves: int = 0  # How far it has found them moved, all told.
    stalls: int = 0  # Steps since it last got further.

    @property
    def is_done(self) -> bool:
        return self.ended_by is not None or self.position == self.stop

    @property
    def is_whole(self) -> bool:
        """Whether this slice reads from the first row to the last."""
        return self.is_first and self.stop is None

    def rewind(self) -> None:
        """Go back to the start of the list, to read it carefully. All that belongs to one pass is forgotten."""
        blank, fields = Checkpoint(), self.__struct_fields__
        for name in fields[fields.index("pages") :]:
            setattr(self, name, getattr(blank, name))
        self.position = self.numbering.start if self.numbering else 0
        self.is_careful, self.rewinds = True, self.rewinds + 1

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def decode(cls, checkpoint: bytes) -> Self:
        return msgspec.json.decode(checkpoint, type=cls)
