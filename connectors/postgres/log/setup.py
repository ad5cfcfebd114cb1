"""The publication and the slot: checking that they can be made, making the one, and looking at the other."""

from collections.abc import Sequence
from typing import NamedTuple

from psycopg import Connection

from ....records.errors import PermanentError
from ....records.wording import listing
from ..client import run
from .catalog import Described
from .stream import once_slot_is_free, position_of

_FIRST_WITH_MESSAGES = 14_00_00
_LOCK_TIMEOUT = "10s"
_SERVER = """
    SELECT quote_ident(current_user), quote_ident(current_database()), current_setting('wal_level'),
           pg_is_in_recovery(), has_database_privilege(current_database(), 'CREATE'),
           EXISTS (SELECT FROM pg_roles WHERE rolname = current_user AND (rolsuper OR rolreplication)
                                           OR rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')),
           current_setting('max_wal_senders')::int, current_setting('max_slot_wal_keep_size') <> '-1'
"""
_PUBLICATION = """
    SELECT pg_has_role(pubowner, 'USAGE'), pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot,
           ARRAY(SELECT prrelid FROM pg_publication_rel WHERE prpubid = p.oid ORDER BY 1),
           ARRAY(SELECT prrelid::regclass::text FROM pg_publication_rel WHERE prpubid = p.oid ORDER BY prrelid),
           oid || ' ' || xmin
      FROM pg_publication p WHERE pubname = $1
"""


class Server(NamedTuple):
    user: str
    database: str
    wal_level: str
    is_standby: bool
    may_create: bool
    may_replicate: bool
    most_senders: int
    limits_slots: bool

    @classmethod
    def of(cls, conn: Connection) -> "Server":
        if conn.info.server_version < _FIRST_WITH_MESSAGES:
            raise _refused("`cdc` needs Postgres 14 or later.")
        [found] = conn.execute(_SERVER)
        return cls(*found)

    def check(self) -> None:
        if self.is_standby:
            raise _refused("`cdc` must read from the primary, and the source's `url` leads to a standby.")
        if self.wal_level != "logical":
            raise _refused(
                f"The source's `wal_level` is {self.wal_level}, and `cdc` needs logical. "
                "Run `ALTER SYSTEM SET wal_level = logical`, and restart Postgres."
            )
        if not self.most_senders:
            raise _refused("The source allows no reader. Run `ALTER SYSTEM SET max_wal_senders = 10`, and restart it.")
        if not self.may_replicate:
            raise _refused(
                f"The source's user may not read the log. Run `ALTER ROLE {self.user} REPLICATION`, or on Amazon RDS "
                f"`GRANT rds_replication TO {self.user}`."
            )


class Slot(NamedTuple):
    confirmed: int | None  # None where it is lost, or was never finished.
    held_bytes: int


def find_slot(conn: Connection, name: str) -> Slot | None:
    query = """SELECT CASE WHEN wal_status <> 'lost' THEN confirmed_flush_lsn::text END,
                      coalesce(pg_current_wal_lsn() - restart_lsn, 0)::bigint
                 FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database()"""
    found = conn.execute(query, [name]).fetchone()
    return Slot(found[0] and position_of(found[0]), found[1]) if found else None


def check_a_slot_is_free(conn: Connection) -> None:
    [(used, most)] = conn.execute(
        "SELECT count(*), current_setting('max_replication_slots')::int FROM pg_replication_slots"
    )
    if used >= most:
        raise _refused(
            f"The source has no free replication slot, with {used} in use. Drop one that nothing reads, or run "
            f"`ALTER SYSTEM SET max_replication_slots = {most + 4}` and restart Postgres."
        )


def drop_slot(conn: Connection, name: str) -> bool:
    def drop() -> None:
        with conn.transaction():
            conn.execute("SELECT pg_drop_replication_slot($1)", [name])

    if is_there := find_slot(conn, name) is not None:
        once_slot_is_free(drop)
    return is_there


def drop_publication(conn: Connection, name: str) -> bool:
    """One that another role has made is left to that role."""
    found = conn.execute(_PUBLICATION, [name]).fetchone()
    if is_ours := bool(found and found[0]):
        run(conn, f"DROP PUBLICATION {name}")
    return is_ours


def publication_version(conn: Connection, name: str) -> str:
    """Changes when the publication is made anew, or told to publish other operations."""
    return next((found[-1] for found in conn.execute(_PUBLICATION, [name])), "")


def publish(conn: Connection, server: Server, name: str, tables: Sequence[Described]) -> bool:
    """Makes the publication hold just these tables, and returns whether that changed it. Needs a transaction."""
    if unreadable := [table.sql for table in tables if not table.members[0].is_readable]:
        raise _refused(
            "The source's user may not read every table. "
            f"Run `GRANT SELECT ON {', '.join(unreadable)} TO {server.user}`."
        )
    found = conn.execute(_PUBLICATION, [name]).fetchone()
    is_ours, is_whole, oids, names, _ = found or (server.may_create, True, [], [], "")
    if not is_whole:
        raise _refused(
            f"The publication {name} leaves out some changes. Run `ALTER PUBLICATION {name} SET "
            "(publish = 'insert, update, delete, truncate', publish_via_partition_root = false)`."
        )
    leaves = [leaf for table in tables for leaf in table.leaves]
    added, kept = [leaf for leaf in leaves if not leaf.membership], {leaf.oid for leaf in leaves if leaf.membership}
    removed = [table for oid, table in zip(oids, names, strict=True) if oid not in kept]
    new, old = ", ".join(leaf.sql for leaf in added), ", ".join(f"ONLY {table}" for table in removed)
    statements = [f"ALTER PUBLICATION {name} DROP TABLE {old}"] * bool(removed)
    if found:
        statements += [f"ALTER PUBLICATION {name} ADD TABLE {new}"] * bool(added)
    else:
        statements += [f"CREATE PUBLICATION {name}{f' FOR TABLE {new}' * bool(added)}"]
    if not (is_ours and all(leaf.is_owned for leaf in added)):
        if found and not added:  # More tables than it needs do no harm, and are their owner's business.
            return False
        foreign = listing([leaf.sql for leaf in added if not leaf.is_owned] or ["the publication"], most=3)
        lack = f"does not own {foreign}" if found or is_ours else "may not create a publication"
        raise _refused(f"The source's user {lack}. As a role that may, run `{'; '.join(statements)}`.")
    if statements:
        run(conn, "; ".join([f"SET LOCAL lock_timeout = '{_LOCK_TIMEOUT}'", *statements]))
    return bool(statements)


def _refused(message: str) -> PermanentError:
    return PermanentError("source_refused", f"{message} Then run the sync again.")
