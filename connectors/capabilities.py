"""What a connector can do. This is the only place that looks at its methods to find out."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

from ..config.project import Unusable
from ..config.sync import Endpoint
from ..records.changes import Logged
from ..records.checksums import Summing
from ..records.destinations import (
    Clearing,
    Deleting,
    DirectDestination,
    HasColumns,
    Inspectable,
    Judge,
    Listing,
    NamesColumns,
    Narrowing,
    Readable,
    StagedDestination,
    Stamped,
    Typed,
)
from ..records.sources import (
    Bounded,
    Catalogued,
    MessageSource,
    PagedSource,
    Parted,
    Rereading,
    Searchable,
    Seeking,
    Snapshotting,
    StreamSource,
)
from .context import Context
from .registry import factory_of, open_destination, open_source
from .shared.tabular.header import spelt_as


@dataclass(frozen=True, slots=True)
class Delivery:
    """How a destination takes rows, as far as that must be known before it is opened."""

    is_staged: bool = False
    takes_columns: bool = False
    is_stamped: bool = False
    is_joint: bool = False
    only_encodes: bool = False  # It is direct, and need not look into a row unless that is refused.

    @classmethod
    def to(cls, destination: Endpoint, context: Callable[[], Context]) -> Self:
        """A class shows what it can do. Any other factory is called with `context()`, to see what it makes."""
        try:
            factory = factory_of("destination", destination.type)
        except Unusable:  # Opening it will say so.
            return cls()
        if not isinstance(factory, type):
            with closing(open_destination(context())) as made:
                factory = type(made)
        takes_columns = getattr(factory, "takes_columns", False)
        can = partial(hasattr, factory)
        only_encodes = getattr(factory, "only_encodes", lambda _: False)(destination.settings)
        return cls(can("publish"), takes_columns, can("look_at_table"), can("publish_together"), only_encodes)


class Member(NamedTuple):
    """One table of a group that is published together."""

    settings: Any  # Of its destination, as a connector is given them.
    context: Context
    staged_rows: int
    judge: Judge


@runtime_checkable
class Joint(Protocol):
    """A staged destination that can publish several tables of its database in one transaction."""

    def publish_together(self, token: int, members: Sequence[Member]) -> None:
        """As `publish`, for all of these or none, in an order that their foreign keys allow."""


class Source:
    """An open source. Each attribute is the connector if it has that capability, and None if it has not."""

    def __init__(self, context: Context) -> None:
        source: Any = open_source(context)
        self.context, self.close = context, source.close
        self.messages: MessageSource | None = _as(MessageSource, source)
        self.stream: StreamSource | None = _as(StreamSource, source)
        # A source that is neither of those is paged.
        self.paged: PagedSource | None = None if self.messages or self.stream else source
        self.seeking: Seeking | None = _as(Seeking, source)
        self.parted: Parted | None = _as(Parted, source)
        self.bounded: Bounded | None = _as(Bounded, source)
        self.searchable: Searchable | None = _as(Searchable, source)
        self.rereading: Rereading | None = _as(Rereading, source)
        self.catalog: Catalogued | None = _as(Catalogued, source)
        self.snapshotting: Snapshotting | None = _as(Snapshotting, source)
        self.summing: Summing | None = _as(Summing, source)
        self.logged: Logged | None = _as(Logged, source)


class Destination:
    """An open destination. Each attribute is the connector if it has that capability, and None if it has not."""

    def __init__(self, context: Context) -> None:
        destination: Any = open_destination(context)
        self.close = destination.close
        self.direct: DirectDestination | None = _as(DirectDestination, destination)
        # A destination that is not direct is staged.
        self.staged: StagedDestination | None = None if self.direct else destination
        self.keeps_part_of_refused_batches: bool = getattr(destination, "keeps_part_of_refused_batches", False)
        self.deleting: Deleting | None = _as(Deleting, destination)
        self.clearing: Clearing | None = _as(Clearing, destination)
        self.listing: Listing | None = _as(Listing, destination)
        self.narrowing: Narrowing | None = _as(Narrowing, destination)
        self.inspectable: Inspectable | None = _as(Inspectable, destination)
        self.stamped: Stamped | None = _as(Stamped, destination)
        self.typed: Typed | None = _as(Typed, destination)
        has_types = getattr(destination, "has_types", True)  # Not every format of a file has.
        self.with_columns: HasColumns | None = _as(HasColumns, destination) if has_types else None
        self.naming: NamesColumns | None = _as(NamesColumns, destination)
        self.joint: Joint | None = _as(Joint, destination)
        self.catalog: Catalogued | None = _as(Catalogued, destination)
        self.readable: Readable | None = _as(Readable, destination)
        self.summing: Summing | None = _as(Summing, destination)


def may_be_read_back(destination: Endpoint) -> bool:
    """False where its class shows that it cannot be. What any other factory makes is known only once it is open."""
    try:
        factory = factory_of("destination", destination.type)
    except Unusable:  # Only workers need its extra, and one that lacks it will say so.
        return True
    return hasattr(factory, "reader") or not isinstance(factory, type)


def existing_types(context: Context, fields: Sequence[str]) -> Mapping[str, str]:
    """The types of the destination's columns, for a source of untyped text. It may ask from any thread.

    With `infer_types` it is not told those of Rowcall's own columns, so that it reads a cell alike in every run.
    """
    with closing(Destination(context)) as destination:
        if context.sync.infer_types and destination.with_columns:
            columns = destination.with_columns.existing_columns(fields)
            fields = [field for field in fields if field in columns and not columns[field].is_own]
        return destination.typed.column_types(fields) if destination.typed else {}


def spellings_in_table(context: Context, headings: Sequence[str]) -> dict[str, str]:
    """The destination's column for each heading that it spells otherwise, and would not find by itself."""
    with closing(Destination(context)) as destination:
        spellings = spelt_as(headings, destination.naming.column_names()) if destination.naming else {}
        table = destination.with_columns
        found = table.existing_columns(list(spellings)) if spellings and table else {}
    return {heading: name for heading, name in spellings.items() if heading not in found}


def _as(protocol: type, connector: object) -> Any:
    return connector if all(getattr(connector, name, None) is not None for name in _members(protocol)) else None


@cache
def _members(protocol: type) -> list[str]:
    """`isinstance` would work these out each time, which takes longer than opening most connectors."""
    return [name for name in dir(protocol) if not name.startswith("_")]
