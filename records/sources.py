"""What the engine asks of a source."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeVar, runtime_checkable

from .poison import Poison
from .rows import Row
from .tables import Table

Reply = TypeVar("Reply")
Moment = datetime | Decimal  # A value of `incremental.field`: a time with a zone, or a number that is no time.


@dataclass(frozen=True, slots=True, kw_only=True)
class Paging:
    """How a source's pages follow one another.

    `offset` and `page` positions are numbers that the engine works out, so it can read them in parallel. In the
    other styles each page names its successor: a `token` chain ends without one, a `keyset` with an empty page.
    """

    style: Literal["offset", "page", "token", "keyset", "single"]
    first: int = 0
    size: int | None = None  # The page size that is asked for, if any.
    overlap: bool = True
    end_status: frozenset[int] = frozenset()
    has_total: bool = False
    has_more_test: bool = False  # Whether `paginate.has_more` is set.
    total_is_estimate: bool = False
    result_cap: int | None = None
    window: timedelta | None = None  # Set where it is read in windows of time, no longer than this.
    is_snapshot: bool = False  # All pages show one moment, so no row moves and reading again shows nothing new.
    is_nested: bool = False  # `Page.rows` are items that hold any number of rows, so the sync's key is not theirs.
    is_configured: bool = False  # By `paginate` and `total` in the project file, so that messages may name those keys.


class Number(NamedTuple):
    """The offset or page number inside a link or cursor."""

    style: Literal["offset", "page"]
    value: int
    can_overlap: bool  # Whether any offset, or any page size, can be written in its place.


class Packed(dict[str, Any]):
    """Stands in `Page.rows` for an item that is not one row, such as a null. Paging counts it, and it has no key."""

    @classmethod
    def of(cls, item: Any) -> Self:
        return cls({"\0": item})

    @property
    def item(self) -> Any:
        return self["\0"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Page:
    rows: Sequence[Row]
    size: int = 0  # In bytes, to bound what is held in memory.
    next: str | None = None  # Saved in checkpoints, so it holds no secret.
    next_number: Number | None = None  # Set where `next` is a position, which rows can shift under.
    total: int | None = None
    hinted_total: tuple[int, str] | None = None  # What looks like a total though no setting names it, and where.
    has_more: bool | None = None
    list_is_null: bool = False
    label: Sequence[object] = ()  # Tells this page of a chain from any other, more cheaply than all its rows would.
    stray_next: str | None = None  # Names something in the reply that looks like a way on, but that paging ignores.
    stray_advice: str | None = None  # How to have paging follow that.
    clock: datetime | None = None  # The source's own time when it answered, which bounds an incremental mark.
    # Set where `rows` are the items that the API pages by. It gives the rows, and any poison, in some of them.
    # Each poison's position has `item`, which counts those that were given from 1.
    unpack: Callable[[Sequence[Row]], tuple[Sequence[Row], Sequence[Poison]]] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Quota:
    """Requests under one name share a rate limit and a server's pause, across all workers."""

    name: str
    per_second: float | None = None


class Requester(Protocol):
    """The engine's patience, for requests that a connector makes beyond the one that it was called for."""

    def make(self, request: Callable[[], Reply], *, may_park: bool = True) -> Reply:
        """Call `request` within the quota, and again after a TransientError. A long wait may end the turn."""

    def pace(self) -> None:
        """Wait until the quota allows one more request."""


class PagedSource(Protocol):
    @property
    def where(self) -> str:
        """The source's address for messages, with no secret in it."""

    @property
    def paging(self) -> Paging: ...

    @property
    def quota(self) -> Quota: ...

    def fetch(self, position: int | str | None) -> Page:
        """Make one request, with no retry; None is the start of a chain.

        Several threads call this at once, and any position may be asked for again. A reply that holds only part of
        its page raises TransientError.
        """

    def close(self) -> None: ...


@runtime_checkable
class Seeking(Protocol):
    """A paged source whose pages can be made to overlap, by another page size or another number in its links."""

    def seek(self, link: str | None, number: int, size: int | None) -> Page:
        """As `fetch`, for this offset or page number, and this page size if one is given.

        `link` is a `Page.next` that came with a `next_number`. It is None for a source of the style `page`.
        """


@runtime_checkable
class Parted(Protocol):
    """A paged source that is several `token` chains, each with its own end and its own total."""

    def parts(self, lanes: int) -> list[str]:
        """The position at which each chain starts. `lanes` of them can be read at once."""

    def release(self, position: str) -> None:
        """The read is proven, so what `parts` opened can go. Given the last position that a chain named."""


@runtime_checkable
class Bounded(Protocol):
    """A source that can tell how far its rows are settled."""

    def ceiling(self) -> Moment | None:
        """No row that is committed from now on has a lower `incremental.field`. None where nothing is certain."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Chunk:
    rows: Sequence[Row]
    size: int  # In bytes, roughly, to bound what is held in memory.
    checkpoint: bytes | None  # Where to go on after these rows. None means that only starting over would do.
    done: bool  # True for the slice's last chunk, which may be empty, and only once its end is certain.
    types: Mapping[str, str] = field(default_factory=dict)
    expected_rows: int | None = None  # A guess at the whole source, for the progress bar.
    poison: Sequence[Poison] = ()  # Counts toward `size`, and toward the rows that a chunk may hold.
    slow_to_resume: bool = False  # As in a gzip file. The slice is then kept to its end, unless its worker dies.
    # What the next incremental run finds in `Context.bookmarks`, if this one succeeds. None removes a name.
    bookmarks: Mapping[str, str | None] = field(default_factory=dict)
    file: str | None = None  # The one that the rows are from, for `source_file()`.
    null_words: Mapping[str, int] = field(default_factory=dict)  # By field: cells such as NA that were read as null.
    notices: Mapping[str, str] = field(default_factory=dict)  # For the receipt, by topic. They must quote no row.
    sorted_by: tuple[str, ...] = ()  # A key that no two of the source's rows share, if they come in its order.


@runtime_checkable
class StreamSource(Protocol):
    """A source that knows its own end, such as a table or a query."""

    def plan(self, lanes: int) -> list[bytes]:
        """A checkpoint, never empty, for the start of each slice, in source order.

        `lanes` slices can be read at once. Where `Context.keeps_order` is set and keys may repeat, make just one.
        """

    def read(self, checkpoint: bytes, chunk_rows: int) -> Generator[Chunk, None, None]:
        """Yield the rest of a slice, `chunk_rows` at a time, or fewer where they are large.

        This runs on a thread of its own and may be closed between chunks, so it owns whatever it opens.
        """

    def close(self) -> None:
        """Called from another thread, perhaps while `read` is waiting; it should cut that wait short."""


@runtime_checkable
class Searchable(Protocol):
    """A stream source that may be read in several transactions. A mirror asks it for missing keys before deleting."""

    def was_snapshot(self, checkpoints: Sequence[bytes]) -> bool:
        """Whether the read showed the source at one moment, given the last checkpoint of each slice."""

    def look_up(self, keys: Sequence[Row], chunk_rows: int) -> Generator[Chunk, None, None]:
        """Yield the rows that agree with any of `keys`, from one snapshot. More rows do no harm.

        The keys all have the same fields. With no fields, every row agrees. The chunks need no checkpoints.
        """


@runtime_checkable
class Catalogued(Protocol):
    """A database, at either end, that can list its tables."""

    def list_tables(self) -> list[Table]:
        """All but the system's and Rowcall's own, whether or not they can be read."""


class Snapshot(Protocol):
    """One moment of a source, which lasts until this is closed."""

    name: str  # What `Context.snapshot` holds for the reads that are to see it.

    def is_alive(self) -> bool:
        """Called often, from another thread."""

    def close(self) -> None: ...


@runtime_checkable
class Snapshotting(Protocol):
    """A database that can show one moment to many connections."""

    def hold_snapshot(self) -> Snapshot: ...


@runtime_checkable
class Rereading(Protocol):
    """A source that parks poison can read it again, once someone has corrected it."""

    def reread(self, body: bytes, reading: bytes) -> Row:
        """Touches nothing but its arguments, which come from a Poison. Raises Unreadable if it still is."""


@dataclass(frozen=True, slots=True)
class Message:
    body: bytes
    id: str | None  # The same when the broker delivers it again, where the broker has such a thing.


@runtime_checkable
class MessageSource(Rereading, Protocol):
    """A queue. The engine stores what it takes in the inbox, and only then acknowledges it."""

    def waiting(self) -> int:
        """How many messages the queue holds."""

    def take(self, limit: int, max_bytes: int) -> list[Message]:
        """The next messages, in order; none means that the queue is empty.

        Those that an earlier holder took and never acknowledged come first, and may be more than `limit`.
        """

    def acknowledge(self) -> None:
        """All that has been taken."""

    def close(self) -> None:
        """Called on the thread that took the messages."""
