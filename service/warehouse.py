"""The local stack's own database for users' rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
from psycopg.rows import RowMaker
from psycopg.types.json import set_json_loads

from ..config import environment
from ..records.errors import UsageError
from ..records.rows import parse_json
from .local import attach


@contextmanager
def query(file: Path, statement: str) -> Iterator[psycopg.Cursor[dict[str, Any]]]:
    with (
        attach(environment.home(file), worker=False) as stack,
        psycopg.connect(stack.warehouse_url, autocommit=True, row_factory=_keeping_every_column) as conn,
    ):
        set_json_loads(parse_json, conn)
        try:
            yield conn.execute(statement.encode("utf-8", "surrogateescape"))
        except psycopg.Error as error:
            raise UsageError(f"Postgres said: {error.diag.message_primary or error}") from None


def _keeping_every_column(cursor: psycopg.Cursor[Any]) -> RowMaker[dict[str, Any]]:
    """Columns may share a name, as two `count`s do. The later ones are numbered."""
    given = [column.name for column in cursor.description or ()]
    names: list[str] = []
    for name in given:
        unique, number = name, 1
        while unique in names or (number > 1 and unique in given):
            number += 1
            unique = f"{name}_{number}"
        names.append(unique)
    return lambda values: dict(zip(names, values, strict=True))
