"""The table policy: which columns are added, widened or retyped, and which changes are refused.

It also owns the columns that say when a row began and ended, for `mode: history` and `on_delete: mark`.

It speaks in Postgres' type names. A destination describes its columns, and maps the answers to its own types.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Literal, NamedTuple

import msgspec

from ...config.sync import INDEX, Sync
from ...records import dates
from ...records.column_types import (
    MICROSECOND_PLACES,
    TEXT,
    Type,
    holds_all_of,
    name_of,
    plain_name,
    type_named,
    wider,
    widest,
)
from ...records.destinations import ExistingColumn
from ...records.errors import PermanentError, bad_configuration
from ...records.misfits import BadValue
from ...records.schema_changes import SchemaChange, added, altered, gone
from ...records.values import fitter
from .tables import table_label

# What decides a column's type, and so what may change it:
#   values   the rows' values. It widens for any value.
#   source   the type that this run's source declares. It widens for another, and for rows that come with none.
#   settled  an earlier run's `types` or source. It widens for the source's type, and a value that does not fit fails.
#   fixed    `types`, or the user who made the column. It never widens.
Origin = Literal["values", "source", "settled", "fixed"]

DELETED_AT, VALID_FROM, VALID_TO = LIFETIME_COLUMNS = ("_deleted_at", "_valid_from", "_valid_to")
LIFETIME_TYPE = "timestamptz"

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

    @property
    def described(self) -> ExistingColumn | None:
        """One of Rowcall's columns, for fitting values to it. None while it has held only nulls."""
        if self.type is None:
            return None
        return ExistingColumn(type_named(self.type) or TEXT, is_own=True, widens=not self.is_declared)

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
        elif self._sync.mode.keeps_versions:
            remedy = "name a new table, since old versions cannot be read again"
        elif self._sync.full_refresh:
            remedy = "drop the column and run again, since this full refresh keeps the table's columns"
        raise bad_configuration(
            f"`types` makes {field!r} {plain_name(new)}, but it is {plain_name(old)} in {self.table}, and "
            f"holds a value that converting could lose or respell. Nothing was changed. Change `types`, or {remedy}."
        )

    def check_new_key(self, lacking: Collection[str], has_rows_by_former_key: Callable[[], bool]) -> None:
        """Raises where an upsert would double the table's rows, since it is `lacking` these columns of a new key."""
        sync = self._sync
        unmatched = set(lacking) - ({INDEX} if sync.removes_children else set())  # A parent's own row is deleted.
        if unmatched and not (sync.removes_rows or sync.mode.keeps_versions) and has_rows_by_former_key():
            raise bad_configuration(
                f"`key` now has {min(unmatched)!r}, which is not a column of {self.table}, so every row there would "
                "be doubled. Nothing was changed. Rename or fill the column yourself, or rebuild the table with "
                f"`rowcall run {sync.arguments} --full-refresh`."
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

    def changes_between(self, old: Mapping[str, ColumnSpec], new: Mapping[str, ColumnSpec]) -> list[SchemaChange]:
        """The changes from the old columns to those of a run's rows. A new table has none, nor a column of no type."""
        changes = []
        for name, spec in new.items() if old else ():
            if name not in old:
                changes.append(added(self.table, name, spec.type))
            elif spec.type and (before := old[name].type):
                changes += altered(self.table, name, before, spec.type)
        return changes + [gone(self.table, name, spec.type) for name, spec in old.items() if name not in new]


class HeldTable(NamedTuple):
    """What `Lifetime` needs to know of an existing table."""

    made_by_rowcall: bool
    of_fields: Collection[str]  # The columns that Rowcall made for fields.
    others: Mapping[str, bool]  # The other columns, and whether each could be a lifetime column.
    unique_keys: Collection[set[str]]
    stamped: Callable[[], Collection[str]]  # The lifetime columns that its stamp lists.
    has_rows: Callable[[], bool]


class Lifetime:
    """The columns in which a sync notes when each row began and ended, in place of overwriting or deleting it.

    They belong to no field, so they are never widened, nulled or dropped as a field's column may be.
    """

    def __init__(self, sync: Sync, new_columns: str | None = None) -> None:
        self._sync = sync
        self._new_columns = new_columns
        self.columns = [VALID_FROM, VALID_TO] if sync.mode.keeps_versions else [DELETED_AT] * sync.marks_deletes
        self.end = self.columns[-1] if self.columns else None  # It is null in a live row.

    def check_fields(self, fields: Iterable[str]) -> None:
        for field in fields if self.columns else ():
            if field.strip().casefold() in LIFETIME_COLUMNS:
                raise bad_configuration(
                    f"The rows have the field {field!r}, and with {self._sync.lifetime_setting} that name is "
                    "Rowcall's own. Rename the field with `columns` or `add`, or leave it out with `drop`."
                )

    def missing(self, table: HeldTable, key: Collection[str]) -> list[str]:
        """The columns that the table must gain. Raises where this sync would spoil it, or cannot use it."""
        sync, where = self._sync, table_label(self._sync)
        if not sync.mode.keeps_versions and _keeps_versions(table):
            raise bad_configuration(
                f"`mode: {sync.mode}` would spoil the old versions that `mode: history` keeps in {where}, so nothing "
                f"was changed. Name another table, or delete the closed versions and drop {VALID_FROM} and {VALID_TO}."
            )
        for name in self.columns:
            if name in table.of_fields or not table.others.get(name, True):
                raise bad_configuration(
                    f"{sync.lifetime_setting} needs the column {name} of {where} for itself, as a {LIFETIME_TYPE} "
                    f"with microseconds{' that may be null' * (name == self.end)}. Rename or alter that column."
                )
        missing = [name for name in self.columns if name not in table.others]
        if sync.mode.keeps_versions:
            self._check_takes_versions(table, key, is_new_to_it=bool(missing))
        if missing and (self._new_columns or ("add" if table.made_by_rowcall else "fail")) != "add":
            raise PermanentError(
                "new_columns",
                f"{sync.lifetime_setting} needs {' and '.join(missing)} in {where}, as {LIFETIME_TYPE}. "
                "Add that and resume the run, or set `new_columns` to `add`.",
            )
        return missing

    def _check_takes_versions(self, table: HeldTable, key: Collection[str], *, is_new_to_it: bool) -> None:
        is_unique = any(columns and columns <= set(key) for columns in table.unique_keys)
        if is_unique or (is_new_to_it and table.has_rows()):
            steps = [f"add {VALID_FROM} and {VALID_TO} as {LIFETIME_TYPE}, with a start for each row"] * is_new_to_it
            steps += [f"drop its primary key or unique index on ({', '.join(self._sync.key)})"] * is_unique
            raise bad_configuration(
                f"`mode: history` cannot keep versions in {table_label(self._sync)} as it is, so nothing was changed. "
                f"Name a new table, or prepare this one: {', and '.join(steps)}."
            )

    def cleared(self, table: HeldTable) -> list[str]:
        """The columns that turn null in a row that is upserted: a mark, even if the sync no longer sets any."""
        has_marks = DELETED_AT in table.others and (self._sync.marks_deletes or DELETED_AT in table.stamped())
        return [DELETED_AT] * has_marks


def _keeps_versions(table: HeldTable) -> bool:
    """A user's table may have columns of these names for ends of its own, so there only the stamp can tell."""
    return {VALID_FROM, VALID_TO} <= table.others.keys() and (table.made_by_rowcall or VALID_TO in table.stamped())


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
