"""The table of stamps in Postgres. It is in the staging schema, and the target is known by its OID.

Its comment lists the OIDs that it has stamps for. Every role can read comments, so that is how the others find it.
"""

from collections.abc import Mapping, Sequence

from psycopg import Connection, RawCursor

from ...shared.stamps import STAMPS_PREFIX, Entry, stamp_table_name
from ..client import has_rows, quoted, run
from .staging import ddl, take_turn_at

_LISTING = """
    SELECT nspname, relname,
           has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') AND NOT relrowsecurity
      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
      JOIN pg_description d ON (objoid, classoid, objsubid) = (c.oid, 'pg_class'::regclass, 0)
     WHERE relname LIKE %s AND relkind = 'r' AND %s = ANY(string_to_array(description, ' '))
"""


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
        return self._read(self.home, self.table_name, table_id, writer) if self._exists() else []

    def read_elsewhere(self, table_id: str) -> Mapping[str, Sequence[Entry] | None]:
        homes = self._homes_listing(table_id)
        homes.pop(self.home, None)
        return {home: self._read(home, None, table_id, None) if may else None for home, may in homes.items()}

    def lock(self) -> None:
        self.create()
        take_turn_at(self._conn, f"{self.home} {self.table_name}")

    def write(self, removed: Sequence[str], added: Sequence[Entry]) -> None:
        cursor = RawCursor(self._conn)
        cursor.execute(f"DELETE FROM {self.home} WHERE id = ANY($1)".encode(), [list(removed)])
        for entry in added:
            cursor.execute(f"INSERT INTO {self.home} VALUES ($1, $2, $3, $4, $5, $6)".encode(), entry)
        if self.home not in self._homes_listing(added[-1].table_id):
            self._list_tables()

    def _read(self, home: str, table_name: str | None, table_id: str | None, writer: str | None) -> list[Entry]:
        query = f"""SELECT id, table_name, table_id, writer, stamp, CASE WHEN writer = $1 THEN carried END
                      FROM {home} WHERE table_name = $2 OR table_id = $3"""
        return list(map(Entry._make, RawCursor(self._conn).execute(query.encode(), [writer, table_name, table_id])))

    def _homes_listing(self, table_id: str) -> dict[str, bool]:
        """The tables of stamps that list this table, and whether the user may read each whole."""
        found = self._conn.execute(_LISTING, [STAMPS_PREFIX.replace("_", r"\_") + "%", table_id])
        return {quoted(schema, name): may_read for schema, name, may_read in found}

    def _list_tables(self) -> None:
        run(self._conn, f"LOCK TABLE {self.home} IN SHARE UPDATE EXCLUSIVE MODE")  # So that no other's OID is missed.
        found = run(self._conn, f"SELECT DISTINCT table_id FROM {self.home} ORDER BY 1")
        oids = " ".join(oid for (oid,) in found if oid.isdecimal())
        run(self._conn, f"COMMENT ON TABLE {self.home} IS 'Stamps of Rowcall for the tables with these OIDs: {oids}'")

    def _exists(self) -> bool:
        query = "SELECT 1 FROM pg_tables WHERE schemaname = %s AND tablename = %s"
        return self._conn.execute(query, [self._schema, self._name]).fetchone() is not None

    def _only_inserts(self) -> bool:
        """Whether the table's row security has no policy by which anyone could see a row."""
        query = "SELECT 1 FROM pg_policy WHERE polrelid = %s::regclass AND polcmd IN ('r', '*') AND polqual IS NOT NULL"
        return self._conn.execute(query, [self.table_name]).fetchone() is None
