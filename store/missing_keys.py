"""The keys that a mirror's read did not meet, kept while the run looks for them again."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, Self

import psycopg
from psycopg import Connection

from ..records.identity import LOWEST_KEYED
from .database import in_pages
from .journal import RECORDS, Fate, array_literal, have_read, identities_with
from .keys import IN_THE_KEY_SET, Difference, Key
from .memory import Memory
from .planner import probed, without
from .runs import Run

_COUNTED: tuple[Fate, ...] = ("sent", "unchanged", "filtered")
_MET = identities_with(*_COUNTED)
_LEFT = "run_id = %(run)s AND found_in IS NULL"


class Tally(NamedTuple):
    left: int
    found: int  # By the latest look.


def begin(conn: Connection, run: Run, difference: Difference) -> None:
    """Start the run's list with the keys that its sync has delivered or owes, and that its read did not meet."""
    remove_all(conn, run.id)
    with without(conn, "nestloop"):
        conn.execute(
            f"""
            INSERT INTO sync_missing_keys
            SELECT %(run)s, identity, record FROM sync_keys k
             WHERE {IN_THE_KEY_SET} AND NOT is_unconfirmed AND {difference.is_unkept}
               AND NOT EXISTS (SELECT FROM ({identities_with("filtered")}) met WHERE met.identity = k.identity)
             UNION ALL
            SELECT %(run)s, identity, record FROM sync_owed_rows owed
             WHERE sync = %(sync)s AND scope = %(scope)s AND identity >= {LOWEST_KEYED}
               AND NOT EXISTS (SELECT FROM ({_MET}) met WHERE met.identity = owed.identity)
                ON CONFLICT DO NOTHING
            """,
            Memory.of(run).values(run=run.id, scope=run.scope),
        )


def add_loose(conn: Connection, run_id: int, keys: Sequence[Key]) -> None:
    """Add keys that only the destination knows, under their loose identities."""
    query = """INSERT INTO sync_missing_keys SELECT %s, *, true FROM unnest(%s::bigint[], %s::text[])
               ON CONFLICT DO NOTHING"""
    conn.execute(query, [run_id, array_literal([key.identity for key in keys]), [key.record for key in keys]])


def tally(conn: Connection, run: Run) -> Tally:
    query = """SELECT count(*) FILTER (WHERE found_in IS NULL), count(*) FILTER (WHERE found_in = %s)
                 FROM sync_missing_keys WHERE run_id = %s"""
    [counts] = conn.execute(query, [run.looks, run.id])
    return Tally(*counts)


def any_left(conn: Connection, run_id: int, *, besides: Iterable[int] = (), only_loose: bool = False) -> bool:
    query = f"""SELECT 1 FROM sync_missing_keys
                 WHERE {_LEFT} AND identity <> ALL(%(ids)s::bigint[]) AND is_loose >= %(loose)s LIMIT 1"""
    values = {"run": run_id, "ids": array_literal(list(besides)), "loose": only_loose}
    return conn.execute(query, values, prepare=False).fetchone() is not None


def among(conn: Connection, run_id: int, identities: list[int]) -> dict[int, bool]:
    """Those of these identities that are still missing, and whether each is a loose one."""
    query = probed("sync_missing_keys", f"{_LEFT} AND identity = id", "identity, is_loose")
    return dict(conn.execute(query, {"run": run_id, "ids": array_literal(identities)}).fetchall())


def already_met(conn: Connection, run_id: int, identities: list[int]) -> set[int]:
    """Those of these identities that the run has counted."""
    return have_read(conn, run_id, _COUNTED, identities)


def page(conn: Connection, run_id: int, *, after: int, size: int) -> list[Key]:
    query = f"""SELECT identity, record FROM sync_missing_keys WHERE {_LEFT} AND identity > %(after)s
                 ORDER BY identity LIMIT %(size)s"""
    with without(conn, "sort"):
        return [Key(*key) for key in conn.execute(query, {"run": run_id, "after": after, "size": size})]


def note_found(conn: Connection, run: Run, identities: list[int]) -> None:
    found = probed("sync_missing_keys", "run_id = %(run)s AND identity = id")
    query = f"UPDATE sync_missing_keys SET found_in = %(look)s WHERE ctid = ANY(ARRAY({found}))"
    conn.execute(query, {"look": run.looks, "run": run.id, "ids": array_literal(identities)}, prepare=False)


def remove_all(conn: Connection, run_id: int) -> None:
    conn.execute("DELETE FROM sync_missing_keys WHERE run_id = %s", [run_id])


def known_records(conn: Connection, run: Run) -> Iterator[list[str]]:
    """The keys that the sync has delivered or this run has sent, as the source spells them."""
    query = f"""SELECT record FROM sync_keys k WHERE {IN_THE_KEY_SET}
                 UNION ALL SELECT unnest({RECORDS}) FROM sync_journal WHERE run_id = %(run)s AND fate = 'sent'"""
    for found in in_pages(conn, query, Memory.of(run).values(run=run.id)):
        yield [record for (record,) in found]


class Scratch:
    """Keys in a temporary table, where any number can be compared with the run's own."""

    def __init__(self, conn: Connection, name: str) -> None:
        self._conn = conn
        self._name = name
        self.is_empty = True

    def __enter__(self) -> Self:
        self._conn.execute(f"CREATE TEMPORARY TABLE {self._name} (identity bigint, record text)")
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(psycopg.OperationalError):  # A lost connection has taken the table with it.
            self._conn.execute(f"DROP TABLE {self._name}")

    def add(self, keys: Iterable[tuple[int, str]]) -> None:
        with self._conn.cursor().copy(f"COPY {self._name} FROM STDIN") as copy:
            for key in keys:
                copy.write_row(key)
                self.is_empty = False

    def unknown_to(self, run: Run) -> Iterator[list[Key]]:
        """Yield those that the run has not met, and that are not in its sync's key set."""
        query = f"""SELECT * FROM {self._name} s WHERE identity >= {LOWEST_KEYED}
                       AND NOT EXISTS (SELECT FROM ({_MET}) met WHERE met.identity = s.identity)
                       AND NOT EXISTS (SELECT FROM sync_keys k WHERE {IN_THE_KEY_SET} AND k.identity = s.identity)"""
        for found in in_pages(self._conn, query, Memory.of(run).values(run=run.id)):
            yield list(map(Key._make, found))

    def less(self, other: "Scratch") -> Iterator[list[Key]]:
        """Yield those that `other` lacks."""
        query = f"SELECT * FROM {self._name} s WHERE NOT EXISTS (SELECT FROM {other._name} WHERE identity = s.identity)"
        for found in in_pages(self._conn, query, {}):
            yield list(map(Key._make, found))
