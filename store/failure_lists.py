"""Listing failures: a run's failed records, or a sync's owed rows, each with its last error."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from psycopg import Connection

from .failed_records import IS_FINAL
from .planner import without
from .runs import Run

_EXAMPLES = 5
_TEXTS = 10

# What became of a failed row. A `settled` one was delivered by a later run, or left the source. A `sample` and an
# `unpublished` row belong to a run that stopped before they could be owed.
# One that is older than the noting of discards is just `gone`.
Fate = Literal["owed", "settled", "discarded", "sample", "unpublished", "gone"]
SortKey = tuple[str, int]  # A failure's scope and ordinal. A page starts after one.


class Failure(NamedTuple):
    record: str
    code: int | str
    reason: str
    error: str
    suppressed_by: str | None
    row: str | None
    copies: int
    scope: str
    ordinal: int
    field: str | None
    detail: str | None
    fate: Fate


class FailureGroup(NamedTuple):
    code: int | str
    reason: str
    rows: int
    examples: list[str]
    errors: list[tuple[str, int]]  # The commonest error texts, each with how many rows have it.
    other_errors: int  # How many more texts there are.
    suppressed_by: list[str]
    field: str | None
    detail: str | None


class ReasonCount(NamedTuple):
    reason: str
    rows: int


@dataclass(frozen=True, slots=True)
class FailureList:
    """A query for either kind of failure. Both have the same columns, and are ordered by scope and ordinal."""

    relation: str
    values: dict[str, Any]

    @classmethod
    def of_run(cls, run: Run, *, as_added: bool = False) -> "FailureList":
        """A run's failed records, in source order or in the order they were added.

        List a live run's as added: in source order, a slice could add a record to a page that was already read.
        """
        ordinal = "f.id" if as_added else "f.position"
        relation = f"""
            SELECT '' AS scope, {ordinal} AS ordinal, 1 AS copies, f.record, f.code, f.reason, f.error_response,
                   f.field, f.detail, f.suppressed_by, coalesce(f.source_row, (
                       SELECT o.source_row FROM sync_owed_rows o
                        WHERE (o.sync, o.scope, o.identity) = (%(sync)s, %(run_scope)s, f.identity))) AS source_row,
                   CASE WHEN f.position < 0 THEN 'sample'
                        WHEN f.source_row IS NOT NULL OR %(is_staged)s THEN 'unpublished'
                        WHEN (SELECT true FROM sync_owed_rows o
                               WHERE (o.sync, o.scope, o.identity) = (%(sync)s, %(run_scope)s, f.identity)) THEN 'owed'
                        WHEN f.is_discarded THEN 'discarded' WHEN NOT f.is_discarded THEN 'settled'
                        ELSE 'gone' END AS fate
              FROM sync_failed_records f WHERE f.run_id = %(run)s AND {IS_FINAL}"""
        is_staged = run.staged > 0 and run.phase != "published"
        return cls(relation, {"run": run.id, "sync": run.sync, "run_scope": run.scope, "is_staged": is_staged})

    @classmethod
    def of_sync(cls, sync: str) -> "FailureList":
        """The rows that a sync owes, each with the error text of its last failure."""
        relation = """
            SELECT o.scope, o.identity AS ordinal, o.copies, o.record, o.code, o.reason,
                   coalesce(f.error_response, '') AS error_response, f.suppressed_by, o.source_row, f.field, f.detail,
                   'owed' AS fate
              FROM sync_owed_rows o LEFT JOIN LATERAL (
                       SELECT error_response, suppressed_by, field, detail FROM sync_failed_records
                        WHERE (run_id, position, identity) = (o.run_id, o.position, o.identity) LIMIT 1) f ON true
             WHERE o.sync = %(sync)s"""
        return cls(relation, {"sync": sync})

    def page(
        self,
        conn: Connection,
        *,
        after: SortKey | None,
        limit: int,
        with_rows: bool,
        reason: str | None = None,
        characters: int | None = None,
    ) -> list[Failure]:
        """The failures that follow `after`. They are found by key, so a page costs the same wherever it is.

        With `characters`, keys and rows are cut to that length, since either may be megabytes long.
        """
        scope, ordinal = after or ("", 0)
        later = "ordinal > %(ordinal)s" if "run" in self.values else "(scope, ordinal) > (%(scope)s, %(ordinal)s)"
        cut = "left({}, %(characters)s)" if characters else "{}"
        query = f"""
            SELECT {cut.format("record")}, code, reason, error_response, suppressed_by,
                   {cut.format("source_row") if with_rows else "NULL"}, copies, scope, ordinal, field, detail, fate
              FROM ({self.relation}) failures
             WHERE {"reason = %(reason)s" if reason else "true"} AND {later if after else "true"}
             ORDER BY scope, ordinal LIMIT %(limit)s"""
        values = {"scope": scope, "ordinal": ordinal, "limit": limit, "reason": reason, "characters": characters}
        with without(conn, "sort"):
            return list(map(Failure._make, conn.execute(query, self.values | values)))

    def groups(self, conn: Connection) -> list[FailureGroup]:
        """The failures by code, reason, field and detail, largest group first."""
        cause = "code, reason, field, detail"
        found = conn.execute(
            f"""
            SELECT {cause}, sum(copies), (array_agg(record ORDER BY scope, ordinal))[:{_EXAMPLES}],
                   array_remove(array_agg(DISTINCT suppressed_by), NULL)
              FROM ({self.relation}) failures GROUP BY {cause} ORDER BY 5 DESC, reason, field, detail
            """,
            self.values,
        ).fetchall()
        texts = conn.execute(
            f"""
            SELECT {cause}, (array_agg(text ORDER BY rows DESC, text))[:{_TEXTS}],
                   (array_agg(rows ORDER BY rows DESC))[:{_TEXTS}], count(*)
              FROM (SELECT {cause}, error_response COLLATE "C" AS text, sum(copies) AS rows
                      FROM ({self.relation}) failures WHERE error_response <> '' GROUP BY {cause}, text) texts
             GROUP BY {cause}
            """,
            self.values,
        )
        errors = {tuple(key): (list(zip(some, rows, strict=True)), n - len(some)) for *key, some, rows, n in texts}
        return [
            FailureGroup(code, reason, rows, keys, *errors.get((code, reason, field, why), ([], 0)), gates, field, why)
            for code, reason, field, why, rows, keys, gates in found
        ]


def reason_counts(conn: Connection, sync: str, run: Run | None) -> list[ReasonCount]:
    """How many rows failed for each reason. As in a run's receipt, a key that failed twice counts twice."""
    table, rows, chosen = ("sync_failed_records", "1", "run_id") if run else ("sync_owed_rows", "copies", "sync")
    with without(conn, "sort"):
        found = conn.execute(
            f"SELECT reason, sum({rows}) FROM {table} WHERE {chosen} = %s GROUP BY reason",
            [run.id if run else sync],
            prepare=False,
        )
    return list(map(ReasonCount._make, found))
