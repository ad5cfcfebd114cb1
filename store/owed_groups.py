"""Owed rows and dead letters in bulk: counted in groups that a retry treats alike, and given up."""

import json
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from psycopg import Connection

from ..records.rows import Scalar
from . import dead_letters, owed
from .failed_records import IS_FINAL

# These change whenever a run replaces a row or a person corrects a letter.
_ROW_VERSION = "hashtextextended(concat_ws(' ', sync, scope, identity, generation, position, copies, source_row), 0)"
_LETTER_VERSION = "hashtextextended(concat_ws(' ', id, correction), 0)"
_HAS_THE_REASON = f"""(%(reason)s = '' OR CASE WHEN %(of_run)s::bigint IS NULL THEN o.reason = %(reason)s ELSE (
    SELECT true FROM sync_failed_records f
     WHERE f.run_id = %(of_run)s AND f.identity = o.identity AND f.reason = %(reason)s AND {IS_FINAL} LIMIT 1) END)"""
_ROWS = f"sync_owed_rows o WHERE %(rows)s AND {owed.CHOSEN} AND {_HAS_THE_REASON}"
_LETTERS = f"sync_dead_letters WHERE %(letters)s AND {dead_letters.CHOSEN}"


class OwedGroup(NamedTuple):
    sync: str
    scope: str
    source_end: int | None
    shaping: str | None
    is_kept: bool
    is_letter: bool
    rows: int

    @property
    def parameters(self) -> dict[str, Scalar]:
        """Those that its destination used."""
        return dict(json.loads(self.scope[self.scope.index("{") :]))


@dataclass(frozen=True, slots=True)
class Choice:
    """Which part of what is owed is meant. A `reason` is one of failed records, so it leaves out dead letters."""

    only: Literal["", "rows", "letters"] = ""
    reason: str = ""

    def values(self, sync: str, of_run: int | None) -> dict[str, Any]:
        kinds = {"rows": self.only != "letters", "letters": self.only != "rows" and not self.reason}
        return {"sync": sync, "of_run": of_run, "reason": self.reason, **kinds}


class Extent(NamedTuple):
    """How many rows and letters are chosen. The digest differs for any others, and for other versions of these."""

    rows: int = 0
    letters: int = 0
    digest: int = 0

    @property
    def total(self) -> int:
        return self.rows + self.letters

    def plus(self, other: "Extent") -> "Extent":
        return Extent(*(int(a + b) for a, b in zip(self, other, strict=True)))


def of(conn: Connection, sync: str, of_run: int | None) -> list[OwedGroup]:
    """All that the sync owes, or what one run of it left owed."""
    query = f"""
        SELECT sync, scope, source_end, shaping, source_row IS NOT NULL, false, sum(copies)
          FROM {_ROWS} GROUP BY 1, 2, 3, 4, 5
         UNION ALL
        SELECT sync, scope, source_end, NULL, true, true, count(*) FROM {_LETTERS} GROUP BY 1, 2, 3
         ORDER BY 7 DESC, 2"""
    return list(map(OwedGroup._make, conn.execute(query, Choice().values(sync, of_run), prepare=False)))


def extent(conn: Connection, sync: str, of_run: int | None, choice: Choice) -> Extent:
    chosen = f"""rows AS (SELECT copies, {_ROW_VERSION} AS version FROM {_ROWS}),
                 letters AS (SELECT {_LETTER_VERSION} AS version FROM {_LETTERS})"""
    return _summed(conn, chosen, choice.values(sync, of_run))


def examples(
    conn: Connection, sync: str, of_run: int | None, choice: Choice, *, limit: int, characters: int
) -> list[str]:
    """The keys of the first few chosen rows."""
    query = f"SELECT left(record, %(characters)s) FROM {_ROWS} ORDER BY scope, identity LIMIT %(limit)s"
    values = choice.values(sync, of_run) | {"limit": limit, "characters": characters}
    return [record for (record,) in conn.execute(query, values, prepare=False)]


def discard(conn: Connection, sync: str, of_run: int | None, choice: Choice) -> Extent:
    """Delete what is chosen, note that in the runs that it came from, and return what was deleted."""
    gone = f"""
        rows AS (DELETE FROM {_ROWS} RETURNING copies, scope, identity, run_id, {_ROW_VERSION} AS version),
        letters AS (DELETE FROM {_LETTERS} RETURNING id, {_LETTER_VERSION} AS version),
        -- A reply often quotes the row that it refuses.
        records AS (
            UPDATE sync_failed_records f SET is_discarded = true, error_response = '' FROM rows, sync_runs r
             WHERE r.sync = %(sync)s AND r.failed > 0 AND (r.scope = rows.scope OR r.id = rows.run_id)
               AND (f.run_id, f.identity) = (r.id, rows.identity)),
        runs AS (
            UPDATE sync_runs r SET discarded_letters = discarded_letters + number
              FROM (SELECT run_id, count(*) AS number FROM sync_run_letters JOIN letters ON id = letter_id GROUP BY 1) n
             WHERE r.id = n.run_id)"""
    return _summed(conn, gone, choice.values(sync, of_run))


def _summed(conn: Connection, rows_and_letters: str, values: dict[str, Any]) -> Extent:
    query = f"""
        WITH {rows_and_letters}
        SELECT (SELECT coalesce(sum(copies), 0) FROM rows), (SELECT count(*) FROM letters),
               (SELECT coalesce(sum(version), 0) FROM rows) + (SELECT coalesce(sum(version), 0) FROM letters)"""
    [numbers] = conn.execute(query, values, prepare=False)
    return Extent(*map(int, numbers))


def forget_unpublished(conn: Connection, sync: str, of_run: int | None) -> None:
    """Delete the rows that a run which ended before it was published would have owed."""
    conn.execute(
        """
        UPDATE sync_failed_records SET source_row = NULL
         WHERE source_row IS NOT NULL AND run_id = ANY(ARRAY(
                   SELECT id FROM sync_runs
                    WHERE sync = %s AND status IN ('failed', 'cancelled') AND coalesce(id = %s, true)))
        """,
        [sync, of_run],
    )


def letters_left_by(conn: Connection, job_run_id: str) -> tuple[int, int]:
    """How many of the dead letters of a run and its tables still wait, and how many were discarded."""
    query = """SELECT sum((SELECT count(*) FROM sync_run_letters WHERE run_id = r.id)), sum(r.discarded_letters)
                 FROM sync_runs w, sync_runs r
                WHERE w.job_run_id = %s AND w.whole_id IS NULL AND (r.id = w.id OR r.whole_id = w.id)"""
    [(waiting, discarded)] = conn.execute(query, [job_run_id])
    return int(waiting or 0), int(discarded or 0)
