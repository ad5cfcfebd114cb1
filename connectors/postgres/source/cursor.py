"""The column that `incremental` follows: asking for its new values, and finding how far they are settled."""

import re
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from functools import partial

from psycopg import Connection

from ....records.sources import Moment
from ...shared.increments import FURTHEST_ZONE, Increment, Sighting, as_present_time, whole_below
from . import transactions
from .columns import Column

_INSTANT = "timestamp with time zone"
_TIMES = (_INSTANT, "timestamp without time zone", "date")
_INTEGERS = ("smallint", "integer", "bigint")
_FRACTIONS = ("numeric", "real", "double precision")


class Cursor:
    def __init__(self, increment: Increment, columns: list[Column]) -> None:
        by_name = {column.name: column for column in columns}
        increment.check_is_among(by_name)
        self._increment = increment
        self._sql = by_name[increment.field].sql
        self._type = re.sub(r"\(.*\)", "", by_name[increment.field].type)  # A precision would round the bound.

    def condition(self, values: Sequence[object]) -> tuple[str, list[object]]:
        """Its value is added to those of the statement. Text has no useful order, so the engine filters that."""
        bound, column, mark = self._increment.bound, self._sql, f"${len(values) + 1}"
        if self._increment.param:
            return "true", [*values]
        if isinstance(bound, datetime) and self._type in _TIMES:
            no_moment = f"{column} IS NULL OR {column} = '-infinity'"
            return f"({column} >= {mark}::{self._type} OR {no_moment})", [*values, bound.isoformat()]
        if isinstance(bound, Decimal) and self._type in _INTEGERS + _FRACTIONS:
            whole = whole_below(bound)
            cast = self._type if self._type in _FRACTIONS else "bigint" if isinstance(whole, int) else "numeric"
            value = whole if cast == "bigint" else bound
            return f"({column} >= {mark}::{cast} OR {column} IS NULL)", [*values, str(value)]
        return "true", [*values]

    def ceiling(self, conn: Connection, relation: str, values: Sequence[object]) -> Moment | None:
        is_time = self._type in _TIMES or self._increment.is_epoch
        greatest = None if is_time else self._greatest(conn, relation, values)
        if not is_time and greatest is None:
            return None
        # Only now, since whoever drew a lower number did so before the greatest was committed.
        seen = transactions.look(conn)
        if isinstance(greatest, Decimal):
            clock = seen.settled and as_present_time(greatest, seen.settled)
            sighting = Sighting.of(clock, seen.undated) if clock else Sighting.of(greatest, seen.writers)
        elif seen.settled is None:
            return None
        else:
            has_zone = self._type == _INSTANT or self._increment.is_epoch
            sighting = Sighting.of(seen.settled if has_zone else seen.settled - FURTHEST_ZONE, seen.undated)
        return self._increment.settle(sighting, partial(transactions.still_open, conn))

    def _greatest(self, conn: Connection, relation: str, values: Sequence[object]) -> Moment | None:
        column = self._sql if self._type in _INTEGERS + _FRACTIONS else f"{self._sql}::text"
        condition, values = self.condition(values)
        [(greatest,)] = conn.execute(f"SELECT max({column})::text FROM {relation} s WHERE {condition}".encode(), values)
        return self._increment.moment(Decimal(greatest) if greatest and self._type in _FRACTIONS else greatest)


def as_parameter(bound: Moment | None) -> object:
    """As text, a time takes the type of what it is compared with. One with no zone drops the offset, which is 0."""
    if isinstance(bound, datetime):
        return bound.isoformat()
    return None if bound is None else whole_below(bound)
