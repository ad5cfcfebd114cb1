"""Finishing: check the proof, publish, and set the status. Every part can be repeated after a crash."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

import msgspec
from psycopg import Connection

from ...connectors.capabilities import Destination, Member
from ...connectors.registry import filled_settings
from ...connectors.shared import connections
from ...records.destinations import Families
from ...records.errors import PermanentError, StartOver, SyncError, TransientError
from ...records.inference import inferred_types
from ...records.outcome import Refusal
from ...records.receipt import Proven
from ...records.rows import Row
from ...records.schema_changes import SchemaChange
from ...records.stamps import Sighting
from ...records.wording import counted
from ...store import database, failed_records, journal, missing_keys, owed, runs, slices, table_runs
from ...store.runs import Run
from ..read.opening import open_reading
from ..read.owed_rows import OwedReading, note_what_is_left
from ..runs import lifecycle, log_states, memory, triggers
from ..runs.recall import rechecks
from ..transform.field_checks import FieldCheck
from ..verify import extra_rows
from ..write import brakes, deletes, failures, lost_children, poison, schema_changes
from . import looking, reshaping, steps
from .turn import Turn

log = logging.getLogger(__name__)


def finish(turn: Turn) -> None:
    if turn.run.reshapes_owed:
        reshaping.end(turn)
        return
    for each in publish_group(turn):
        _succeed(each)


def publish_group(turn: Turn) -> list[Turn]:
    """Publish the run and those of the tables linked to it. Returns a turn for each, or none if it must wait."""
    group = [*_linked(turn), turn]  # The slice is the last one's, and ends with it.
    try:
        return group if _see_published(group) else []
    except StartOver:
        if others := [each.run.id for each in group[:-1] if each.run.phase != "published"]:
            with turn.fenced() as (conn, _):  # None was published, so all are read again, at one moment.
                table_runs.start_over(conn, others)
        raise


def _see_published(group: list[Turn]) -> bool:
    """Take the runs from where they stand to the end of publishing. False where something must come first."""
    turn = group[-1]
    for each in group:
        rechecks.check_can_go_on(each)
    if turn.run.phase == "reading" and not _end_reading(turn):
        return False
    if due := [each for each in group if each.run.phase != "published"]:
        with closing(Destination(turn.context)) as destination:
            if destination.staged:
                _publish(due, destination)
            else:
                _conclude(turn, destination)
    return True


def _linked(turn: Turn) -> list[Turn]:
    """A turn, under this one's lease, for each other live run of a table that is to be published with it."""
    run_ids = msgspec.json.decode(turn.lease.checkpoint or b"[]", type=list[int])
    if not run_ids:
        return []
    with database.connection() as conn:
        others = [runs.get(conn, run_id) for run_id in run_ids]
    if any(run.is_live and run.phase == "reading" for run in others):
        raise StartOver("source_shifted", "A table of its group must be read again.")
    return [turn.shared_with(run) for run in others if run.is_live]


def _succeed(turn: Turn) -> None:
    if not turn.sync.has_tables and turn.delivery.is_staged:
        clean_up(turn)
    _let_go_if_last(turn)
    steps.take_steps(turn)
    with turn.fenced(with_definition=True) as (conn, run):
        note_what_is_left(conn, run)
        lifecycle.succeed(conn, run)
    counts = {"read": run.read, "delivered": run.delivered, "failed": run.failed}
    log.info("run.succeeded", extra=turn.log_fields | counts)
    if turn.sync.follows and turn.sync.schedule:  # Beat would start the next too, but up to a second later.
        with database.connection() as conn:
            triggers.start_if_due(conn, run.sync)


def _let_go_if_last(turn: Turn) -> None:
    """Close a file that was held open for the next table, if there is none. It must be free when the whole ends."""
    if turn.run.whole_id and connections.holds_a_file():
        with database.connection() as conn:
            has_next = table_runs.any_other_is_live(conn, turn.run.whole_id, turn.run.id)
        if not has_next:
            connections.let_go()


def _end_reading(turn: Turn) -> bool:
    """Prove the read and move the run to publishing.

    Returns False where there is more to read first: the rows that an incremental run owes, since it will not meet them
    again, or a mirror's look for missing keys. Also for one table of many, which must wait for the others.
    """
    proven = None if turn.run.resends_owed or turn.run.looks else _prove(turn)
    look = looking.plan_look(turn)
    with turn.fenced() as (conn, run):
        if run.filtered and (run.snapshot.where or run.snapshot.unnest):
            owed.drop_keys(conn, run, "filtered")
        lost_children.stop_owing(conn, run, turn)
        may_resend = turn.sync.incremental and not turn.sync.clears and run.kind.reads_source
        resends = bool(proven and may_resend) and owed.choose_unread(conn, run)
        if proven and (resends or look):
            runs.note_proof(conn, run.id, proven.proof, resends_owed=resends)
        if resends:
            turn.complete(conn, "read", OwedReading(turn).plan())
            return False
        if look:
            slices.complete(conn, turn.lease)
            looking.begin_look(conn, run.id, look)
            return False
        turn.run = runs.end_reading(conn, run, proven.proof if proven else None)
        _notice_shared_keys(conn, run)
        deletes.note_absences(conn, turn)
        if run.snapshot.mirrors:
            missing_keys.remove_all(conn, run.id)
        if run.whole_id:
            slices.complete(conn, turn.lease)
    return not run.whole_id


def _prove(turn: Turn) -> Proven:
    run = turn.run
    with database.connection() as conn:
        checkpoints = slices.checkpoints(conn, run.id)
    with open_reading(turn) as opened:
        proven = opened.reading.prove(checkpoints)
    if run.read > run.dead_lettered + run.dropped + run.rowless and run.kind.reads_source:
        fields = FieldCheck(turn)
        fields.check_all_were_found(has_children=run.read > run.filtered + run.dead_lettered + run.dropped)
        _notice_names(turn, fields.never_dropped())
    return proven


def _notice_names(turn: Turn, never_dropped: list[str]) -> None:
    unseen = ", ".join(f"`{name}`" for name in never_dropped[:20])
    of_drop = unseen and f"No row has had {unseen}, which `drop` names. Check the spelling."
    for topic, notice in (("drop", of_drop), ("names", turn.names.notice())):
        if notice:
            with turn.fenced() as (conn, run):
                runs.add_notice(conn, run.id, topic, notice)


def _notice_shared_keys(conn: Connection, run: Run) -> None:
    are_versions = run.snapshot.reads_changes and run.snapshot.mode.keeps_versions
    if run.snapshot.mode.upserts and not are_versions and (repeats := journal.repeated_keys(conn, run.id, "sent")):
        notice = (
            f"{counted(repeats, 'row')} shared a key with an earlier row of this run, and only the last row of each "
            "key is kept. Unless they are versions of one row, add a field to `key` so that it is unique."
        )
        runs.add_notice(conn, run.id, "shared_keys", notice)


def _conclude(turn: Turn, destination: Destination) -> None:
    """Finish a run to a direct destination: its rows have arrived, so only the brakes and deletes are left."""
    brakes.check_failed_share(turn.run)
    memory.note_waiting_deletes(turn)
    deletes.delete(turn, destination)
    with turn.fenced() as (conn, run):
        runs.note_published(conn, run.id, delivered=0)
        memory.note_published(conn, run, turn)
        log_states.note_published(conn, run)


def _publish(turns: list[Turn], destination: Destination) -> None:
    """Publish the staged rows of one run, or of a group's tables, and then tell the store."""
    assert destination.staged
    *others, turn = turns
    if others or turn.lease.run_id != turn.run.id:
        _publish_together(turns, destination)
    else:
        destination.staged.publish(turn.lease.token, turn.run.staged, _Judge(turn))
    for each in turns:
        _note_published(each)


def _publish_together(turns: list[Turn], destination: Destination) -> None:
    assert destination.joint
    members = [
        Member(
            filled_settings("destination", it.sync.destination, it.secrets, it.parameters),
            it.context,
            it.run.staged,
            _Judge(it, is_linked=True),
        )
        for it in turns
    ]
    destination.joint.publish_together(turns[0].lease.token, members)


def _note_published(turn: Turn) -> None:
    with turn.fenced() as (conn, run):
        refused = failed_records.count_at_publishing(conn, run.id) if run.failed else 0
        runs.note_published(conn, run.id, delivered=run.staged - refused)
        if run.failed or run.reads_inbox or run.may_owe:
            owed.settle_published(conn, run)
            poison.settle_published(conn, run)
        deletes.forget_deleted(conn, run, turn)
        memory.note_published(conn, run, turn)
        log_states.note_published(conn, run)
        lost_children.forget(conn, run, turn)


def clean_up(turn: Turn) -> None:
    try:
        with closing(Destination(turn.context)) as destination:
            assert destination.staged
            destination.staged.clean_up()
    except SyncError as error:
        if isinstance(error, TransientError) and turn.pacing.failures + 1 < turn.sync.retry.attempts:
            raise
        # The rows have arrived, and the sync's next run removes what is left.
        log.warning("run.staging_left", extra=turn.log_fields | {"code": error.code})


class _Judge:
    """Records the refusals of a staged destination while it publishes, and applies the brakes before it commits."""

    def __init__(self, turn: Turn, *, is_linked: bool = False) -> None:
        self._turn = turn
        self._is_linked = is_linked
        self._last_refusal: Refusal | None = None
        self._home = ""

    def begin(self) -> None:
        if not (self._turn.run.failed or self._last_refusal):
            return
        with self._turn.fenced() as (conn, run):
            if taken_back := failed_records.remove_at_publishing(conn, run.id):
                runs.count_refused_at_publishing(conn, run.id, -taken_back)

    def check_table(self, sighting: Sighting) -> None:
        rechecks.check_table(self._turn, sighting)
        log_states.check_table(self._turn, sighting)
        brakes.check_no_rival(self._turn.run, sighting.rival)
        self._home = sighting.home

    def stamping(self, table_id: str) -> str | None:
        carried = memory.note_stamp(self._turn, table_id, self._home)
        return log_states.stamp_of(self._turn.sync) if self._turn.sync.cdc else carried

    def inferred_types(self) -> Mapping[str, str]:
        return inferred_types(self._turn.run.fitted.evidence)

    def varying(self, fields: Sequence[str]) -> set[str]:
        return self._turn.shaper.varying(fields)

    def changing(self, changes: Sequence[SchemaChange]) -> None:
        if changes:
            with self._turn.fenced() as (conn, run):
                schema_changes.note(conn, run, changes)

    def refused(self, refusals: Sequence[Refusal]) -> None:
        records = failures.failed_records(self._turn, refusals)
        with self._turn.fenced() as (conn, run):
            failures.store(conn, run, records, with_rows=True, at_publishing=True)
            runs.count_refused_at_publishing(conn, run.id, len(records))
        failures.log_captures(self._turn, records)
        self._last_refusal = refusals[-1]
        lifecycle.check_is_not_cancelled(run)  # Finding many refused rows takes long.

    def keys_to_keep(self) -> Iterator[Sequence[Row]] | None:
        return deletes.keys_to_keep(self._turn)

    def keys_to_delete(self) -> Iterator[Sequence[Row]] | None:
        return deletes.keys_to_delete(self._turn.run)

    def rows_to_count(self) -> int:
        return deletes.rows_to_count(self._turn.run)

    def families(self) -> Families | None:
        return (extra_rows.families_of if self._turn.run.kind.repairs else lost_children.families_of)(self._turn)

    def approve(self, *, rows_before: int | None, rows_after: int | None, deleted: int = 0) -> None:
        lifecycle.check_is_not_cancelled(run := self._turn.current_run())
        try:
            self._approve(run, rows_before, rows_after, deleted)
        except PermanentError as error:
            if self._is_linked and self._turn.sync.table:  # Its whole group fails with this.
                error.message = f"{self._turn.sync.table.label}: {error.message}"
            raise

    def _approve(self, run: Run, rows_before: int | None, rows_after: int | None, deleted: int) -> None:
        if self._last_refusal:
            accepted = run.read - run.filtered - run.failed - run.dead_lettered - run.dropped
            brakes.check_something_arrives(run, run.failed, accepted, self._last_refusal)
        brakes.check_failed_share(run)
        if rows_before is not None and rows_after is not None:
            memory.check_no_key_is_lost(self._turn, rows_kept=rows_before - deleted)
            brakes.check_mass_delete(run, rows_before, rows_after, deleted)
        if deleted != run.deleted:
            with self._turn.fenced() as (conn, run):
                runs.set_deleted(conn, run.id, deleted)
