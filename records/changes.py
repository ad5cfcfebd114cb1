"""Change data capture: what the engine asks of a database's log, and the changes that it gets."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple, Protocol, runtime_checkable

import msgspec

from .rows import Row
from .sources import Snapshot
from .tables import Table

OPERATIONS = {"i": "insert", "u": "update", "d": "delete", "t": "truncate"}
LOG_TYPES = {"_op": "text", "_lsn": "bigint", "_seq": "bigint"}  # The columns that a change log adds.
# The fields that tell a destination of `history` when a change was committed, and whether it is a delete.
COMMITTED_AT, ENDS = TIMELINE_FIELDS = ("_rowcall_committed_at", "_rowcall_ends")


class Commit(NamedTuple):
    """Where and when a change was committed."""

    position: int
    sequence: int  # Orders the changes of one commit.
    microseconds: int  # Since 1970.


class Changes(NamedTuple):
    """Some changes to one table.

    Each has a whole row, but for a delete, which has only the table's identity, and a truncate, which has nulls.
    A change of identity is a delete and an insert.
    """

    table: str  # Its label.
    types: dict[str, str]
    operations: str  # For each row, its letter in OPERATIONS.
    rows: Sequence[Row]
    commits: Sequence[Commit] = ()  # One for each row, unless the changes are folded.
    folded: int = 0  # How many other changes these stand for, as later changes of the same rows.
    is_last: bool = False  # Of its table, in this read.


class LogState(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How far one table has been delivered. It is stored, so its names must stay."""

    position: int = 0  # Every commit before this has been delivered, and none after.
    shape: str = ""  # The source's own note, by which it tells that the table has changed behind the log's back.
    definition: int = 0  # A hash of what decides the rows that the sync makes.
    stamp: str = ""  # What the table's last publication left with its stamp.
    copied_at: float = 0  # In seconds since 1970.
    doubt: str = ""  # Why it must be copied again, as a clause.


class LoggedTable(NamedTuple):
    """What the log can tell of one table."""

    identity: tuple[str, ...]  # The columns that tell its rows apart. Empty where only a whole row does.
    obstacle: str | None  # Why its changes cannot be read, as a clause.


class Wanted(NamedTuple):
    """What a read is to bring of one table."""

    state: LogState | None  # None asks for a copy.
    is_folded: bool  # Whether only the last change of each row matters.
    takes_truncates: bool  # If not, a table that is truncated is copied.


@dataclass(frozen=True, slots=True, kw_only=True)
class Stretch:
    """One read of the log, from where each table stood to one position for all. Tables go by their labels."""

    end: int
    snapshot: Snapshot  # The caller closes it. Where any wanted table is to be copied, it shows exactly `end`.
    shapes: Mapping[str, str]
    doubts: Mapping[str, str]  # Why these tables must be copied although they had a state.
    changes: Iterator[Changes]  # Of the other tables, one after another.


class Log(Protocol):
    """One reader's place in a database's log, which the database keeps until it is dropped."""

    name: str
    notices: dict[str, str]  # By topic.

    def describe(self, tables: Sequence[Table]) -> Mapping[str, LoggedTable]:
        """Check that the log can be read. This changes nothing."""

    def follow(self, tables: Sequence[Table]) -> None:
        """Have the log hold the changes of these tables, and of no others."""

    def read(self, wanted: Mapping[str, Wanted], patience: timedelta, *, copies: bool = True) -> Stretch:
        """Read all that has been committed, after waiting this long at most for there to be a change.

        Without `copies`, no table will be copied, so nothing is made or moved for that.
        """

    def acknowledge(self, position: int) -> None:
        """Let the database forget what was committed before this position."""

    def held_bytes(self) -> int | None:
        """How much of the log the database keeps for this reader. None where it does not know the reader."""

    def drop(self, name: str) -> bool:
        """Remove all that was made for the reader of this name. Returns whether there was anything."""

    def close(self) -> None: ...


@runtime_checkable
class Logged(Protocol):
    """A database whose changes can be read from its log."""

    def open_log(self, reader: str, check: Callable[[], None]) -> Log:
        """`reader` tells this one from all others. `check` is called during long waits, and raises to end them."""
