"""The table of stamps in a `sql` database, beside the target. The target is known by a label that goes when it does."""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace

import sqlalchemy as sa
from sqlalchemy.dialects.mysql import LONGTEXT

from ...shared.stamps import STAMPS_PREFIX, Entry, Stamps, stamp_table_name
from .dialects import Dialect
from .schema import Table

_TEXT = sa.Text().with_variant(LONGTEXT(charset="utf8mb4", collation="utf8mb4_bin"), "mysql", "mariadb")


class SqlStamps:
    def __init__(self, dialect: Dialect, conn: sa.Connection) -> None:
        self._dialect = dialect
        self._conn = conn
        self.home = stamp_table_name(dialect.engine.url.username)
        self.table_name = dialect.name
        self._table = self._stamp_table(self.home)
        self.stamps = Stamps(self, dialect.context)

    def read_target(self) -> Table | None:
        """The target, in which a column whose comment was overwritten is still Rowcall's if the stamp says so."""
        table = self._dialect.read_table(self._conn)
        if table is None or all(column.tag for column in table.columns):
            return table
        table_id = self.table_id() or ""
        stamp = self.stamps.of_the_table(table_id)
        # Whatever overwrote the columns' comments may have overwritten the label too.
        if not (stamp and (stamp.table_id == table_id or self._dialect.may_have_lost_label(self._conn))):
            return table
        columns = []
        for column in table.columns:
            sql, _, tag = stamp.columns.get(column.name, "").partition("\n")
            columns.append(self._dialect.tagged(column, tag) if not column.tag and sql == column.sql else column)
        return replace(table, columns=columns)

    def own_columns(self) -> dict[str, str]:
        """The type and tag of each column that is Rowcall's."""
        table = self.read_target()
        return {column.name: f"{column.sql}\n{column.tag}" for column in table.columns if column.tag} if table else {}

    def prepare(self, *, needs_label: bool) -> None:
        """Make the table of stamps, and label the target. Where DDL commits by itself, this comes before publishing."""
        if not self._exists():
            self._dialect.create_schema(self._conn)
            self._conn.execute(sa.schema.CreateTable(self._table, if_not_exists=self._dialect.has_labels))
        if needs_label and self.table_id() == "":
            self._dialect.set_label(self._conn, secrets.token_hex(8))

    def table_id(self) -> str | None:
        label = self._dialect.label(self._conn)
        return "" if label and self._is_a_copy(label) else label

    def is_empty(self) -> bool:
        return not self._dialect.holds_rows(self._conn)

    def is_made_ahead(self) -> bool:
        table = None if self._dialect.has_transactional_ddl else self._dialect.read_table(self._conn)
        return table is not None and table.made_by_rowcall

    def read(self, table_id: str | None, writer: str) -> Sequence[Entry]:
        return self._read(self._table, table_id, writer) if self._exists() else []

    def read_elsewhere(self, table_id: str) -> Mapping[str, Sequence[Entry] | None]:
        homes = [home for home in self._homes() if home != self.home] if self._dialect.has_labels else []
        return {home: self._read(self._stamp_table(home), table_id or None, "") for home in homes}

    def lock(self) -> None:
        """The publisher already has the target to itself."""

    def write(self, removed: Sequence[str], added: Sequence[Entry]) -> None:
        # Updated where possible, since some databases refuse a key that the same transaction has deleted.
        table, entries = self._table, {entry.id: entry._asdict() for entry in added}
        held = set(self._conn.scalars(sa.select(table.c.id).where(table.c.id.in_(removed))))
        if gone := held - entries.keys():
            self._conn.execute(table.delete().where(table.c.id.in_(gone)))
        for key, values in entries.items():
            del values["id"]
            change = table.update().where(table.c.id == key) if key in held else table.insert().values(id=key)
            self._conn.execute(change.values(values))

    def _read(self, table: sa.Table, table_id: str | None, writer: str) -> list[Entry]:
        columns = table.c
        carried = sa.case((columns.writer == writer, columns.carried))
        is_wanted = (columns.table_name == self.table_name) | (columns.table_id == (table_id or "none"))
        return list(map(Entry._make, self._conn.execute(sa.select(*list(columns)[:-1], carried).where(is_wanted))))

    def _is_a_copy(self, label: str) -> bool:
        """Whether the target was made LIKE another table, which still bears the label and was stamped with it."""
        homes = self._homes() if self._dialect.copies_labels else []
        entries = (entry for home in homes for entry in self._read(self._stamp_table(home), label, ""))
        stamped = {entry.table_name for entry in entries if entry.table_id == label}
        # Where names ignore letter case, another spelling is the target itself.
        others = (name for name in stamped if name.casefold() != self.table_name.casefold())
        return any(self._dialect.has_label(self._conn, name, label) for name in others)

    def _stamp_table(self, name: str) -> sa.Table:
        key = sa.Column("id", sa.String(16), primary_key=True)
        columns = [key, *(sa.Column(field, _TEXT) for field in Entry._fields[1:])]
        schema = sa.MetaData(schema=self._dialect.schema)
        return sa.Table(name, schema, *columns, mysql_engine="InnoDB", mariadb_engine="InnoDB")

    def _homes(self) -> list[str]:
        names = self._dialect.table_names(self._conn, self._dialect.schema)
        return [name for name in names if re.fullmatch(f"{STAMPS_PREFIX}(_[0-9a-f]{{8}})?", name)]

    def _exists(self) -> bool:
        return self.home in self._homes()
