"""Reading a table through COPY, for a destination that takes columns. Neither side then makes JSON of each row."""

import select
from collections.abc import Iterator

from psycopg import Connection, errors, pq

from ....records.columns import TextRows, Undecoded
from ...shared.copy_text import CopyCells
from ...shared.databases import CHUNK_BYTES
from .columns import Column

_ENDED = -1


def can_copy(columns: list[Column]) -> bool:
    return bool(columns) and not any(column.type.endswith("[]") or column.type == "money" for column in columns)


def copied(
    conn: Connection, statement: str, columns: list[Column], chunk_rows: int
) -> Iterator[tuple[TextRows, int, bool]]:
    """Each chunk, its size, and whether it is the last. Cuts depend on the rows alone, so they repeat."""
    forms: dict[str, Undecoded] = {column.name: CopyCells.of([], column.type) for column in columns}
    with conn.cursor().copy(f"COPY ({statement}) TO STDOUT".encode()):
        done = False
        while not done:
            data, count, done = _next_lines(conn.pgconn, chunk_rows)
            if not done:
                yield TextRows([data], count, forms), len(data), False
        # Only this tells the end of the rows from an error in their midst.
        while result := conn.pgconn.get_result():
            if result.status != pq.ExecStatus.COMMAND_OK:
                raise errors.error_from_result(result)
    yield TextRows([data], count, forms), len(data), True


def _next_lines(link: pq.abc.PGconn, most: int) -> tuple[bytes, int, bool]:
    """Straight from libpq, since psycopg's own loop would take longer than all else that is done to a row."""
    socket, get_line, data = select.poll(), link.get_copy_data, bytearray()
    socket.register(link.socket, select.POLLIN)
    count = 0
    while count < most and len(data) < CHUNK_BYTES:
        size, line = get_line(1)
        if size > 0:
            data += line
            count += 1
        elif size == _ENDED:
            return bytes(data), count, True
        else:
            socket.poll()
            link.consume_input()
    return bytes(data), count, False


def last_row(rows: TextRows) -> TextRows:
    """Without cutting the others apart."""
    return TextRows([rows.text[rows.text.rfind(b"\n", 0, -1) + 1 :]], 1, rows.forms)
