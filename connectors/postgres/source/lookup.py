"""Selecting a table's rows by keys that came from elsewhere, and so may not fit its columns' types."""

from collections.abc import Sequence

from psycopg import Connection, errors

from ....records.halving import halve
from ....records.rows import Row, to_json
from ..client import fault_of, quoted
from .columns import Column


def among(conn: Connection, columns: list[Column], keys: Sequence[Row]) -> tuple[str, list[object]]:
    """A condition that the rows with these keys meet, and its values. Other rows may meet it too."""
    if not keys:
        return "false", []
    compared = [column for column in columns if column.name in keys[0] and _has_equality(conn, column)]
    if not compared:
        return "true", []
    definitions = ", ".join(f"{quoted(column.name)} {column.own_type}" for column in compared)
    wanted = f"SELECT * FROM json_to_recordset($1::json) AS wanted ({definitions})"

    def as_json(indexes: Sequence[int]) -> list[object]:
        return [to_json([keys[index] for index in indexes])]

    # No row can have a key that its columns cannot hold.
    faults = halve(range(len(keys)), lambda some: fault_of(conn, lambda: conn.execute(wanted.encode(), as_json(some))))
    fit = sorted(set(range(len(keys))) - {index for index, _ in faults})
    return f"({', '.join(column.sql for column in compared)}) IN ({wanted})", as_json(fit)


def _has_equality(conn: Connection, column: Column) -> bool:
    """Whether values of the column's type can be compared. Those of `json` and `point`, for example, cannot."""
    try:
        with conn.transaction():
            conn.execute(f"SELECT DISTINCT v, v = v FROM json_to_recordset('[]') AS r (v {column.own_type})".encode())
    except (errors.UndefinedFunction, errors.AmbiguousFunction):
        return False
    return True
