"""The table policy: which columns are added, widened or retyped, and which changes are refused.

It speaks in Postgres' type names. A destination describes its columns, and maps the answers to its own types.
"""

import re
from collections.abc import Iterable
from typing import Literal

import msgspec

from ...config.sync import Sync
from ...records import dates
from ...records.column_types import MICROSECOND_PLACES, TEXT, Type, name_of, plain_name, type_named, wider, widest
from ...records.errors import PermanentError, bad_configuration
from ...records.misfits import BadValue
from ...records.schema_changes import SchemaChange, added, altered
from ...records.values import fitter

# What decides a column's type, and so what may change it:
#   values   the rows' values. It widens for any value.
#   source   the type that this run's source declares. It widens for another, and for rows that come with none.
#   settled  an earlier run's `types` or source. It widens for the source's type, and a value that does not fit fails.
#   fixed    `types`, or the user who made the column. It never widens.
Origin = Literal["values", "source", "settled", "fixed"]

_PLAIN_NUMBER = r"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?|NaN|-?Infinity"
_PLAIN = {"boolean": "true|false|0|1", "uuid": r"[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}"}


class ColumnSpec(msgspec.Struct, frozen=True):
    type: str | None = None  # None while it has held only nulls.
    origin: Origin = "values"
    has_json: bool = False  # Whether it is text because the source declared JSON in some batches, and not in others.

    @property
    def is_declared(self) -> bool:
        """Whether values must be checked against its type. Otherwise the type is a kind, which holds them all."""
        return self.origin != "values"

    @property
    def kind(self) -> str | None:
        return "jsonb" if self.has_json else (type_named(self.type) or TEXT).kind if self.type else None

    def taking(self, declared: str | None, kind: str | None) -> "ColumnSpec":
        """The column once it has also taken a batch, in which the source declares this type and values have this kind.

        The order of batches does not matter, and no type ever narrows.
        """
        if self.origin == "fixed" or not (declared or kind) or (self.origin == "settled" and not declared):
            return self
        if declared and self.type is None:
            return ColumnSpec(declared, "source")
        if declared and self.type and self.is_declared:
            both = ColumnSpec(wider(self.type, declared), self.origin)
            has_json = self.origin == "source" and "jsonb" in (self.kind, ColumnSpec(declared).kind)
            return ColumnSpec(both.type, both.origin, has_json and both.kind != "jsonb")
        return ColumnSpec(widest(self.kind, widest(ColumnSpec(declared).kind, kind)))


class TablePolicy:
    """The decisions for one sync's table. `table` is its name for people."""

    def __init__(self, sync: Sync, table: str, new_columns: str | None = None) -> None:
        self._sync = sync
        self._new_columns = new_columns
        self.table = table

    def adds(self, field: str, *, made_by_rowcall: bool) -> bool:
        """Whether an existing table gains a column for a new field. Raises where `new_columns` is `fail`."""
        choice = self._new_columns or ("add" if made_by_rowcall else "fail")
        if choice == "fail":
            raise PermanentError(
                "new_columns",
                f"The rows have the field {field!r}, which the table {self.table} lacks. "
                "Add the column and resume the run, or set `new_columns` to `add` or `ignore`.",
            )
        return choice == "add"

    def start(self, field: str, held: ColumnSpec | None) -> ColumnSpec:
        """What a new column, or one of Rowcall's own, is to be before it has taken any of this run's rows."""
        named = self._sync.types.get(field)
        return ColumnSpec(named, "fixed") if named else held or ColumnSpec()

    def check_conversion(self, field: str, old: str, new: str, texts: Iterable[str]) -> None:
        """Raises unless every value survives the change of a column's type. `texts` are read only if one might not."""
        if holds_all_of(new, old):
            return
        before, after = type_named(old) or TEXT, type_named(new)
        # Only a database can judge values for such types as an enum.
        is_modelled = after is not None and plain_name(new) in (name_of(after), f"char({after.size})")
        if all(after and is_modelled and _survives(text, before, after) for text in texts):
            return
        remedy = f"rebuild the table from today's source with `rowcall run {self._sync.arguments} --full-refresh`"
        if self._sync.destination.type == "file":
            remedy = "move the file away, since a full refresh cannot append"
        elif self._sync.full_refresh:
            remedy = "drop the column and run again, since this full refresh keeps the table's columns"
        raise bad_configuration(
            f"`types` makes {field!r} {plain_name(new)}, but it is {plain_name(old)} in {self.table}, and "
            f"holds a value that converting could lose or respell. Nothing was changed. Change `types`, or {remedy}."
        )

    def conflict(self, field: str, found: str) -> PermanentError:
        """The error for `types` that contradicts a column of the user's, which Rowcall never alters."""
        return bad_configuration(
            f"`types` makes {field!r} {self._sync.types[field]}, but it is {found} in the table {self.table}. "
            "Alter the column, drop the table, or change `types`."
        )

    def changes(self, column: str, old: ColumnSpec | None, new: ColumnSpec) -> list[SchemaChange]:
        """What the receipt says of a column. One that has held only nulls counts as text."""
        if old is None:
            return [added(self.table, column, new.type or "text")]
        return altered(self.table, column, old.type or "text", new.type or "text")


def holds_all_of(new: str, old: str) -> bool:
    """Whether any value of the old type survives in the new. JSON holds any, as a string if need be."""
    return plain_name(new) in ("json", "jsonb", plain_name(wider(new, old)))


def _survives(text: str, old: Type, new: Type) -> bool:
    """Whether a value fits the new type, and is spelt as that type spells it. So '01067' is no integer."""
    if not (old.has_date and new.has_date) and not re.fullmatch(_spelling(new), text, re.ASCII | re.DOTALL):
        return False
    try:
        fitter(new)(text)
    except (BadValue, UnicodeError):
        return False
    return True


def _spelling(column: Type) -> str:
    """A pattern for the text that every database reads as the same value of this type."""
    if column.is_number:
        return _PLAIN_NUMBER
    if column.has_date or column.family == "time":
        iso = dates.iso_pattern(Type(column.family, scale=MICROSECOND_PLACES))
        return f"{iso}|{dates.iso_pattern(Type('date'))}" if column.has_date else iso
    return ".*" if column.is_text else _PLAIN.get(column.family, "(?!)")
