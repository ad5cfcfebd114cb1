"""The table of stamps in Postgres. It is in the staging schema, and the target is known by its OID.

Its comment lists the OIDs that it has stamps for. Every role can read comments, so that is how the others find it.
"""

import json
from collections.abc import Mapping, Sequence

from psycopg import Connection, RawCursor, sql

from ...shared.stamps import STAMPS_PREFIX, Entry, stamp_table_name
from ..client import ConfiguredConnection, has_rows, listed, once_a_connection, quoted, run
from .catalog import has_relation
from .staging import ddl, take_turn_at

_COMMENT = "Stamps of Rowcall for the tables with these OIDs:"
_BETWEEN_TIDYINGS = 64  # Listing them afresh each time would take quadratic time over thousands of new tables.
_LISTING = """
    SELECT nspname, relname,
           has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') AND NOT relrowsecurity
      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
      JOIN pg_description d ON (objoid, classoid, objsubid) = (c.oid, 'pg_class'::regclass, 0)
     WHERE relname LIKE %s AND relkind = 'r' AND strpos(description || ' ', ' ' || %s || ' ') > 0
"""


@once_a_connection
def _role(conn: Connection) -> str:
    [(role,)] = conn.execute("SELECT current_user")
    return str(role)


@once_a_connection
def _prepared(conn: Connection) -> set[str]:
    return set()


class PostgresStamps:
    def __init__(self, conn: ConfiguredConnection, schema: str, target: str) -> None:
        self._conn = conn
        self._schema, self._name = schema, stamp_table_name(_role(conn))
        self.home = quoted(schema, self._name)
        self.table_name = target
        self._is_there = self._was_missing = False

    def prepare(self) -> None:
        """Makes the table of stamps ahead of publishing. Of many tables on one connection, only the first looks."""
        if self.home not in (prepared := _prepared(self._conn)):
            self._create()
            prepared.add(self.home)

    def _create(self) -> None:
        if not self._exists():
            with self._conn.transaction(ddl(self.home)):
                run(
                    self._conn,
                    f"CREATE TABLE IF NOT EXISTS {self.home} (id text PRIMARY KEY, table_name text NOT NULL,"
                    " table_id text NOT NULL, writer text NOT NULL, stamp text NOT NULL, carried text,"
                    " UNIQUE (table_name, id), UNIQUE (table_id, id))",  # For their indexes.
                )

    def table_id(self) -> str | None:
        [(oid,)] = self._conn.execute("SELECT to_regclass(%s)::oid", [self.table_name])
        self._was_missing |= oid is None
        return None if oid is None else str(oid)

    def is_empty(self) -> bool:
        """Whether the table is seen to be empty. A user who only appends may not be allowed to see its rows."""
        query = "SELECT has_table_privilege(%(table)s, 'SELECT'), row_security_active(%(table)s)"
        [(may_read, is_filtered)] = self._conn.execute(query, {"table": self.table_name})
        return may_read and not (is_filtered and self._only_inserts()) and not has_rows(self._conn, self.table_name)

    def is_made_ahead(self) -> bool:
        return False

    def read(self, table_id: str | None, writer: str) -> Sequence[Entry]:
        return self._read(self.home, self.table_name, table_id, writer) if self._exists() else []

    def read_elsewhere(self, table_id: str) -> Mapping[str, Sequence[Entry] | None]:
        homes = self._homes_listing(table_id)
        homes.pop(self.home, None)
        return {home: self._read(home, None, table_id, None) if may else None for home, may in homes.items()}

    def lock(self) -> None:
        self._create()
        take_turn_at(self._conn, f"{self.home} {self.table_name}")

    def write(self, removed: Sequence[str], added: Sequence[Entry]) -> None:
        kept = {entry.id: entry for entry in added}
        cursor, rest = RawCursor(self._conn), ", ".join(Entry._fields[1:])
        if gone := [entry_id for entry_id in removed if entry_id not in kept]:
            cursor.execute(f"DELETE FROM {self.home} WHERE id = ANY($1)".encode(), [gone])
        cursor.execute(
            f"""INSERT INTO {self.home} SELECT * FROM json_populate_recordset(NULL::{self.home}, $1) ON CONFLICT (id)
                DO UPDATE SET ({rest}) = ({listed(Entry._fields[1:], "excluded")})""".encode(),
            [json.dumps([entry._asdict() for entry in kept.values()], ensure_ascii=False)],
        )
        if self._was_missing or added[-1].table_id not in self._listed():
            self._list_table(added[-1].table_id)

    def _read(self, home: str, table_name: str | None, table_id: str | None, writer: str | None) -> list[Entry]:
        query = f"""SELECT id, table_name, table_id, writer, stamp, CASE WHEN writer = $1 THEN carried END
                      FROM {home} WHERE table_name = $2 OR table_id = $3"""
        return list(map(Entry._make, RawCursor(self._conn).execute(query.encode(), [writer, table_name, table_id])))

    def _homes_listing(self, table_id: str) -> dict[str, bool]:
        """The tables of stamps that list this table, and whether the user may read each whole."""
        found = self._conn.execute(_LISTING, [STAMPS_PREFIX.replace("_", r"\_") + "%", table_id])
        return {quoted(schema, name): may_read for schema, name, may_read in found}

    def _listed(self, first: str = "") -> list[str]:
        """The OIDs in this table's own comment."""
        of_home = f"({sql.quote(self.home)}::regclass, 'pg_class'::regclass, 0)"
        query = f"{first}; SELECT description FROM pg_description WHERE (objoid, classoid, objsubid) = {of_home}"
        [comment] = run(self._conn, query).set_result(-1).fetchone() or [""]
        return str(comment).partition(_COMMENT)[2].split()

    def _list_table(self, table_id: str) -> None:
        # The lock is so that no other's OID is missed.
        oids = list(dict.fromkeys([*self._listed(f"LOCK TABLE {self.home} IN SHARE UPDATE EXCLUSIVE MODE"), table_id]))
        if len(oids) == 1 or not len(oids) % _BETWEEN_TIDYINGS:
            oids = [oid for (oid,) in run(self._conn, f"SELECT DISTINCT table_id FROM {self.home} ORDER BY 1")]
        run(self._conn, f"COMMENT ON TABLE {self.home} IS '{_COMMENT} {' '.join(filter(str.isdecimal, oids))}'")

    def _exists(self) -> bool:
        self._is_there = self._is_there or has_relation(self._conn, self._schema, self._name)
        return self._is_there

    def _only_inserts(self) -> bool:
        """Whether the table's row security has no policy by which anyone could see a row."""
        query = "SELECT 1 FROM pg_policy WHERE polrelid = %s::regclass AND polcmd IN ('r', '*') AND polqual IS NOT NULL"
        return self._conn.execute(query, [self.table_name]).fetchone() is None
