"""What the shared path asks of one warehouse or lake. Schemas, batches and tables of keys are Arrow's."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

from ....records.errors import PermanentError, TransientError, destination_refused
from ..staging.folders import Folders

if TYPE_CHECKING:
    from .keys import Removal


class Draft(Protocol):
    """A table's next version, out of readers' sight."""

    kept: int  # How many of the old rows it has.
    deleted: int  # How many it lacks, other than those that new rows replace.

    def add(self, batches: Iterable[Any]) -> None: ...

    def count(self) -> int:
        """How many rows it holds, counted from what was written."""

    def commit(self, notes: str) -> None:
        """Become the table, with these notes, in one step. Raises Changed unless the old version still stands."""

    def discard(self) -> None:
        """Remove what was written. Never called once `commit` has been, which may succeed although it raises."""


class Version(Protocol):
    """A table as it stood when it was opened."""

    id: str  # Differs from that of any other table, and changes when the table is rolled back.
    schema: Any
    notes: str | None  # Those of Rowcall's last commit.

    @property
    def rows(self) -> int: ...

    def read(self, names: Sequence[str]) -> Iterator[Any]:
        """Every row, in batches of these columns."""

    def draft(self, schema: Any, keeps: "Removal | None", notes: str) -> Draft:
        """Start the next version, with the old rows that `keeps` leaves, or with none.

        Where rows are kept, the schema only adds columns. Should that take a commit of its own, it has these notes.
        """

    def fence(self) -> None:
        """See that no draft of this or an earlier version can be committed."""


class Warehouse(Protocol):
    name: str  # Of the table, for people.
    folders: Folders  # Where the run is staged, under the folder `parent`.
    parent: str
    when_staging_is_lost: str

    def stored(self, arrow: Any) -> Any:
        """The type map: the type in which it keeps a column that a Parquet file would give this type."""

    def years(self) -> range | None:
        """The years that its dates can have, where those are fewer than 1 to 9999."""

    def open(self) -> Version | None:
        """None where there is no table. Raises for one that Rowcall cannot write safely."""

    def create(self, schema: Any, notes: str) -> None:
        """Make an empty table, and its namespace if need be. Raises Changed if there is one by now."""

    def errors(self) -> AbstractContextManager[None]:
        """Raises its library's errors as Rowcall's, without their text. Every other call is made inside it."""

    def close(self) -> None: ...


class Changed(TransientError):
    """Another commit came first. Publishing starts again from the table as it is now."""

    def __init__(self, name: str) -> None:
        super().__init__(
            "destination_unavailable",
            f"The table {name} changed while rows were being published to it. Stop whatever else writes to it.",
        )


def unsupported(name: str, why: str) -> PermanentError:
    return destination_refused(
        f"Rowcall cannot write the table {name} safely, since {why}. Change it, or name a table for Rowcall to make."
    )
