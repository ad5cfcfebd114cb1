"""A sync with `cdc` between two Postgres databases, and a server whose log can be read."""

from .databases import Databases
from .postgres import running_postgres

LARGE = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 100))"  # Too large to stay in its row.


def running_logical_postgres():
    return running_postgres("wal_level=logical", "max_replication_slots=40")


class Followed(Databases):
    def define(self, tables="public.*", *, source=None, **keys):
        one = {"tables": []} if "table" in (source or {}) else {}
        super().define(tables, source={"cdc": True} | one | (source or {}), **keys)

    def slots(self):
        query = "SELECT * FROM pg_replication_slots WHERE database = current_database()"
        return self.source.query(query)

    @property
    def slot(self):
        [slot] = self.slots()
        return slot["slot_name"]

    def after(self, *statements):
        """Commit each of these in the source, run the sync, and return its receipt."""
        for statement in statements:
            self.source.query(statement)
        return self.project.run()


def copied(receipt):
    """What the receipt says of tables that were copied afresh."""
    return sorted(notice for notice in receipt["notices"] if "copied afresh" in notice)


def counts(receipt):
    return {name: number for name, number in receipt["counts"].items() if number}
