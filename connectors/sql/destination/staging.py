"""Where a run's rows wait, and the ledger that fences their writers.

On a server these are tables beside the target. A database that is one file takes one writer, so its rows wait in a
SQLite file beside it, and only the ledger's line for publishing is inside.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects.mysql import LONGBLOB

from ....records.errors import LeaseLost, StartOver
from ...shared.tables import PUBLISHING, is_spent, staging_prefix
from .dialects import Dialect
from .dialects.files import FileDialect
from .dialects.sqlite import Sqlite
from .pieces import Piece, Summary

_BYTES = sa.LargeBinary().with_variant(LONGBLOB(), "mysql", "mariadb")


def _table(name: str, schema: str | None, first: str, *others: sa.Column[bytes] | sa.Column[int]) -> sa.Table:
    key = sa.Column(first, sa.BigInteger, primary_key=True, autoincrement=False)
    return sa.Table(name, sa.MetaData(), key, *others, schema=schema, mysql_engine="InnoDB", mariadb_engine="InnoDB")


def _create(conn: sa.Connection, table: sa.Table, dialect: Dialect) -> None:
    if table.name not in dialect.table_names(conn, table.schema):
        conn.execute(sa.schema.CreateTable(table))


class _StagingFile(Sqlite):
    opening = "PRAGMA page_size = 65536"  # A piece spans many pages, and each takes a system call.


class Ledger:
    """A line for each slice, and one for publishing: its holder's token, and what that holder last saved."""

    def __init__(self, name: str, schema: str | None) -> None:
        self.table = _table(
            f"{name}_ledger", schema, "line", sa.Column("token", sa.BigInteger), sa.Column("saved", _BYTES)
        )

    def take_over(self, conn: sa.Connection, line: int, token: int) -> bytes | None:
        table = self.table
        if conn.execute(sa.select(table.c.line).where(table.c.line == line)).first() is None:
            conn.execute(table.insert().values(line=line, token=token))
        conn.execute(table.update().where(table.c.line == line, table.c.token <= token).values(token=token))
        return self.hold(conn, line, token)

    def hold(self, conn: sa.Connection, line: int, token: int) -> bytes | None:
        """Locks a line until the transaction ends, so that nobody can take it over. Returns what it holds."""
        table = self.table
        mine = (table.c.line == line) & (table.c.token == token)
        conn.execute(table.update().where(mine).values(token=token))
        if (found := conn.execute(sa.select(table.c.saved).where(mine)).first()) is None:
            raise LeaseLost
        return None if found[0] is None else bytes(found[0])

    def save(self, conn: sa.Connection, line: int, saved: bytes) -> None:
        conn.execute(self.table.update().where(self.table.c.line == line).values(saved=saved))


class Staging:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = self._home = dialect
        self.name = f"{staging_prefix(dialect.context)}{dialect.context.generation}"
        if isinstance(dialect, FileDialect):
            beside = sa.URL.create("sqlite", database=f"{dialect.path}.{self.name}")
            self._home = _StagingFile(beside, self.name, dialect.context)
        self._schema = dialect.schema if self._home is dialect else None
        self.ledger = Ledger(self.name, self._schema)
        self._pieces = _table(
            f"{self.name}_rows",
            self._schema,
            "position",
            sa.Column("row_count", sa.BigInteger),
            sa.Column("summary", _BYTES),
            sa.Column("body", _BYTES),
        )

    def create(self) -> None:
        with self._home.transaction() as conn:
            for table in (self.ledger.table, self._pieces):
                _create(conn, table, self._home)
        with self._home.transaction() as conn:
            self._home.check_rollback(conn, self._pieces)

    def drop(self, *, this_one_too: bool) -> None:
        """Drops the staging of earlier generations, and if asked of this one."""
        with self._dialect.transaction() as conn:
            for name in self._dialect.table_names(conn, self._schema):
                if is_spent(name, self._dialect.context, this_one_too):
                    conn.execute(sa.schema.DropTable(sa.Table(name, sa.MetaData(), schema=self._schema)))

    @cached_property
    def max_piece_bytes(self) -> int:
        with self._transaction() as conn:
            return self._home.max_value_bytes(conn)

    def take_over(self, line: int, token: int) -> bytes | None:
        with self._transaction() as conn:
            return self.ledger.take_over(conn, line, token)

    def take_over_publishing(self, token: int) -> bool:
        """Takes the line for publishing. Returns whether the rows are already published."""
        return bool(self.take_over(PUBLISHING, token))

    def add(self, line: int, token: int, pieces: Sequence[Piece], summary: Summary, seal: Callable[[], bytes]) -> None:
        described = msgspec.json.encode(summary)
        saved = seal()
        with self._transaction() as conn:
            self.ledger.hold(conn, line, token)
            for piece in pieces:
                fields = {"position": piece.position, "row_count": piece.rows, "body": piece.body}
                conn.execute(self._pieces.insert(), fields | {"summary": described})
            if not pieces and summary.shapes:
                # An empty source still gives the table its columns.
                conn.execute(self._pieces.delete().where(self._pieces.c.position == -1 - line))
                conn.execute(self._pieces.insert(), {"position": -1 - line, "row_count": 0, "summary": described})
            self.ledger.save(conn, line, saved)

    def contents(self, staged_rows: int) -> tuple[Summary, list[int]]:
        """What the rows hold, and the positions of their pieces."""
        columns = self._pieces.c
        query = sa.select(columns.position, columns.row_count, columns.summary).order_by(columns.position)
        summary, positions, rows = Summary(), [], 0
        with self._transaction() as conn:
            for position, count, described in conn.execute(query):
                summary |= msgspec.json.decode(described, type=Summary)
                positions += [position] if count else []
                rows += count
        if rows != staged_rows:
            raise _lost()
        return summary, positions

    def piece(self, position: int, publishing: sa.Connection | None) -> Piece:
        """On a server it is read in the `publishing` transaction, if one is open, since connecting takes long."""
        columns = self._pieces.c
        query = sa.select(columns.position, columns.row_count, columns.body).where(columns.position == position)
        is_beside = publishing and publishing.in_transaction() and self._home is self._dialect
        with nullcontext(publishing) if publishing and is_beside else self._transaction() as conn:
            if (found := conn.execute(query).first()) is None:
                raise _lost()
        return Piece(*found)

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        if not self._home.exists():
            raise _lost()
        with self._home.transaction() as conn:
            if not {self._pieces.name, self.ledger.table.name} <= set(self._home.table_names(conn, self._schema)):
                raise _lost()
            yield conn


class FileStaging(Staging):
    _dialect: FileDialect

    def drop(self, *, this_one_too: bool) -> None:
        file = self._dialect.path
        for other in file.parent.iterdir():
            name = other.name.removeprefix(f"{file.name}.")
            if name != other.name and is_spent(name, self._dialect.context, this_one_too):
                other.unlink(missing_ok=True)
        super().drop(this_one_too=this_one_too)
        self._dialect.heartbeat.unlink(missing_ok=True)  # Left by a publisher that died. A live one makes it again.

    def take_over_publishing(self, token: int) -> bool:
        with self._dialect.transaction() as conn:
            if self._home.exists():
                _create(conn, self.ledger.table, self._dialect)
            elif self.ledger.table.name not in self._dialect.table_names(conn, None):
                raise _lost()
            return bool(self.ledger.take_over(conn, PUBLISHING, token))


def _lost() -> StartOver:
    return StartOver("staging_lost", "The run's `_rowcall_` tables or file do not hold the rows that were written.")
