"""Deleting old rows, and no row of any other table."""

from collections.abc import Callable

from psycopg import Connection

from ....records.errors import PermanentError
from .catalog import Reference, Table, references_to
from .names import listed
from .target import Target


def clear(conn: Connection, target: Target, table: Table, staged_rows: str, key: list[str]) -> bool:
    """Returns whether rows whose key is staged were kept, to be updated in place because other tables refer to them.

    DELETE, unlike TRUNCATE, lets readers go on and never shows them an empty table.
    """
    references = references_to(conn, table.oid)
    referred_to = [set(reference.target_columns) for reference in references if not reference.is_internal]
    keeps = bool(referred_to) and set(key) in table.unique_keys and all(columns == set(key) for columns in referred_to)

    def doomed(alias: str) -> str:
        staged = f"SELECT FROM {staged_rows} s WHERE ({listed(key, 's')}) = ({listed(key, alias)})"
        return f"NOT EXISTS ({staged})" if keeps else "true"

    delete_where(conn, target, table, doomed)
    return keeps


def delete_where(conn: Connection, target: Target, table: Table, doomed: Callable[[str], str]) -> int:
    """`doomed` gives the condition, for the table under an alias."""
    for reference in references_to(conn, table.oid):
        # A cascade into a row that is kept would go on from there into other tables.
        survives = f"NOT {doomed('r')}" if reference.is_internal else "true"
        if _refers(conn, reference, f"{doomed('t')} AND {survives}"):
            raise PermanentError(
                "destination_refused",
                f"This run would delete rows of {target.where} that {reference.table} refers to, so nothing was "
                "changed. Set `key` to the columns that it refers to, remove those references, or use `mode: upsert`.",
            )
    old_rows = f"FROM {target.sql} t WHERE {doomed('t')}"
    deleted = conn.execute(f"DELETE {old_rows}".encode()).rowcount
    if table.has_triggers and conn.execute(f"SELECT 1 {old_rows} LIMIT 1".encode()).fetchone():
        raise PermanentError(
            "destination_refused",
            f"A trigger or rule keeps old rows in {target.where}, so they cannot be deleted, and nothing was changed. "
            "Disable that, or use `mode: upsert`.",
        )
    return deleted


def _refers(conn: Connection, reference: Reference, condition: str) -> bool:
    joined = f"({listed(reference.columns, 'r')}) = ({listed(reference.target_columns, 't')})"
    query = f"SELECT 1 FROM {reference.table} r JOIN {reference.target} t ON {joined} WHERE {condition} LIMIT 1"
    with conn.transaction(force_rollback=True):
        if not reference.is_internal:
            # A cascade reaches rows that a policy hides. This makes such a policy an error.
            conn.execute("SET LOCAL row_security = off")
        return conn.execute(query.encode()).fetchone() is not None
