"""What the destination's catalog says about a column's type."""

import msgspec
from psycopg import Connection, errors

from ....records.errors import PermanentError


class ColumnType(msgspec.Struct, frozen=True):
    sql: str
    name: str  # In pg_type, with any domain peeled off; for an array, its element's.
    modifier: int = -1
    is_array: bool = False


def base_type(conn: Connection, type_sql: str) -> ColumnType:
    """The type under any domain. `type_sql` must come from the catalog, or have been proven to be a type."""
    result = conn.execute(f"SELECT NULL::{type_sql} WHERE false".encode()).pgresult
    assert result is not None
    modifier = result.fmod(0)
    [(sql, name, element_sql)] = conn.execute(
        """
        SELECT format_type(oid, %(modifier)s), typname,
               CASE WHEN typcategory = 'A' THEN format_type(typelem, %(modifier)s) END
          FROM pg_type WHERE oid = %(oid)s
        """,
        {"modifier": modifier, "oid": result.ftype(0)},
    )
    if element_sql is None:
        return ColumnType(sql, name, modifier)
    return msgspec.structs.replace(base_type(conn, element_sql), sql=sql, is_array=True)


def source_type(conn: Connection, type_name: str) -> ColumnType | None:
    """None where the source does not know the type, or this Postgres lacks it."""
    try:
        with conn.transaction():
            return declared_type(conn, type_name)
    except PermanentError:
        return None


def declared_type(conn: Connection, type_name: str) -> ColumnType:
    """An entry of `types`. A domain stays one, so that its checks hold."""
    try:
        # The cast proves that the text is a type and nothing more.
        [(category, sql)] = conn.execute(
            "SELECT typtype, format_type(oid, -1) FROM pg_type WHERE oid = %s::regtype", [type_name]
        )
    except (errors.ProgrammingError, errors.DataError):
        category = None
    if category in (None, "p"):
        raise PermanentError(
            "bad_configuration", f"`types` names {type_name}, which is no column type in the destination's Postgres."
        )
    base = base_type(conn, type_name)
    return msgspec.structs.replace(base, sql=sql) if category == "d" else base
