"""The stamp that a table destination keeps for each sync that writes to it, and what a look at the table finds."""

from typing import Literal

import msgspec

# What a later publisher found had become of the rows that a stamp speaks for.
Void = Literal["emptied", "dropped", "replaced"]


class Stamp(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One writer's last publication to a table. It is stored in the destination, so its names must stay."""

    table_id: str  # Empty where the database could not tell this table from a later one of its name.
    store: str = ""  # Differs between stores, even for syncs of one name.
    generation: int = 0
    remembers: bool = False  # Whether the writer holds back the rows that it has delivered before.
    only_appended: bool = False  # Whether it has never done more than append all that it read.
    left_empty: bool = False
    scope: list[tuple[str, str, str | float]] = []  # The comparisons of its `within`.
    removes: bool = False  # Whether each of its runs removes the rows that it does not bring.
    void: Void | None = None
    # For writers whose stamps are kept elsewhere, and so cannot be voided: a name for its last run that voided stamps
    # in each way, and those names of theirs that it had seen when it published.
    voidings: dict[Void, str] = {}
    voidings_seen: list[str] = []
    # In the table's own stamp: what Rowcall made. Each column has its destination's description of it.
    columns: dict[str, str] = {}
    is_own_table: bool = False
    is_copy: bool = False  # `rowcall copy` made the table, and no other sync has written to it.
    makers: dict[str, str] = {}  # The sync that made each column, where its description does not say.
    keys: dict[str, list[str]] = {}  # The columns by which each sync last upserted.
    lifetime: list[str] = []  # The columns in which some sync has noted when rows began or ended.

    def is_of(self, table_id: str | None) -> bool:
        return table_id is not None and self.table_id in ("", table_id)


class Sighting(msgspec.Struct, frozen=True, kw_only=True):
    """A table as one writer finds it."""

    table_id: str | None  # None where there is no such table.
    is_empty: bool  # True too where there is none.
    home: str  # Where the stamps are kept, which depends on the role.
    stamp: Stamp | None  # The writer's own.
    void: Void | None  # Its stamp's or, where it has none, the table's.
    voids_elsewhere: dict[str, Void | None] = {}  # Those of its stamps from other roles or staging schemas, by home.
    is_shared: bool  # Whether another writer's rows are in it.
    rival: str | None = None  # Another sync that also replaces or mirrors rows `within` the writer's scope.
    carried: str | None = None  # The copy of the sync's memory that is kept with its stamp.
