"""What the catalog says of a followed table, and whether its rows may have changed with no word in the log."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from psycopg import Connection

from ....records.changes import LoggedTable
from ....records.errors import TransientError
from ....records.tables import Table
from ..client import quoted

_FIRST_TO_PUBLISH_GENERATED = 18_00_00
_MEMBERS = """
    WITH RECURSIVE family (nth, member, link) AS (
        SELECT nth, c.oid, '' FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS t (schema, name, nth)
          JOIN pg_namespace n ON nspname = schema JOIN pg_class c ON relnamespace = n.oid AND relname = name
         UNION ALL SELECT nth, inhrelid, link || ' ' || i.xmin FROM pg_inherits i JOIN family ON inhparent = member
    )
    SELECT nth, c.oid, link, format('%I.%I', nspname, relname), relkind, relpersistence, relispartition, relfilenode,
           relreplident = 'f', pg_has_role(relowner, 'USAGE'), has_table_privilege(c.oid, 'SELECT'),
           ARRAY(SELECT attname::text
                   FROM pg_index, unnest(indkey::int2[]) WITH ORDINALITY AS k (number, nth), pg_attribute
                  WHERE indrelid = c.oid AND indisvalid AND indimmediate AND k.nth <= indnkeyatts
                    AND CASE relreplident WHEN 'i' THEN indisreplident WHEN 'n' THEN false ELSE indisprimary END
                    AND attrelid = indrelid AND attnum = number ORDER BY attname),
           (SELECT r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
             WHERE pubname = $3 AND prrelid = c.oid
               AND to_jsonb(r) ->> 'prqual' IS NULL AND to_jsonb(r) ->> 'prattrs' IS NULL),
           (SELECT md5(string_agg(a.xmin::text, ' ' ORDER BY attnum)) FROM pg_attribute a
             WHERE attrelid = c.oid AND attnum > 0),
           ARRAY(SELECT attnum || ' ' || attmissingval::text FROM pg_attribute WHERE attrelid = c.oid AND atthasmissing)
      FROM family JOIN pg_class c ON c.oid = member JOIN pg_namespace n ON n.oid = relnamespace ORDER BY nth, link, 2
"""
_ATTRIBUTES = """
    SELECT attrelid, attname, atttypid, atttypmod, attisdropped,
           CASE WHEN attgenerated <> '' THEN pg_get_expr(adbin, adrelid) END,
           nullif(attcollation, 0)::regcollation::text,
           CASE WHEN atttypid < 16384 THEN '{}' ELSE ARRAY(  -- Built-in types never change.
               WITH RECURSIVE used (type) AS (
                   SELECT a.atttypid UNION
                   SELECT unnest(ARRAY[typelem, typbasetype]
                                 || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0)
                                 || ARRAY(SELECT rngsubtype FROM pg_range WHERE type IN (rngtypid, rngmultitypid)))
                     FROM used JOIN pg_type t ON t.oid = type)
               SELECT e.oid || ' ' || enumlabel FROM used JOIN pg_enum e ON enumtypid = type UNION ALL
               SELECT type || ' ' || array_agg(attnum ORDER BY attnum)::text
                 FROM used JOIN pg_type t ON t.oid = type JOIN pg_attribute ON attrelid = typrelid
                WHERE attnum > 0 AND NOT attisdropped GROUP BY type) END
      FROM pg_attribute a LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
     WHERE attrelid = ANY($1::oid[]) AND attnum > 0 ORDER BY attrelid, attnum
"""


class Member(NamedTuple):
    """A table, or one of its partitions."""

    oid: int
    link: str  # Changes when it is detached and attached again. Empty for the table itself.
    sql: str
    kind: str
    persistence: str
    is_partition: bool
    file: int
    logs_whole_rows: bool
    is_owned: bool
    is_readable: bool
    identity: list[str]
    membership: int | None  # In the publication. It changes when the table is taken out and added again.
    column_versions: str
    filled_in: list[str]  # The defaults that ADD COLUMN has given to rows without writing them.


class Attribute(NamedTuple):
    name: str
    type: int
    modifier: int
    is_dropped: bool
    generation: str | None  # The expression of a generated column, which the log leaves out.
    collation: str | None
    labels: list[str]  # What decides a value's text, within its type: each enum's labels, and each composite's fields.


class Shape(msgspec.Struct, frozen=True, kw_only=True):
    """What is compared from one read to the next. It is stored, so its names must stay."""

    server: str
    members: list[tuple[int, str]]
    memberships: list[int | None]
    columns: list[tuple[str, int, str | None]]  # Dropped ones too, which have the type 0.
    filled_in: list[str]
    labels: list[str]
    files: list[int]
    column_versions: list[str]

    def doubt_since(self, then: "Shape") -> str | None:
        """Why the log does not lead from the table as it was then to the table now, if it does not."""
        added = self.columns[len(then.columns) :]
        if self.server != then.server:
            return "the source has been restored or promoted, or its publication has changed"
        if self.members != then.members:
            return "it was made anew" if self.members[0] != then.members[0] else "its partitions have changed"
        if self.memberships != then.memberships:
            return "it was out of the publication for a time"
        if (
            self.columns[: len(then.columns)] != then.columns
            or any(generation or not kind for _, kind, generation in added)
            or not (set(self.filled_in) <= set(then.filled_in) and set(then.labels) <= set(self.labels))
        ):
            return "its columns have changed"
        # TRUNCATE and VACUUM FULL also give a table a new file, but they leave its columns alone.
        if self.files != then.files and self.column_versions != then.column_versions:
            return "it was rewritten"
        return None


class Described(NamedTuple):
    table: Table
    members: list[Member]  # The table itself comes first.
    attributes: list[Attribute]
    server_version: int

    @property
    def sql(self) -> str:
        return quoted(self.table.schema, self.table.name)

    @property
    def leaves(self) -> list[Member]:
        """Those that hold the rows. Only if these are published is a partition's truncate logged."""
        return [member for member in self.members if member.kind != "p"]

    @property
    def columns(self) -> list[Attribute]:
        return [attribute for attribute in self.attributes if not attribute.is_dropped]

    @property
    def identity(self) -> tuple[str, ...]:
        return tuple((self.leaves or self.members)[0].identity)

    @property
    def may_log_whole_rows(self) -> bool:
        """If not, Postgres would refuse its updates once it was both published and of REPLICA IDENTITY FULL."""
        return self.server_version < _FIRST_TO_PUBLISH_GENERATED or not any(it.generation for it in self.columns)

    @property
    def logged(self) -> LoggedTable:
        return LoggedTable(self.identity, self._obstacle())

    def _obstacle(self) -> str | None:
        leaves = self.leaves
        if any(leaf.kind != "r" for leaf in leaves):
            return "the log has no changes of a view or a foreign table"
        if any(leaf.persistence != "p" for leaf in leaves):
            return "it is unlogged"
        if any(member.link and not member.is_partition for member in self.members):
            return "other tables inherit from it"
        if not all(leaf.identity or leaf.logs_whole_rows for leaf in leaves):
            # Postgres would refuse the application's updates and deletes of such a table, once it was published.
            return "it has no replica identity, such as a primary key that is not deferrable"
        if any(tuple(leaf.identity) != self.identity for leaf in leaves):
            return "its partitions differ in their replica identities"
        is_harmed = any(leaf.logs_whole_rows for leaf in leaves) and not self.may_log_whole_rows
        if is_harmed or any(column.generation and column.name in self.identity for column in self.columns):
            return "its replica identity has a generated column"
        return None

    def shape(self, server: str) -> Shape:
        return Shape(
            server=server,
            members=[(member.oid, member.link) for member in self.members],
            memberships=[leaf.membership for leaf in self.leaves],
            columns=[(it.name, it.type, it.generation) for it in self.attributes],
            filled_in=[f"{member.oid} {value}" for member in self.members for value in member.filled_in],
            labels=sorted({label for column in self.columns for label in column.labels}),
            files=[leaf.file for leaf in self.leaves],
            column_versions=[leaf.column_versions for leaf in self.leaves],
        )


def describe(conn: Connection, tables: Sequence[Table], publication: str) -> dict[str, Described]:
    """The tables by their labels. It takes no lock on them, unless they have generated columns."""
    members, attributes = defaultdict[int, list[Member]](list), defaultdict[int, list[Attribute]](list)
    names = [[table.schema for table in tables], [table.name for table in tables], publication]
    for nth, *values in conn.execute(_MEMBERS, names):
        members[nth].append(Member(*values))
    if len(members) < len(tables):
        raise TransientError("source_unavailable", "A table was dropped or renamed while the log was being read.")
    for oid, *values in conn.execute(_ATTRIBUTES, [[family[0].oid for family in members.values()]]):
        attributes[oid].append(Attribute(*values))
    return {
        table.label: Described(table, members[nth], attributes[members[nth][0].oid], conn.info.server_version)
        for nth, table in enumerate(tables, 1)
    }
