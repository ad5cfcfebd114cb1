"""Outdated rows: owed rows that were kept under a shaping that is no longer their sync's.

They are never sent, and nor are those from before a credential changed, since it may open another
account. A run reads the source for both kinds, notes what it finds, and replaces them once that read is whole.
"""

from collections.abc import Iterable

import msgspec
from psycopg import Connection

from ..config.sync import Shaping
from ..records.identity import LOWEST_KEYED, digest
from .memory import parameter_set
from .owed import HAS_THE_ENDS, IS_OUTDATED, OF_THE_RUN, values_of
from .runs import Run

UNWANTED = "null"  # In place of a row that `where` now leaves out.
_UNCLEAR = "[]"  # In place of different rows, each of which may be the one that is owed.
_SOUGHT = f"""FROM sync_owed_rows o WHERE {OF_THE_RUN} AND %(search)s <> ALL(sought_under) AND (
    (%(reads_source)s AND {HAS_THE_ENDS} AND {IS_OUTDATED})
    OR (source_row IS NOT NULL AND source_end = ANY(%(doubtful)s)))"""


def _values(run: Run) -> dict[str, object]:
    values = values_of(run)
    search = digest(f"{run.source_end} {values['shaping']} {parameter_set(run.bound_parameters)}")
    return values | {"search": search, "doubtful": run.doubtful_sources, "reads_source": run.kind.reads_source}


def to_seek(conn: Connection, run: Run) -> dict[Shaping, dict[int, int]]:
    """The rows that no read like this run's has yet missed, by shaping: each one's identity, by the one it had then."""
    found = conn.execute(
        f"""
        SELECT coalesce(shaping, %(shaping)s), array_agg(coalesce(former_identity, identity)), array_agg(identity)
          {_SOUGHT} GROUP BY 1
        """,
        _values(run),
    )
    return {msgspec.json.decode(text, type=Shaping): dict(zip(then, now, strict=True)) for text, then, now in found}


def forget_found(conn: Connection, run: Run) -> None:
    query = f"UPDATE sync_owed_rows o SET reshaped = NULL WHERE {OF_THE_RUN} AND reshaped IS NOT NULL"
    conn.execute(query, _values(run))


def note_found(conn: Connection, run: Run, rows: Iterable[tuple[int, str]]) -> None:
    """Note the new form of these owed rows, by identity. A key's last version stands."""
    values = _values(run)
    conn.cursor().executemany(
        f"""
        UPDATE sync_owed_rows o
           SET reshaped = CASE WHEN coalesce(former_identity, identity) < {LOWEST_KEYED} AND reshaped <> %(row)s
                               THEN '{_UNCLEAR}' ELSE %(row)s END
         WHERE {OF_THE_RUN} AND identity = %(identity)s
        """,
        [values | {"identity": identity, "row": row} for identity, row in rows],
    )


def replace_found(conn: Connection, run: Run) -> tuple[int, int]:
    """Put the rows that were found in place. Returns how many those are, and how many `where` no longer wants.

    Their `key` is blanked, so that the run works out their identities anew.
    """
    values = _values(run)
    [(replaced, unwanted)] = conn.execute(
        f"""
        WITH replaced AS (
                 UPDATE sync_owed_rows o
                    SET source_row = reshaped, shaping = %(kept_shaping)s, source_types = %(types)s,
                        source_end = %(source)s, key = ''
                  WHERE {OF_THE_RUN} AND reshaped NOT IN ('{UNWANTED}', '{_UNCLEAR}') RETURNING copies),
             unwanted AS (DELETE FROM sync_owed_rows o WHERE {OF_THE_RUN} AND reshaped = '{UNWANTED}' RETURNING copies)
        SELECT (SELECT coalesce(sum(copies), 0) FROM replaced), (SELECT coalesce(sum(copies), 0) FROM unwanted)
        """,
        values,
    )
    forget_found(conn, run)
    conn.execute(
        f"""
        UPDATE sync_owed_rows SET sought_under = sought_under || %(search)s::bigint
         WHERE ctid = ANY(ARRAY(SELECT ctid {_SOUGHT}))
        """,
        values,
    )
    return replaced, unwanted
