"""The rules of `within`, which confines a sync to some of a table's rows: its scope."""

from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Literal, NamedTuple

import msgspec

from ...config.references import strings_in
from ...config.sync import Range, SyncOptions
from ...records.errors import PermanentError, bad_configuration
from ...records.outcome import Fault
from ...records.rows import Scalar
from .http.templates import fill_value
from .settings import PLACEHOLDER

Operator = Literal["=", ">=", "<"]

ROW_IS_OUTSIDE = Fault("44000", "outside_scope", "The row is not among those that `within` names.")
KEY_IS_OUTSIDE = Fault("44000", "outside_scope", "Its key belongs to a row of the table that is outside `within`.")


class Bound(NamedTuple):
    """One comparison that each row in the scope passes. The database makes it, as the column's type has it."""

    field: str
    operator: Operator
    value: str | int | Decimal | bool

    @property
    def is_range(self) -> bool:
        return self.operator != "="

    def check_order(self, *, column_is_text: bool) -> None:
        if column_is_text and self.is_range and not isinstance(self.value, str):
            raise bad_configuration(
                f"`within` gives {self.field!r} a range of numbers, but its column holds text, in which 10 comes "
                "before 9. Give the column a numeric type, or write the range as text."
            )

    def misfit(self, column_type: str) -> PermanentError:
        return bad_configuration(
            f"`within` gives {self.field!r} a value that its column ({column_type}) cannot hold exactly. "
            "Check the value, and the run's parameters."
        )


def parameters_in_scope(sync: SyncOptions) -> set[str]:
    return {name for text in strings_in(msgspec.to_builtins(sync.within)) for name in PLACEHOLDER.findall(text)}


def bounds_of(sync: SyncOptions, parameters: Mapping[str, Scalar]) -> list[Bound]:
    """The scope of a run with these parameters. Raises ValueError for a null one, which must not widen it."""
    for name in sorted(parameters_in_scope(sync)):
        if parameters[name] is None:
            raise ValueError(f"`within` needs a value for the parameter {name!r}")

    def filled(written: Scalar) -> str | int | Decimal | bool:
        value = fill_value(written, parameters)
        return Decimal(repr(value)) if isinstance(value, float) else value

    bounds = []
    for field, wanted in sync.within.items():
        ends: dict[Operator, Scalar]
        ends = {">=": wanted.start, "<": wanted.end} if isinstance(wanted, Range) else {"=": wanted}
        bounds += [Bound(field, operator, filled(end)) for operator, end in ends.items() if end is not None]
    return bounds


def check_scope_fields(sync: SyncOptions, staged: Collection[str]) -> None:
    """Raise where rows were staged and none brings a column for a field of `within`, which is then likely misspelt."""
    for field in sorted(sync.within.keys() - staged):
        raise bad_configuration(
            f"`within` names {field!r}, but no row gives the table such a field. Check its spelling."
        )
