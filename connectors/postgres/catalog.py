"""Listing a database's tables, for a sync of many."""

from psycopg import Connection

from ...records.tables import Table

SMALL_BYTES = 2_000_000

# A partition or child table is part of its root, and so are its foreign keys. A root's primary key does not reach
# child tables that inherit from it. Like pg_dump, this leaves out what belongs to an extension. Asking for the size
# of a locked table would wait.
_TABLES = r"""
    WITH RECURSIVE family (root, member) AS (
        SELECT c.oid, c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^pg_' AND nspname <> 'information_schema'
           AND relname NOT LIKE '\_rowcall\_%' AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)
           AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')
         UNION SELECT root, inhrelid FROM pg_inherits JOIN family ON inhparent = member
    ), links AS (
        SELECT referring.root, array_agg(DISTINCT referred.root::bigint) AS others
          FROM pg_constraint JOIN family referring ON referring.member = conrelid
          JOIN family referred ON referred.member = confrelid WHERE contype = 'f' GROUP BY 1
    ), widened AS (
        SELECT root FROM family JOIN pg_attribute ON attrelid = member
         WHERE member <> root AND attnum > 0 AND attinhcount = 0 AND NOT attisdropped
    ), locked AS (
        SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND relation IS NOT NULL
    )
    SELECT c.oid, nspname, relname, pg_table_is_visible(c.oid), relkind IN ('v', 'm'), NOT relispopulated,
           ARRAY(SELECT attname::text
                   FROM pg_index, unnest(indkey::int2[]) WITH ORDINALITY AS k (number, nth), pg_attribute
                  WHERE indrelid = c.oid AND indisprimary AND indisvalid AND nth <= indnkeyatts
                    AND attrelid = indrelid AND attnum = number
                    AND (relkind = 'p' OR NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid)) ORDER BY nth),
           coalesce(others, '{}'), c.oid IN (TABLE widened),
           CASE WHEN relkind = 'r' AND NOT relhassubclass AND c.oid NOT IN (TABLE locked)
                THEN pg_relation_size(c.oid) + coalesce(pg_relation_size(nullif(reltoastrelid, 0)), 0) END
      FROM family f JOIN pg_class c ON c.oid = f.member JOIN pg_namespace n ON n.oid = relnamespace
      LEFT JOIN links USING (root) WHERE f.root = f.member ORDER BY nspname, relname
"""


def list_tables(conn: Connection) -> list[Table]:
    """Every table and view, whether or not this user may read it."""
    found = conn.execute(_TABLES.encode()).fetchall()
    names = {oid: (schema, name) for oid, schema, name, *_ in found}
    return [
        Table(
            schema=schema,
            name=name,
            is_default=is_default,
            key=tuple(key),
            refers_to=tuple(names[oid] for oid in others),
            is_small=size is not None and size < SMALL_BYTES,
            is_view=is_view,
            is_unfilled=is_unfilled,
            has_wider_children=is_widened,
        )
        for _, schema, name, is_default, is_view, is_unfilled, key, others, is_widened, size in found
    ]
