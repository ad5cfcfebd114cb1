"""The leader's part in a sync with `cdc`: reading the source's log once, for all tables, at the start of a round.

Each table that changed gets a run, which reads its shaped changes from the store. So does each that must be copied, in
the read's snapshot. A table's state moves when its run publishes, and the source forgets only what all have passed.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from psycopg import Connection

from ...config.capture import check_key_derives
from ...config.sync import Capture, Sync
from ...connectors.capabilities import Destination, Source
from ...connectors.registry import filled_settings
from ...records.changes import Log, LoggedTable, LogState, Stretch, Wanted
from ...records.errors import PermanentError, bad_configuration
from ...records.identity import digest
from ...records.sources import Snapshot
from ...records.tables import Table
from ...records.wording import listing
from ...store import change_capture, database
from ..read.changes import store_batch
from ..runs import log_states
from ..runs.ends import destination_of, variables_in_shaping
from ..transform.operations import Operations
from ..worker.execution import Execution
from ..worker.turn import TURN_SECONDS, Turn

_PATIENCE = timedelta(seconds=TURN_SECONDS)  # How long a following run waits for a change.
_BETWEEN_SURVEYS = timedelta(minutes=1)  # When following. A table that changes is looked at as it is published.
_SECONDS_BETWEEN_COPIES = 600  # Of a table that the log has no changes of, when following.


class Captured(NamedTuple):
    """What a read of the log leaves for the round."""

    syncs: list[Sync]  # Of the tables that need a run.
    snapshot: Snapshot | None  # For those that are copied. The leader closes it.


@contextmanager
def open_log(execution: Execution) -> Iterator[Log]:
    """The sync's reader, which goes by its name and destination. So a trial run elsewhere has a reader of its own."""
    sync = execution.sync
    settings = filled_settings("destination", sync.destination, execution.secrets, {})
    place = settings.location(sync.directory) | {"schema": getattr(settings, "schema", None)}
    reader = msgspec.json.encode([sync.name, sync.destination.type, place], order="sorted").decode()
    with closing(Source(execution.context)) as source:
        if not source.logged:
            raise bad_configuration("The sync's source has no log to read.")
        with closing(source.logged.open_log(reader, lambda: execution.pacing.sleep(timedelta()))) as log:
            yield log


def capture(turn: Turn, syncs: Sequence[Sync], kept: set[str], notices: dict[str, str]) -> Captured:
    """Read the log, and store its changes. The syncs in `kept` have begun to publish, and are left as they are."""
    with open_log(turn) as log:
        captured = _Capture(turn, log, syncs, kept, notices).read()
        notices |= {f"log.{topic}": notice for topic, notice in log.notices.items()}
    return captured


def look_ahead(turn: Turn, syncs: Sequence[Sync]) -> Snapshot | None:
    """For a verify: take a snapshot, and store the keys that have undelivered changes in it. This moves nothing."""
    with turn.fenced() as (conn, run):
        change_capture.remove_changes(conn, run.id)
        known = change_capture.states(conn, run.sync)
    followed = {it.table: state for it in syncs if it.table and (state := known.get(it.name)) and state.shape}
    if not followed:
        return None
    with open_log(turn) as log, ExitStack() as held:
        log.describe(list(followed))
        wanted = {
            table.label: Wanted(state, is_folded=True, takes_truncates=False) for table, state in followed.items()
        }
        stretch = log.read(wanted, timedelta(), copies=False)
        held.callback(stretch.snapshot.close)
        _store(turn, stretch, {it.table.label: it for it in syncs if it.table}.__getitem__)
        held.pop_all()
    return stretch.snapshot


def acknowledge(turn: Turn) -> None:
    """Let the source forget what every table has published."""
    with database.connection() as conn:
        reader, known = change_capture.reader(conn, turn.sync.name), change_capture.states(conn, turn.sync.name)
    if reader and reader.read_to:
        position = min([reader.read_to, *(it.position for it in known.values() if it.shape and not it.doubt)])
        with open_log(turn) as log:
            log.acknowledge(position)
            held_bytes = log.held_bytes()
        with turn.fenced() as (conn, _):
            change_capture.note_delivered(conn, turn.sync.name, position, held_bytes)


class _Capture:
    """One read. Tables go by their labels."""

    def __init__(self, turn: Turn, log: Log, syncs: Sequence[Sync], kept: set[str], notices: dict[str, str]) -> None:
        self._turn, self._log, self._notices = turn, log, notices
        self._tables: dict[str, Table] = {sync.table.label: sync.table for sync in syncs if sync.table}
        self._syncs = dict(zip(self._tables, syncs, strict=True))
        self._kept = {label for label, sync in self._syncs.items() if sync.name in kept}
        with database.connection() as conn:
            self._reader = change_capture.reader(conn, turn.sync.name)
            known = change_capture.states(conn, turn.sync.name)
        self._states = {label: known[sync.name] for label, sync in self._syncs.items() if sync.name in known}
        self._have_left = {name for name, state in known.items() if not state.doubt} - {sync.name for sync in syncs}
        self._definitions = {label: self._definition_of(sync) for label, sync in self._syncs.items()}
        since_survey = self._reader and self._reader.since_survey
        self._surveys = not (turn.sync.follows and since_survey and since_survey < _BETWEEN_SURVEYS)

    def read(self) -> Captured:
        turn, log = self._turn, self._log
        followed = self._followed(log.describe(list(self._tables.values())))
        self._leave_the_former_reader()
        log.follow([self._tables[label] for label in followed])
        held_bytes = log.held_bytes()
        with turn.fenced() as (conn, run):
            change_capture.note_reader(conn, run.sync, log.name, held_bytes)
            change_capture.remove_changes(conn, run.id)
            if held_bytes is not None and not (self._reader or self._states):
                self._states = dict.fromkeys(followed, LogState(doubt="its slot was last read from another store"))
                self._save(conn, self._states)
        doubts = {label: doubt for label in self._states.keys() - self._kept if (doubt := self._doubt(label))}
        sound = {label: it for label, it in self._states.items() if label not in doubts}
        wanted = {it: _wanted(self._syncs[it], sound.get(it)) for it in followed if it in sound or it not in self._kept}
        due = {label for label in self._syncs.keys() - followed - self._kept if self._is_due(sound.get(label))}
        stretch = log.read(wanted, _PATIENCE if turn.sync.follows and not due else timedelta())
        with ExitStack() as held:
            held.callback(stretch.snapshot.close)
            read_at = time.monotonic()
            changed = _store(turn, stretch, partial(self._sync_for, stretch, has_changes=True), but=self._kept)
            doubts |= stretch.doubts
            copied = due | {label for label, it in wanted.items() if label in doubts or not it.state} - self._kept
            with turn.fenced() as (conn, run):
                ago = timedelta(seconds=time.monotonic() - read_at)
                change_capture.note_read(conn, run.sync, stretch.end, ago=ago, has_surveyed=self._surveys)
                self._note_states(conn, stretch, doubts, wanted.keys() - changed - copied - self._kept)
            self._notice(copied & set(followed), doubts)
            syncs = [self._sync_for(stretch, label, has_changes=label in changed) for label in sorted(changed | copied)]
            if copied:
                held.pop_all()
        return Captured(syncs=syncs, snapshot=stretch.snapshot if copied else None)

    def _followed(self, logged: Mapping[str, LoggedTable]) -> list[str]:
        """The tables whose changes are read. Any other is read whole, where its mode allows that."""
        followed, others = [], defaultdict[str, list[str]](list)
        for label, sync in self._syncs.items():
            identity, obstacle = logged[label]
            if not (obstacle or identity or sync.mode.appends):
                obstacle = "it has no primary key, or only a deferrable one"
            if sync.where and not (obstacle or sync.key or sync.delete_key):
                obstacle = "`where` cannot follow a row that has no key"
            if obstacle and (sync.mode.appends or sync.mode.keeps_versions):
                raise bad_configuration(
                    f"`mode: {sync.mode}` needs every change of {label}, but {obstacle}. Mend that, or `exclude` it."
                )
            if sync.mode.replaces:  # That was asked for, or has a notice of its own.
                continue
            if obstacle:
                others[obstacle].append(label)
            else:
                followed.append(label)
                try:
                    if identity:
                        check_key_derives(sync, identity)
                except ValueError as error:
                    raise bad_configuration(f"For the table {label}, the sync {error}.") from None
        for nth, (obstacle, labels) in enumerate(others.items()):
            notice = f"{listing(labels)}: read whole and not from the log, since {obstacle}."
            self._notices[f"unfollowed {nth}"] = notice
        return followed

    def _leave_the_former_reader(self) -> None:
        """After the destination has changed, nothing would read the old slot, and it would fill the source's disk."""
        if self._reader and (former := self._reader.name) != self._log.name:
            self._notices["reader"] = (
                f"The sync's ends have changed, so its replication slot {former} was dropped."
                if self._log.drop(former)
                else f"The former source may still keep its log for the replication slot {former}. Drop it there."
            )

    def _definition_of(self, sync: Sync) -> int:
        """A hash of all that makes a table's rows wrong if it changes. A change log goes on under new shaping."""
        turn, salt = self._turn, self._turn.run.sync_uid.bytes
        parts: list[object] = [sync.mode, self._log.name]
        if not sync.mode.appends:
            parts += [sync.shaping.text, sync.types, sync.epochs, sync.on_inexact, sync.within, sync.on_delete]
            parts += [variables_in_shaping(sync, turn.secrets, salt)]
        if not (sync.mode.appends or turn.delivery.is_staged):
            destination = destination_of(sync, turn.secrets, salt)
            parts += [destination.account or destination.credentials]
        return digest(msgspec.json.encode(parts, order="sorted").decode())

    def _doubt(self, label: str) -> str | None:
        """Why the table cannot go on from its state, as far as the store and the destination can tell."""
        turn, state, sync = self._turn, self._states[label], self._syncs[label]
        if turn.sync.full_refresh:
            return "a full refresh was asked for"
        if state.doubt or state.definition != self._definitions[label]:
            return state.doubt or "the sync's definition has changed"
        if not (self._surveys and turn.delivery.is_stamped and state.shape):
            return None
        with closing(Destination(turn.for_table(sync).context)) as destination:
            assert destination.stamped
            return log_states.doubt_of(state, destination.stamped.look_at_table(), sync)

    def _is_due(self, state: LogState | None) -> bool:
        is_recent = state and not state.shape and time.time() - state.copied_at < _SECONDS_BETWEEN_COPIES
        return not (self._turn.sync.follows and is_recent)

    def _note_states(self, conn: Connection, stretch: Stretch, doubts: Mapping[str, str], quiet: set[str]) -> None:
        """Move the tables that had no change, and keep each doubt until a copy has been published."""
        new = {it: replace(self._states[it], position=stretch.end, shape=stretch.shapes[it]) for it in quiet}
        new |= {label: replace(self._states[label], doubt=why) for label, why in doubts.items()}
        self._save(conn, new)
        for name in self._have_left:
            change_capture.doubt(conn, self._turn.sync.name, name, "it was out of the sync for a time")

    def _save(self, conn: Connection, states: Mapping[str, LogState]) -> None:
        named = {self._syncs[label].name: state for label, state in states.items()}
        change_capture.save_states(conn, self._turn.sync.name, named)

    def _notice(self, copied: set[str], doubts: Mapping[str, str]) -> None:
        reasons = defaultdict[str, list[str]](list)
        for label in sorted(copied) if self._states else ():
            reasons[doubts.get(label, "it is new to the sync")].append(label)
        for nth, (why, labels) in enumerate(reasons.items()):
            self._notices[f"copied {nth}"] = f"{listing(labels)}: copied afresh, since {why}."

    def _sync_for(self, stretch: Stretch, label: str, *, has_changes: bool) -> Sync:
        sync, before = self._syncs[label], self._states.get(label)
        state = LogState(
            position=stretch.end,
            shape=stretch.shapes.get(label, ""),
            definition=self._definitions[label],
            stamp=f"Delivered up to the position {stretch.end} of the log.",
            copied_at=before.copied_at if before and has_changes else time.time(),
        )
        is_direct = not self._turn.delivery.is_staged
        capture = Capture(state=state, reads_changes=has_changes, is_again=bool(before), is_direct=is_direct)
        # A change log's order is its meaning, and an API takes its rows as they come.
        return replace(sync, capture=capture, has_one_writer=sync.has_one_writer or (is_direct and sync.mode.appends))


def _store(turn: Turn, stretch: Stretch, sync_of: Callable[[str], Sync], *, but: Collection[str] = ()) -> set[str]:
    """Shape the changes, store them for their tables' runs, and return those tables. A verify needs only their keys."""
    stored = set[str]()
    for label, pieces in groupby((it for it in stretch.changes if it.table not in but), attrgetter("table")):
        operations = Operations(turn.for_table(sync_of(label)))
        for number, changes in enumerate(pieces):
            try:
                batch = operations.keys_of(changes) if turn.run.kind.compares else operations.batch_of(changes)
            except PermanentError as error:
                error.message = f"{label}: {error.message}"
                raise
            store_batch(turn, label, number, batch)
        stored.add(label)
    return stored


def _wanted(sync: Sync, state: LogState | None) -> Wanted:
    """A state with no shape is from a time when the table was read whole."""
    return Wanted(state if state and state.shape else None, sync.folds_changes, sync.mode.appends)
