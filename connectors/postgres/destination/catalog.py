"""Reading the destination's catalog: the target table, its columns and their types, and what refers to it."""

import json
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import msgspec
from psycopg import Connection, errors

from ....records.column_types import KINDS
from ....records.errors import PermanentError, bad_configuration
from ....records.stamps import Stamp
from ...shared.table_policy import VALID_TO, ColumnSpec
from ..client import once_a_connection, quoted, run

Origin = Literal["inferred", "undecided", "declared"]
IS_CURRENT = f"({VALID_TO} IS NULL)"  # As Postgres prints the condition of an index.
_NAMES = """ARRAY(SELECT attname::text FROM unnest({0}) WITH ORDINALITY AS k (number, nth)
                    JOIN pg_attribute ON attrelid = {1} AND attnum = number ORDER BY nth)"""


class Tag(msgspec.Struct, frozen=True):
    """The comment on each table and column that Rowcall makes. The table's stamp keeps a copy."""

    rowcall_sync: str
    type: Origin | None = None

    def __str__(self) -> str:
        return json.dumps({name: value for name, value in msgspec.structs.asdict(self).items() if value})


@dataclass(frozen=True, slots=True)
class TableColumn:
    name: str
    type: str
    default: str | None
    not_null: bool
    generated: bool
    insert_only: bool  # GENERATED ALWAYS AS IDENTITY.
    tag: Tag | None  # None for a column of the user's.
    number: int  # Unlike its name, never that of an earlier column.

    @property
    def widens(self) -> bool:
        """Whether it widens for any value."""
        return not self.spec.is_declared

    def is_made_by(self, sync: str) -> bool:
        return self.tag is not None and self.tag.rowcall_sync == sync

    @property
    def spec(self) -> ColumnSpec:
        """It has no type if it was made for a field that was always null, though it may have been filled since."""
        if self.tag and self.tag.type == "declared":
            return ColumnSpec(self.type, "settled")
        if self.tag is None or self.type not in KINDS:  # The user made it, or has altered it.
            return ColumnSpec(self.type, "fixed")
        return ColumnSpec(None if self.tag.type == "undecided" and self.type == "text" else self.type)


@dataclass(frozen=True, slots=True, kw_only=True)
class Table:
    oid: int
    made_by_rowcall: bool
    columns: dict[str, TableColumn]
    unique_keys: list[set[str]]  # Those that ON CONFLICT can use.
    has_triggers: bool
    refers_to_itself: bool
    has_policies: bool  # Row security applies to this user.
    lacks_replica_identity: bool  # And is published for replication, so that Postgres refuses updates and deletes.
    has_own_rules: bool  # Anything beyond columns and a primary key that could refuse or complete a row.

    def nulls_what_is_lacking(self, sync: str) -> bool:
        """Whether, for this sync, a row that lacks a field is always the same as one in which it is null."""
        return all(column.is_made_by(sync) and column.default is None for column in self.columns.values())

    def may_refuse(self, upsert_key: list[str]) -> bool:
        """Whether a row that the staging table took could still be refused, or be given a default."""
        required = {name for name, column in self.columns.items() if column.not_null}
        other_keys = any(key != set(upsert_key) for key in self.unique_keys)
        return self.has_own_rules or self.has_policies or other_keys or bool(required - set(upsert_key))


def schema_of(conn: Connection, name: str) -> str:
    """The schema in which an unqualified name is found, or else would be made."""
    [(schema,)] = conn.execute(
        """
        SELECT coalesce((SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                          WHERE c.oid = to_regclass(%s) AND nspname <> 'pg_catalog'), current_schema(), 'public')
        """,
        [quoted(name)],
    )
    return str(schema)


def read_table(conn: Connection, table: str) -> Table | None:
    if not conn.execute("SELECT 1 WHERE to_regclass(%s) IS NOT NULL", [table]).rowcount:  # Far quicker to plan.
        return None
    found = conn.execute(
        """
        SELECT c.oid, relkind IN ('r', 'p'), obj_description(c.oid, 'pg_class'),
               relhasrules OR relkind = 'p'
               OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal),
               EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND confrelid = c.oid),
               EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype NOT IN ('p', 'n'))
               OR EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND NOT indisprimary
                                                 AND pg_get_expr(indpred, indrelid) IS DISTINCT FROM %s),
               row_security_active(c.oid),
               relreplident = 'd' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)
               AND EXISTS (SELECT FROM pg_publication)
          FROM pg_class c WHERE c.oid = to_regclass(%s)
        """,
        [IS_CURRENT, table],
    ).fetchone()
    if found is None:
        return None
    oid, is_table, comment, has_triggers, refers_to_itself, has_constraints, has_policies, lacks_identity = found
    if not is_table:
        raise bad_configuration(f"{table} is not a table. Name a table, or one for Rowcall to make.")
    columns, ours = _columns(conn, oid), _tag(comment) is not None
    return Table(
        oid=oid,
        made_by_rowcall=ours,
        columns=columns,
        unique_keys=[index.columns for index in unique_indexes(conn, oid)],
        has_triggers=has_triggers,
        refers_to_itself=refers_to_itself,
        has_policies=has_policies,
        lacks_replica_identity=lacks_identity and _is_published(conn, oid),
        has_own_rules=not ours or has_triggers or has_constraints or any(c.default for c in columns.values()),
    )


def _is_published(conn: Connection, oid: int) -> bool:
    query = """SELECT 1 FROM pg_class, pg_publication_tables
                WHERE oid = %s AND tablename = relname AND quote_ident(schemaname) = relnamespace::regnamespace::text"""
    return bool(conn.execute(query, [oid]).rowcount)


def has_relation(conn: Connection, schema: str, name: str) -> bool:
    """Whether it exists, whatever the user may do there."""
    query = "SELECT 1 FROM pg_class WHERE relname = %s AND relnamespace = to_regnamespace(%s)"
    return bool(conn.execute(query, [name, quoted(schema)]).rowcount)


def stamped(table: Table, stamp: Stamp) -> Table:
    """The table, with the tags that its stamp has for comments that someone has since overwritten."""
    columns = {
        name: replace(column, tag=column.tag or _tag(stamp.columns.get(str(column.number))))
        for name, column in table.columns.items()
    }
    return replace(table, columns=columns, made_by_rowcall=table.made_by_rowcall or stamp.is_own_table)


def _columns(conn: Connection, oid: int) -> dict[str, TableColumn]:
    found = conn.execute(
        """
        SELECT attname, format_type(atttypid, atttypmod),
               CASE WHEN attidentity <> ''
                    THEN 'nextval(' || quote_literal(pg_get_serial_sequence(attrelid::regclass::text, attname)) || ')'
                    ELSE coalesce(pg_get_expr(adbin, adrelid), pg_get_expr(typdefaultbin, 0)) END,
               attnotnull, attgenerated <> '', attidentity = 'a', col_description(attrelid, attnum), attnum
          FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
          LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
         WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped ORDER BY attnum
        """,
        [oid],
    )
    return {
        name: TableColumn(name, sql, default, not_null, generated, insert_only, _tag(comment), number)
        for name, sql, default, not_null, generated, insert_only, comment, number in found
    }


def column_numbers(conn: Connection, table: str) -> dict[str, int]:
    return dict(conn.execute("SELECT attname, attnum FROM pg_attribute WHERE attrelid = %s::regclass", [table]))


class UniqueIndex(NamedTuple):
    name: str
    is_primary: bool
    columns: set[str]


def unique_indexes(conn: Connection, oid: int, condition: str | None = None) -> list[UniqueIndex]:
    """Those that ON CONFLICT can use, or the partial ones with this condition. The primary key comes first."""
    found = conn.execute(
        """
        SELECT (SELECT relname FROM pg_class WHERE oid = indexrelid), indisprimary,
               ARRAY(SELECT attname::text FROM pg_attribute
                      WHERE attrelid = indrelid AND attnum = ANY((indkey::int2[])[0:indnkeyatts - 1]))
          FROM pg_index
         WHERE indrelid = %s AND indisunique AND indisvalid AND indimmediate AND indexprs IS NULL
           AND pg_get_expr(indpred, indrelid) IS NOT DISTINCT FROM %s
         ORDER BY indisprimary DESC, indexrelid
        """,
        [oid, condition],
    )
    return [UniqueIndex(name, is_primary, set(columns)) for name, is_primary, columns in found]


def _tag(comment: str | None) -> Tag | None:
    try:
        return msgspec.json.decode(comment or "", type=Tag)
    except msgspec.DecodeError:
        return None


@dataclass(frozen=True, slots=True)
class Reference:
    """A foreign key that points at the target, or at one of its partitions or child tables."""

    table: str
    columns: list[str]
    target: str
    target_columns: list[str]
    is_internal: bool  # Rows of the target refer to each other.
    referrer: int  # The OID of the table that has the key, or of the one that it is a partition of.
    cascades: bool  # Deleting a row changes those that refer to it.


def references_to(conn: Connection, oid: int) -> list[Reference]:
    found = conn.execute(
        f"""
        WITH RECURSIVE family (member) AS (
            SELECT %s::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = member
        )
        SELECT conrelid::regclass::text, {_NAMES.format("conkey", "conrelid")},
               confrelid::regclass::text, {_NAMES.format("confkey", "confrelid")}, conrelid IN (TABLE family),
               CASE WHEN conrelid IN (TABLE family) THEN %s
                    ELSE coalesce(pg_partition_root(conrelid), conrelid)::oid END, confdeltype NOT IN ('a', 'r')
          FROM pg_constraint WHERE contype = 'f' AND confrelid IN (TABLE family)
        """,
        [oid, oid],
    )
    return [Reference(*values) for values in found]


class Rule(NamedTuple):
    """A table's CHECK or foreign key."""

    columns: list[str]
    check: str | None
    parent: str
    parent_columns: list[str]
    is_internal: bool  # Its rows refer to each other.


def rules_of(conn: Connection, oid: int) -> list[Rule]:
    found = conn.execute(
        f"""
        SELECT {_NAMES.format("conkey", "conrelid")}, pg_get_expr(conbin, conrelid),
               confrelid::regclass::text, {_NAMES.format("confkey", "confrelid")}, confrelid = conrelid
          FROM pg_constraint c
         WHERE conrelid = %s AND contype IN ('c', 'f')
           AND NOT EXISTS (SELECT FROM pg_constraint WHERE oid = c.conparentid AND conrelid = c.conrelid)
        """,  # A key to a partitioned table has a part for each partition.
        [oid],
    )
    return [Rule(*values) for values in found]


class ColumnType(msgspec.Struct, frozen=True):
    sql: str
    name: str  # In pg_type, with any domain peeled off; for an array, its element's.
    modifier: int = -1
    is_array: bool = False


@once_a_connection
def base_type(conn: Connection, type_sql: str) -> ColumnType:
    """The type under any domain. `type_sql` must come from the catalog, or have been proven to be a type."""
    result = run(conn, f"SELECT NULL::{type_sql} WHERE false").pgresult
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


@once_a_connection
def source_type(conn: Connection, type_name: str) -> ColumnType | None:
    """The type that a source declares. None where the source does not know it, or this Postgres lacks it."""
    try:
        with conn.transaction():
            return declared_type(conn, type_name)
    except PermanentError:
        return None


@once_a_connection
def declared_type(conn: Connection, type_name: str) -> ColumnType:
    """The type that an entry of `types` names. A domain stays one, so that its checks hold."""
    try:
        # The cast proves that the text is a type and nothing more.
        [(category, sql)] = conn.execute(
            "SELECT typtype, format_type(oid, -1) FROM pg_type WHERE oid = %s::regtype", [type_name]
        )
    except (errors.ProgrammingError, errors.DataError):
        category = None
    if category in (None, "p"):
        raise bad_configuration(f"`types` names {type_name}, which is no column type in the destination's Postgres.")
    base = base_type(conn, type_name)
    return msgspec.structs.replace(base, sql=sql) if category == "d" else base
