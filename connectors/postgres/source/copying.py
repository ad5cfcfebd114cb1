"""Reading a table through COPY, for a destination that takes columns. It saves making JSON of each row."""

import select
from collections.abc import Generator, Iterator

from psycopg import Connection, errors, pq

from ....records.columns import TextRows
from ....records.copy_text import CopyCells, unescaped
from ...shared.databases import CHUNK_BYTES
from .columns import Column
from .ranges import Table

AS_A_SETTING = "current_setting('rowcall.bound_{}')"  # In place of a parameter, since COPY takes none.
_ENDED = -1


def can_copy(columns: list[Column]) -> bool:
    return bool(columns) and not any(column.type.endswith("[]") or column.type == "money" for column in columns)


def forms_of(columns: list[Column]) -> dict[str, CopyCells]:
    return {column.name: CopyCells.of([], column.type) for column in columns}


def copy_range(
    conn: Connection,
    relation: str,
    columns: list[Column],
    condition: str,
    values: list[object],
    by_key: Table | None,
    chunk_rows: int,
) -> Generator[tuple[TextRows, int, bool, list[str]], None, None]:
    """Yields what `copied` does and, in a read `by_key`, the key of each chunk's last row."""
    for number, value in enumerate(values, 1):
        conn.execute("SELECT set_config($1, $2, true)", [f"rowcall.bound_{number}", value])
    statement = f"SELECT {', '.join(column.value for column in columns)} FROM {relation} s WHERE {condition}"
    key, order = (by_key.key, f" ORDER BY {by_key.order}") if by_key else ((), "")
    for rows, size, done in copied(conn, statement + order, forms_of(columns), chunk_rows):
        last = rows[-1:]
        yield rows, size, done, [unescaped(last.columns[column.name][0]) for column in key if rows]


def copied(
    conn: Connection, statement: str, forms: dict[str, CopyCells], chunk_rows: int
) -> Iterator[tuple[TextRows, int, bool]]:
    """Yields each chunk, its size, and whether it is the last. A second read cuts at the same places."""
    with conn.cursor().copy(f"COPY ({statement}) TO STDOUT".encode()):
        done = False
        while not done:
            lines, size, done = _next_lines(conn.pgconn, chunk_rows)
            if not done:
                yield TextRows.of(lines, forms), size, False
        # Only this tells the end of the rows from an error in their midst.
        while result := conn.pgconn.get_result():
            if result.status != pq.ExecStatus.COMMAND_OK:
                raise errors.error_from_result(result)
    yield TextRows.of(lines, forms), size, True


def _next_lines(link: pq.abc.PGconn, most: int) -> tuple[list[bytes], int, bool]:
    """Reads up to `most` lines straight from libpq. psycopg's own loop would cost more than all other work."""
    socket, get_line, lines, total = select.poll(), link.get_copy_data, list[bytes](), 0
    socket.register(link.socket, select.POLLIN)
    for _ in range(most):
        size, line = get_line(1)
        while not size:
            socket.poll()
            link.consume_input()
            size, line = get_line(1)
        if size == _ENDED:
            return lines, total, True
        lines.append(line.tobytes()[:-1])
        total += size
        if total >= CHUNK_BYTES:
            break
    return lines, total, False
