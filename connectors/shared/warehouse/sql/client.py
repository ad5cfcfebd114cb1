"""What the recipe asks of one warehouse's library and dialect. Every table is in the target's namespace."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from .....records.errors import SyncError

MOMENT = pa.timestamp("us", "UTC")
ROW = "_rowcall_row"  # The alias of a table whose rows are counted or deleted.


class Described(NamedTuple):
    created: str  # When. It tells the table from others that have had its name.
    comment: str
    columns: Any  # Arrow's schema. A type that Rowcall cannot check values for is the null type.
    obstacle: str | None  # Why Rowcall cannot write it.


class Client(ABC):
    library_errors: ClassVar[tuple[type[Exception], ...]]
    years: ClassVar[range | None] = None
    scratch_table: ClassVar[str] = "TABLE"  # The kind of table to make for a draft.
    between_new_columns: ClassVar[str]
    namespace: str
    target: str  # The name of the sync's table.

    @abstractmethod
    def stored(self, arrow: Any) -> Any:
        """The type map, as in `Warehouse`."""

    @abstractmethod
    def type_name(self, stored: Any) -> str: ...

    @abstractmethod
    def most_bytes(self, stored: Any) -> int:
        """The size of the largest text or binary value."""

    @abstractmethod
    def column_for(self, field: str) -> str:
        """The name of a new column. Raises where the field's name can be none."""

    def field_for(self, column: str) -> str:
        """The field that fills a column of the user's."""
        return column

    @abstractmethod
    def quoted(self, name: str) -> str: ...

    @abstractmethod
    def path(self, table: str) -> str:
        """A table's whole name, quoted."""

    @abstractmethod
    def options(self, comment: str, *, replaces: bool) -> str:
        """What follows the columns in CREATE TABLE."""

    @abstractmethod
    def describe(self, table: str) -> Described | None: ...

    @abstractmethod
    def fittings(self, table: str) -> str | None:
        """Something that it has, and that a table made afresh would lack and must not."""

    @abstractmethod
    def tables(self, prefix: str) -> list[str]: ...

    @abstractmethod
    def make_namespace(self) -> None:
        """Only where it is missing, since asking takes a right that the user may lack."""

    @abstractmethod
    def run(self, statement: str) -> list[Sequence[Any]]: ...

    @abstractmethod
    def transact(self, statements: Sequence[str]) -> None: ...

    @abstractmethod
    def read(self, table: str, columns: Mapping[str, Any]) -> Iterator[list[Any]]:
        """Every row, in batches of an array for each of these columns, which has this type."""

    @abstractmethod
    def load(self, table: str, file: Path, schema: Any) -> None:
        """Add the rows of a Parquet file, which has the table's own columns."""

    @abstractmethod
    def is_missing(self, error: Exception) -> bool:
        """Whether one of its `library_errors` says that there is no such table."""

    @abstractmethod
    def translated(self, error: Exception, table: str) -> SyncError:
        """Rowcall's error for one of its `library_errors`, without its text, which may quote a row."""

    @abstractmethod
    def close(self) -> None: ...

    def count(self, table: str, where: str = "TRUE") -> int:
        return int(self.run(f"SELECT COUNT(*) FROM {self.path(table)} AS {ROW} WHERE {where}")[0][0])

    def definitions(self, columns: Any) -> list[str]:
        """For Arrow's fields, which are named as the columns are."""
        return [f"{self.quoted(it.name)} {self.type_name(it.type)}{' NOT NULL' * (not it.nullable)}" for it in columns]

    def drop(self, table: str) -> None:
        self.run(f"DROP TABLE IF EXISTS {self.path(table)}")
