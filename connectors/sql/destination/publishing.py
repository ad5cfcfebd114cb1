"""Publishing: one transaction that moves the staged rows into the target."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from sqlalchemy import Connection

from ....config.sync import Sync
from ....records.destinations import Judge
from ....records.errors import PermanentError
from ....records.outcome import Fault, Refusal
from ....records.rows import Row
from .dialects.base import Dialect, NeedsMemory, RowsRefused
from .layout import Layout, Planner
from .loading import Keys, Loader
from .pieces import Summary
from .staging import PUBLISHING, Staging


class Publisher:
    def __init__(self, dialect: Dialect, staging: Staging, planner: Planner, sync: Sync) -> None:
        self._dialect = dialect
        self._staging = staging
        self._planner = planner
        self._sync = sync
        self._positions: list[int] = []

    def publish(self, token: int, staged_rows: int, judge: Judge) -> None:
        while True:
            with suppress(NeedsMemory):
                return self._publish(token, staged_rows, judge)

    def _publish(self, token: int, staged_rows: int, judge: Judge) -> None:
        if self._staging.take_over_publishing(token):
            return
        summary, self._positions = self._staging.contents(staged_rows)
        with self._dialect.connected() as conn, self._dialect.exclusive(conn):
            attempt = partial(self._attempt, conn, token, staged_rows, summary, judge)
            if not self._dialect.has_transactional_ddl:
                with conn.begin():
                    self._check_brakes(conn, token, staged_rows, judge)
                    self._dialect.fit(conn, self._planner.layout(conn, summary))
            try:
                attempt({})
            except RowsRefused:
                try:
                    attempt(self._rehearse(conn, summary))
                except RowsRefused as refused:
                    raise PermanentError(
                        "destination_refused",
                        f"The destination refused the rows together ({refused.fault.reason}), and no single row is "
                        "the cause. Check the foreign keys that refer to the table, then resume the run.",
                    ) from None

    def _check_brakes(self, conn: Connection, token: int, staged_rows: int, judge: Judge) -> None:
        """A run that the brakes will stop must not change the table's shape either."""
        self._staging.ledger.hold(conn, PUBLISHING, token)
        judge.begin()
        counts = self._sync.mode.replaces and self._dialect.read_table(conn)
        judge.approve(rows_before=self._dialect.count(conn) if counts else None, rows_after=staged_rows)

    def _attempt(
        self, conn: Connection, token: int, staged_rows: int, summary: Summary, judge: Judge, known: dict[int, Fault]
    ) -> None:
        """Raises RowsRefused, having changed nothing, where the database has no savepoints to get past a bad row."""
        dialect, mode = self._dialect, self._sync.mode
        with conn.begin():
            if self._staging.ledger.hold(conn, PUBLISHING, token):
                return
            judge.begin()
            layout = self._planner.layout(conn, summary)
            if dialect.has_transactional_ddl:
                dialect.fit(conn, layout)
            exists = bool(layout.table or layout.fields)
            before = dialect.count(conn) if exists and mode.removes_rows else None
            if exists and mode.replaces:
                dialect.run(conn, f"DELETE FROM {dialect.target}")
            deleted = self._load(conn, layout, judge, known)
            after = staged_rows if before is None else dialect.count(conn)
            judge.approve(rows_before=before, rows_after=after, deleted=deleted)
            self._staging.ledger.save(conn, PUBLISHING, b"published")

    def _load(self, conn: Connection, layout: Layout, judge: Judge, known: dict[int, Fault]) -> int:
        """Returns how many rows were deleted."""
        loader = Loader(self._dialect, conn, layout, self._dialect.target, partial(self._dialect.fault_of, conn))
        keys = Keys(self._dialect, conn, layout) if self._sync.mode.mirrors else None
        for rows in self._chunks():
            faults = {position: known[position] for position in rows.keys() & known.keys()}
            faults |= loader.load({position: row for position, row in rows.items() if position not in faults})
            if faults:
                judge.refused([Refusal(position=at, row=rows[at], **faults[at]._asdict()) for at in sorted(faults)])
            if keys:
                keys.add(list(rows.values()))
        kept: Iterator[Sequence[Row]] | None = judge.keys_to_keep() if keys else None
        if keys is None or kept is None:
            return 0
        for some in kept:
            keys.add(some)
        return keys.delete_the_others()

    def _rehearse(self, conn: Connection, summary: Summary) -> dict[int, Fault]:
        """Find the bad rows on a copy of the table, where each try can be a transaction of its own."""
        with conn.begin():
            layout = self._planner.layout(conn, summary)
        faults: dict[int, Fault] = {}
        name = f"{self._staging.name}_trial"
        with self._dialect.stand_in(conn, name, layout, with_rows=not self._sync.mode.replaces) as copy:
            with conn.begin():
                loader = Loader(self._dialect, conn, layout, copy, partial(self._dialect.fault_alone, conn))
            for rows in self._chunks():
                faults |= loader.load(rows)
        return faults

    def _chunks(self) -> Iterator[dict[int, Row]]:
        rows: dict[int, Row] = {}
        size = 0
        for position in self._positions:
            piece = self._staging.piece(position)
            rows.update(piece.opened())
            size += len(piece.body)
            if size >= self._dialect.chunk_bytes or position == self._positions[-1]:
                self._dialect.show_progress()
                yield rows
                rows, size = {}, 0
