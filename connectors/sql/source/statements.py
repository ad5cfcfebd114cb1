"""A statement goes straight to the driver, since SQLAlchemy's own types would change values."""

from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, CursorResult

from ...shared.queries import Query

_PLACEHOLDERS = {"qmark": "?", "numeric": ":{}", "numeric_dollar": "${}", "named": ":p{}"}
_ROWS_A_FETCH = 16  # Few, since nothing tells how wide the next rows are.


@dataclass(frozen=True, slots=True)
class Statement:
    """`texts` has one more entry than `values`, which stand between them."""

    texts: list[str]
    values: list[Any] = field(default_factory=list)

    @classmethod
    def from_quoted(cls, conn: Connection, sql: str) -> "Statement":
        """Of names that SQLAlchemy has quoted, doubling each percent sign for the drivers that need it."""
        return cls([sql if conn.dialect.paramstyle in _PLACEHOLDERS else sql.replace("%%", "%")])

    def within(self, before: str, after: str) -> "Statement":
        texts = [before + self.texts[0], *self.texts[1:]]
        return Statement([*texts[:-1], texts[-1] + after], self.values)

    def with_value(self, before: str, value: Any, after: str) -> "Statement":
        return Statement([*self.within("", before).texts, after], [*self.values, value])

    def execute(self, conn: Connection) -> CursorResult[Any]:
        values = {f"p{number}": value for number, value in enumerate(self.values, 1)}
        style = conn.dialect.paramstyle
        marks = [_PLACEHOLDERS.get(style, "%s").format(number) for number in range(1, len(values) + 1)]
        doubles_percents = bool(values) and style not in _PLACEHOLDERS
        sql = Query(self.texts, list(values)).joined(
            marks, lambda text: text.replace("%", "%%") if doubles_percents else text
        )
        options = {"stream_results": True, "max_row_buffer": _ROWS_A_FETCH, "no_parameters": not values}
        return conn.exec_driver_sql(sql, values if style == "named" else tuple(values.values()), options)
