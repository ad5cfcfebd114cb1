"""The table of stamps in Postgres. It is in the staging schema, and the target is known by its OID."""

from collections.abc import Sequence

from psycopg import Connection, RawCursor

from ...shared.stamps import Entry, stamp_table_name
from ..client import has_rows, quoted, run
from .staging import ddl, take_turn_at


class PostgresStamps:
    def __init__(self, conn: Connection, schema: str, target: str) -> None:
        self._conn = conn
        [(role,)] = conn.execute("SELECT current_user")
        self._schema, self._name = schema, stamp_table_name(role)
        self.home = quoted(schema, self._name)
        self.table_name = target

    def create(self) -> None:
        if not self._exists():
            with ddl(self._conn, self.home):
                run(
                    self._conn,
                    f"CREATE TABLE IF NOT EXISTS {self.home} (id text PRIMARY KEY, table_name text NOT NULL,"
                    " table_id text NOT NULL, writer text NOT NULL, stamp text NOT NULL, carried text)",
                )

    def table_id(self) -> str | None:
        [(oid,)] = self._conn.execute("SELECT to_regclass(%s)::oid", [self.table_name])
        return None if oid is None else str(oid)

    def is_empty(self) -> bool:
        """Whether the table is seen to be empty. A user who only appends may not be allowed to see its rows."""
        query = "SELECT has_table_privilege(%(table)s, 'SELECT'), row_security_active(%(table)s)"
        [(may_read, is_filtered)] = self._conn.execute(query, {"table": self.table_name})
        return may_read and not (is_filtered and self._only_inserts()) and not has_rows(self._conn, self.table_name)

    def read(self, table_id: str | None, writer: str) -> Sequence[Entry]:
        if not self._exists():
            return []
        query = f"""SELECT id, table_name, table_id, writer, stamp, CASE WHEN writer = $1 THEN carried END
                      FROM {self.home} WHERE table_name = $2 OR table_id = $3"""
        found = RawCursor(self._conn).execute(query.encode(), [writer, self.table_name, table_id])
        return list(map(Entry._make, found))

    def lock(self) -> None:
        self.create()
        take_turn_at(self._conn, f"{self.home} {self.table_name}")

    def write(self, removed: Sequence[str], added: Sequence[Entry]) -> None:
        cursor = RawCursor(self._conn)
        cursor.execute(f"DELETE FROM {self.home} WHERE id = ANY($1)".encode(), [list(removed)])
        for entry in added:
            cursor.execute(f"INSERT INTO {self.home} VALUES ($1, $2, $3, $4, $5, $6)".encode(), entry)

    def _exists(self) -> bool:
        query = "SELECT 1 FROM pg_tables WHERE schemaname = %s AND tablename = %s"
        return self._conn.execute(query, [self._schema, self._name]).fetchone() is not None

    def _only_inserts(self) -> bool:
        """Whether the table's row security has no policy by which anyone could see a row."""
        query = "SELECT 1 FROM pg_policy WHERE polrelid = %s::regclass AND polcmd IN ('r', '*') AND polqual IS NOT NULL"
        return self._conn.execute(query, [self.table_name]).fetchone() is None
