"""The leader: the turn of a whole's run, which holds the source's snapshot and sees the tables' runs to their end.

It acts only when none of them has work left, and does some of that work itself meanwhile, so one process is enough.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import cast

from ...connectors.capabilities import Source
from ...records.errors import ErrorCode, LeaseLost, PermanentError, StartOver, Unavailable
from ...records.receipt import Proven
from ...records.sources import Snapshot
from ...records.wording import counted, listing
from ...store import database, runs, slices, table_runs, workers
from ...store.table_runs import TableRun
from ..runs import lifecycle
from ..worker.turn import MAX_RESTARTS, Turn
from . import capturing, rounds
from .helping import Helper

_WATCH_SECONDS = 0.5
_SNAPSHOT_LOST = "The snapshot in which the tables were being read was lost."
_UNSETTLED = "It kept having to be read again, and the other tables could not wait for it any longer."

log = logging.getLogger(__name__)


def lead(turn: Turn) -> None:
    snapshot = None
    if turn.lease.checkpoint != rounds.BEGUN:
        snapshot = rounds.begin(turn)
        log.info("run.planned", extra=turn.log_fields | {"restarts": turn.run.restarts})
    leader = _Leader(turn)
    with leader.watching(), turn.pacing.meter.doing(None):
        has_ended = (turn.run.phase != "reading" or leader.read(snapshot)) and leader.help_until_all_rest()
    if has_ended:
        leader.conclude()
    else:
        with turn.fenced() as (conn, _):
            slices.hand_back(conn, turn.lease)


class _Leader:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._helper = Helper(turn.run.id)
        self._snapshot: Snapshot | None = None
        self._is_lost = False

    def read(self, snapshot: Snapshot | None) -> bool:
        """See the tables staged, and have them published. False if the turn's time was up first.

        `snapshot` is one that the round has taken already.
        """
        turn = self._turn
        if snapshot:
            with closing(snapshot):
                self._help_in(snapshot)
        elif turn.run.source_snapshot and any(run.phase == "reading" for run in self._tables()):
            raise StartOver("worker_lost", _SNAPSHOT_LOST)  # With the leader who held it.
        while not turn.run.source_snapshot:
            if not self.help_until_all_rest():
                return False
            with database.connection() as conn:
                if not slices.any_held(conn, turn.run.id):
                    break
            self._read_in_a_snapshot()
        tables = self._tables()
        if any(run.error_code == "source_shifted" for run in tables) and turn.run.restarts < MAX_RESTARTS:
            raise StartOver("source_shifted", "A table was rewritten after the snapshot was taken.")
        self._start_over_for(tables)
        with turn.fenced() as (conn, run):
            rounds.release(conn, run, table_runs.of_whole(conn, run.id), together=turn.delivery.is_joint)
            turn.run = runs.get(conn, run.id)
        return True

    def _read_in_a_snapshot(self) -> None:
        """Let the held slices go. Where the source has snapshots, take one first, and keep it until they are done."""
        turn = self._turn
        with closing(Source(turn.context)) as source, _snapshot_of(source) as snapshot:
            with turn.fenced() as (conn, run):
                if snapshot:
                    table_runs.note_snapshot(conn, run.id, snapshot.name)
                slices.open_held(conn, run.id)
                turn.run = runs.get(conn, run.id)
            if snapshot:
                self._help_in(snapshot)

    def _help_in(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.help_until_all_rest()
        self._snapshot = None
        # Tables may have given up on a lost snapshot before the watch noticed.
        if not snapshot.is_alive() and any(run.phase == "reading" for run in self._tables()):
            raise StartOver("worker_lost", _SNAPSHOT_LOST)

    def help_until_all_rest(self) -> bool:
        """Work on the tables' slices until none is open. False if the turn's time is up first, and it may end."""
        while not self._helper.is_all_done():
            if self._is_lost:
                raise StartOver("worker_lost", _SNAPSHOT_LOST)
            if self._turn.pacing.time_is_up and not self._snapshot:
                return False
            self._turn.pacing.sleep(self._helper.take_a_slice())
        return True

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Keep the whole's counts up to date, its snapshot alive and idle processes told, during any table's slice."""
        stopped = threading.Event()

        def watch() -> None:
            while not (stopped.wait(_WATCH_SECONDS) or self._turn.has_ended.is_set()):
                if (snapshot := self._snapshot) and not snapshot.is_alive() and self._snapshot:
                    self._is_lost = True
                with suppress(LeaseLost, Unavailable), self._turn.fenced() as (conn, run):
                    table_runs.add_up(conn, run.id)
                    if slices.count_leased(conn) <= workers.live_processes(conn):  # This turn has two.
                        slices.call_for_help(conn, run.id)

        threading.Thread(target=watch, name="watch", daemon=True).start()
        try:
            yield
        finally:
            stopped.set()

    def conclude(self) -> None:
        """End the round once nothing is left to publish: fail the whole, begin another round, or go on to finish."""
        turn = self._turn
        with turn.fenced() as (conn, run):
            rounds.fail_the_stranded(conn, table_runs.of_whole(conn, run.id))
        if not run.cancel_requested:
            self._start_over_for(self._tables())
        reads_log = turn.sync.cdc and run.kind.reads_source
        if reads_log and not any(table.is_live or table.error_code for table in self._tables()):
            capturing.acknowledge(turn)
        with turn.fenced() as (conn, run):
            rounds.fail_the_stranded(conn, table_runs.of_whole(conn, run.id))
            tables = table_runs.of_whole(conn, run.id)
            if run.cancel_requested and any(table.is_live or table.error_code for table in tables):
                raise PermanentError("cancelled", lifecycle.CANCELLED)
            if not any(table.error_code for table in tables):
                assert not any(table.is_live for table in tables), "a table was neither published nor failed"
                table_runs.add_up(conn, run.id)
                proof = Proven.by("log_marker" if reads_log else "last_row").proof
                proof["checks"] += ["snapshot"] * bool(run.source_snapshot and "tables.round" not in run.notices)
                runs.note_proof(conn, run.id, proof, resends_owed=False)
                runs.note_published(conn, run.id, delivered=0)
                turn.complete(conn, "finish")
                return
        raise _failure_of(run, tables)

    def _start_over_for(self, tables: list[TableRun]) -> None:
        """Begin another round if some table must be read again. Once there have been enough, that table fails."""
        turn = self._turn
        if unread := [run for run in tables if run.is_live and run.phase == "reading"]:
            if turn.run.restarts < MAX_RESTARTS:
                raise StartOver("source_shifted", f"The table {unread[0].label} must be read again.")
            with turn.fenced() as (conn, _):
                for run in unread:
                    lifecycle.fail_for_good(conn, runs.lock(conn, run.id), "source_shifted", _UNSETTLED)

    def _tables(self) -> list[TableRun]:
        with database.connection() as conn:
            return table_runs.of_whole(conn, self._turn.run.id)


@contextmanager
def _snapshot_of(source: Source) -> Iterator[Snapshot | None]:
    if source.snapshotting is None:
        yield None
    else:
        with closing(source.snapshotting.hold_snapshot()) as snapshot:
            yield snapshot


def _failure_of(whole: runs.Run, tables: list[TableRun]) -> PermanentError:
    """The whole's error, which is that of the first table to fail through no fault of another."""
    done = "compared" if whole.kind.compares else "published"
    failed = [run for run in tables if run.error_code]
    first = next((run for run in failed if run.error_code != "linked_table_failed"), failed[0])
    share = f"{len(failed):,} of {counted(len(tables), 'table')} failed"
    others = f", and the others are {done}" * (len(failed) < len(tables))
    message = first.error_message or ""
    if not any(message.startswith(f"{run.label}: ") for run in failed):  # A brake in a group names its own table.
        message = f"{listing([run.label for run in failed if run.error_message == message], most=3)}: {message}"
    return PermanentError(cast(ErrorCode, first.error_code), f"{share}{others}. {message}")
