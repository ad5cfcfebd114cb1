"""What the engine asks of a destination."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from .column_types import TEXT, Type
from .outcome import Batch, Fault, Refusal
from .rows import Row
from .schema_changes import SchemaChange
from .sources import Quota
from .stamps import Sighting


class Families(NamedTuple):
    """The parents that a run has unnested, and all their children. Each is a row of its key's fields alone."""

    parent_key: Sequence[str]  # The fields of the sync's key that identify a parent.
    parents: Iterator[Sequence[Row]]
    children: Iterator[Sequence[Row]]


class ExistingColumn(NamedTuple):
    """A column that a destination already has, and whose type is decided."""

    type: Type
    is_own: bool  # Whether Rowcall made it.
    widens: bool  # Whether its values chose its type, so that others would change it.


class HeldColumn(NamedTuple):
    """Where a destination keeps a field, and how its values are compared with the source's."""

    name: str | None  # None where the column is missing.
    type: Type = TEXT
    fills_gaps: bool = False  # For a row that lacks the field, it may hold a default or an earlier value.
    keeps_literals: bool = False  # It holds what JSON would lose: JSON's own null, a zero's sign, an array's bounds.
    spell: Callable[[Any], Any] | None = None  # What writing does to a value, beyond giving it the type.


class Judge(Protocol):
    """The engine's part in publishing. Any of these may raise, which must leave the destination's rows as they were."""

    def begin(self) -> None:
        """Publishing starts, or starts again after a crash."""

    def check_table(self, sighting: Sighting) -> None:
        """For a destination with stamps: this is the table that the rows are about to go to."""

    def stamping(self, table_id: str) -> str | None:
        """For a destination with stamps: the rows are in. Returns the copy of the sync's memory to keep there."""

    def inferred_types(self) -> Mapping[str, str]:
        """For a destination that `HasColumns`, with `infer_types`: the type that each of these new columns gets.

        Every staged value of such a column has that type, or spells it.
        """

    def varying(self, fields: Sequence[str]) -> set[str]:
        """For `history`: those of these fields that differ from run to run, and so never make a new version."""

    def changing(self, changes: Sequence[SchemaChange]) -> None:
        """These changes to the columns are about to commit. Telling one again, after a crash, does no harm.

        Each call also lists as `gone` every column of the sync's own for which no staged row has a field.
        """

    def refused(self, refusals: Sequence[Refusal]) -> None:
        """These staged rows will not arrive."""

    def keys_to_keep(self) -> Iterator[Sequence[Row]] | None:
        """For `mirror`: the keys that stay although they were not staged.

        Each is a row of the key's fields alone. Any key that is neither staged nor here is deleted. None means that
        this run may delete nothing.
        """

    def keys_to_delete(self) -> Iterator[Sequence[Row]] | None:
        """Where the sync `deletes_by_key`: the keys to delete, unless they are staged too. None if there are none."""

    def rows_to_count(self) -> int:
        """Where the sync `deletes_by_key`: how many of the table's rows the brake needs counted, at most."""

    def families(self) -> Families | None:
        """For a table that is upserted: once the rows are in, these parents' other rows are deleted.

        They are those that `unnest` has read, or for a repair the extra keys themselves, which have no children.
        None means that this run may delete nothing.
        """

    def approve(self, *, rows_before: int | None, rows_after: int | None, deleted: int = 0) -> None:
        """The last word before the commit. The sizes are given for `replace` and `mirror`, `deleted` for `mirror`."""


class StagedDestination(Protocol):
    """Holds a run's rows out of sight, exactly once, until they are published together."""

    def prepare(self) -> None:
        """Check that the run can work, and make its staging area. May be called more than once."""

    def take_over(self, slice_number: int, token: int) -> bytes | None:
        """Shut out holders with a lower token, and return what the slice's last write saved."""

    def write(self, batch: Batch, seal: Callable[[Sequence[Refusal]], bytes]) -> None:
        """Stage the batch. What `seal` makes of the refusals is saved with the other rows, or nothing is."""

    def publish(self, token: int, staged_rows: int, judge: Judge) -> None:
        """Make the staged rows visible at once. Does nothing if that has already happened."""

    def clean_up(self) -> None:
        """Remove the staging area."""

    def close(self) -> None: ...


@runtime_checkable
class Typed(Protocol):
    """A destination whose columns may have types already."""

    def column_types(self, fields: Sequence[str]) -> Mapping[str, str]:
        """Postgres' name for the type of each field's column, where that is fixed."""


@runtime_checkable
class NamesColumns(Protocol):
    """A table that can list its columns, so that a file's headings can be matched to them."""

    def column_names(self) -> list[str]:
        """Empty if there is no such table yet."""


@runtime_checkable
class HasColumns(Protocol):
    """A staged destination whose columns have types. It serves `infer_types`, and refuses a batch's `faults`."""

    def existing_columns(self, fields: Sequence[str]) -> Mapping[str, ExistingColumn]:
        """The column of each field that has one. Left out is one that has held only nulls, or that the run remakes."""


@runtime_checkable
class Inspectable(Protocol):
    """A destination that can tell when someone has dropped or emptied it, so that all rows are sent again."""

    def holds_rows(self) -> bool | None:
        """None where it does not exist."""


@runtime_checkable
class Stamped(Protocol):
    """A table that keeps stamps, by which a sync tells whether it still holds what was delivered."""

    def look_at_table(self) -> Sighting: ...

    def count(self, at_most: int) -> int:
        """How many rows it has `within` the sync's scope."""

    def holds(self, keys: Sequence[Row]) -> set[int]:
        """The indexes of those keys that it has a row for, `within` the sync's scope. Call `prepare` first."""


@runtime_checkable
class Listing(Protocol):
    """A staged destination that can list its keys, so that a mirror knows which it would delete."""

    def held_keys(self) -> Iterator[Row]: ...


@runtime_checkable
class Narrowing(Protocol):
    """A `Listing` that can leave out the keys which the run has staged, since a mirror never deletes those."""

    def unstaged_keys(self) -> Iterator[Row]: ...


class Reader(Protocol):
    """Reads a destination's published rows back, `within` the sync's scope. It changes nothing."""

    def columns(self, declared: Mapping[str, str]) -> Mapping[str, HeldColumn]:
        """The column of each of these fields, given the type that is declared for it, if any.

        Left out is a field that is never written, as with a generated column or `new_columns: ignore`.
        """

    def parts(self, most: int) -> list[bytes]:
        """Divide the rows into parts that can be read at once. There are none if the destination does not exist."""

    def rows(self, part: bytes, names: Sequence[str], chunk_rows: int) -> Generator[Sequence[Row], None, None]:
        """Yield a part's rows in any order, with at least these of its `columns`. Raise unless all were read.

        Values are as a source would give them, in any spelling that the column's type takes.
        """


@runtime_checkable
class Readable(Protocol):
    """A destination that can be verified."""

    def reader(self) -> Reader: ...


@runtime_checkable
class DirectDestination(Protocol):
    """Takes rows as they come, at least once. Retrying, halving and ordering are the engine's."""

    @property
    def where(self) -> str:
        """The destination's address for messages, with no secret in it."""

    @property
    def quota(self) -> Quota: ...

    @property
    def batch_size(self) -> int: ...

    def send(self, rows: Sequence[Row], batch_id: str) -> Fault | Mapping[int, Fault]:
        """Make one request, with no retry. Several threads call this at once.

        Returns one Fault where the batch was refused whole, else the faults of single rows by their index; every
        other row has arrived. `batch_id` names the run and the batch's position, for an idempotency key.
        """

    def close(self) -> None: ...


@runtime_checkable
class Clearing(Protocol):
    """A direct destination whose `send` would bring back a record that someone has removed."""

    def clear(self, rows: Sequence[Row], batch_id: str) -> Fault | Mapping[int, Fault]:
        """As `send`, for `on_delete: clear`, but only records that exist are written. The others are no fault."""


@runtime_checkable
class Deleting(Protocol):
    """A direct destination that can serve `mode: mirror`."""

    def delete(self, keys: Sequence[Row], batch_id: str) -> Fault | Mapping[int, Fault]:
        """As `send`, for at most `batch_size` rows of the key's fields alone. One that is already gone is no fault."""
