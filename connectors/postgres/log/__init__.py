"""Reading Postgres' log through a publication and a logical replication slot, both of one name.

A read takes a snapshot, writes a marker to the log, and streams every commit before the marker. Where a table must be
copied, the snapshot is a new slot's and the read ends where that slot begins, so copies and changes show one moment.
"""

import re
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from datetime import timedelta
from functools import partial
from itertools import chain, filterfalse

import msgspec
from psycopg import Connection, RawCursor

from ....records.changes import Changes, LoggedTable, Stretch, Wanted
from ....records.errors import TransientError
from ....records.identity import digest
from ....records.tables import Table
from ....records.wording import counted
from ...context import Context
from ...shared.databases import Interrupter
from ...shared.folding import Folder
from ..client import connect, read_only, translated_errors
from ..source import snapshots
from ..source.columns import columns_of_types
from ..source.snapshots import HeldSnapshot
from . import setup
from .catalog import Described, Shape, describe
from .completing import Completer
from .decoding import Decoder, Followed, is_a_begin, is_a_change
from .stream import Stream, lsn_of, once_slot_is_free, position_of

_MOST_READS = 5
_STANDBY_PATIENCE_SECONDS = 5
_NO_LIMIT = (
    "The source keeps its log for this sync without limit, so its disk can fill if the sync stops. "
    "Set `max_slot_wal_keep_size` there, and remove a sync that is no longer needed with `rowcall state drop`."
)


class PostgresLog:
    def __init__(self, url: str, context: Context, reader: str, check: Callable[[], None]) -> None:
        self._url, self._lease, self._check = url, context.lease, check
        # A marker must reach the disk before it is streamed, but need not wait for any standby.
        self._conn = connect(url, "source", synchronous_commit="local", statement_timeout="0")
        self._conn.cursor_factory = RawCursor
        self._held = ExitStack()
        self._held.callback(self._conn.give_back)
        with self._asking() as conn:
            self._server = setup.Server.of(conn)
        readable = re.sub(r"[^a-z0-9]", "_", context.sync.own_name.lower())[:30]
        self.name = f"rowcall_{readable}_{digest(f'{self._server.database} {reader}') % 2**48:012x}"
        self.notices: dict[str, str] = {}
        self._tables: dict[str, Described] = {}

    def describe(self, tables: Sequence[Table]) -> Mapping[str, LoggedTable]:
        self._server.check()
        self._describe(tables)
        return {label: table.logged for label, table in self._tables.items()}

    def follow(self, tables: Sequence[Table]) -> None:
        with self._asking() as conn:
            if not setup.find_slot(conn, self.name):
                setup.check_a_slot_is_free(conn)
            has_changed = setup.publish(conn, self._server, self.name, [self._tables[it.label] for it in tables])
        if has_changed:
            self._describe(tables)

    def read(self, wanted: Mapping[str, Wanted], patience: timedelta, *, copies: bool = True) -> Stretch:
        doubts: dict[str, str] = {}
        for _ in range(_MOST_READS):
            with translated_errors("source"), ExitStack() as held:
                if stretch := self._read(wanted, patience, doubts, held, copies):
                    held.pop_all()
                    return stretch
            patience = timedelta()
        raise TransientError("source_unavailable", "The source's tables kept being altered while its log was read.")

    def acknowledge(self, position: int) -> None:
        def advance() -> None:
            with self._conn.transaction():
                if (slot := setup.find_slot(self._conn, self.name)) and (slot.confirmed or position) < position:
                    self._conn.execute("SELECT pg_replication_slot_advance($1, $2)", [self.name, lsn_of(position)])

        with translated_errors("source"):
            once_slot_is_free(advance)

    def held_bytes(self) -> int | None:
        with self._asking() as conn:
            return slot.held_bytes if (slot := setup.find_slot(conn, self.name)) else None

    def drop(self, name: str) -> bool:
        with self._asking() as conn:
            return setup.drop_slot(conn, name) | setup.drop_publication(conn, name)

    def close(self) -> None:
        self._held.close()

    def _read(
        self, wanted: Mapping[str, Wanted], patience: timedelta, doubts: dict[str, str], held: ExitStack, copies: bool
    ) -> Stretch | None:
        """Reads once. None where it must be done again, as when it has added to the `doubts`."""
        with closing(Stream(self._url, self._lease, self._check)) as stream:
            system, log_end = stream.identify()
            with self._asking() as conn:
                server = f"{system} {setup.publication_version(conn, self.name)}"
                slot = setup.find_slot(conn, self.name)
            shapes = {label: self._tables[label].shape(server) for label in wanted}
            followed = self._going_on(wanted, shapes, slot, log_end, doubts)
            snapshot = None
            if copies and (len(followed) < len(wanted) or not (slot and slot.confirmed)):
                end, snapshot = self._snapshot_of_a_slot(stream, is_temporary=bool(followed))
                held.callback(snapshot.close)
            messages = self._streamed(stream, followed, timedelta() if snapshot else patience)
            if snapshot:
                self._mark()  # So that the stream has a commit past the end.
                sees: Callable[[int], bool] = bool  # Every commit before the end.
            else:
                snapshot = held.enter_context(closing(HeldSnapshot(self._url, self._lease)))
                end, sees = self._mark(), snapshots.sees(snapshot.contents)
            folder = self._held.enter_context(closing(Folder()))
            decoder = Decoder(followed.values(), folder, sees)
            if followed:
                decoder.read(messages, end)
        self._wait_until_visible(decoder.unseen)
        if not self._still_hold(followed, shapes, doubts):
            folder.close()
            return None
        encoded = {label: msgspec.json.encode(shape).decode() for label, shape in shapes.items()}
        changes = self._changes(followed, folder, snapshot)
        return Stretch(end=end, snapshot=snapshot, shapes=encoded, doubts=doubts, changes=changes)

    def _going_on(
        self,
        wanted: Mapping[str, Wanted],
        shapes: Mapping[str, Shape],
        slot: setup.Slot | None,
        log_end: int,
        doubts: dict[str, str],
    ) -> dict[str, Followed]:
        """The tables that the slot can take on from where they stand. The others are added to the `doubts`."""
        followed = {}
        for number, (label, (state, *how)) in enumerate(wanted.items()):
            if state is None or label in doubts:
                continue
            if not (slot and slot.confirmed):
                doubts[label] = "the replication slot was lost"
            elif slot.confirmed > state.position:  # Postgres would skip the gap without a word.
                doubts[label] = "the replication slot was made anew, or moved by something else"
            elif state.position > log_end:
                doubts[label] = "the source has been restored to an earlier state"
            elif doubt := shapes[label].doubt_since(msgspec.json.decode(state.shape, type=Shape)):
                doubts[label] = doubt
            else:
                followed[label] = Followed(number, self._tables[label], state.position, *how)
        return followed

    def _snapshot_of_a_slot(self, stream: Stream, *, is_temporary: bool) -> tuple[int, HeldSnapshot]:
        """Makes a slot for its snapshot. Where no table goes on from the sync's own slot, that one is made anew."""
        name = f"{self.name}_{secrets.token_hex(4)}" if is_temporary else self.name
        with self._asking() as conn:
            setup.drop_slot(conn, name)
            setup.check_a_slot_is_free(conn)
        if not (is_temporary or self._server.limits_slots):
            self.notices["limit"] = _NO_LIMIT
        position, exported = stream.create_slot(name, is_temporary=is_temporary)
        with ExitStack() as held:
            snapshot = held.enter_context(closing(HeldSnapshot(self._url, self._lease, like=exported)))
            if is_temporary:
                stream.drop_slot(name)
            held.pop_all()
        return position, snapshot

    def _streamed(self, stream: Stream, followed: Mapping[str, Followed], patience: timedelta) -> Iterator[bytes]:
        """Starts the stream, and returns its messages once it has a change or the patience is spent."""
        if not followed:
            time.sleep(patience.total_seconds())
            return iter(())
        start = min(table.position for table in followed.values())
        stream.start(self.name, start)
        with self._asking() as conn:  # Only now can nobody else move the slot.
            slot = setup.find_slot(conn, self.name)
        if not (slot and slot.confirmed and slot.confirmed <= start):
            raise TransientError("source_unavailable", "Something else keeps moving the sync's replication slot.")
        messages, begin, deadline = stream.messages(), b"", time.monotonic() + patience.total_seconds()
        while time.monotonic() < deadline:
            if is_a_change(message := next(messages)):
                return chain([begin, message], messages)
            begin = message if is_a_begin(message) else begin
        return chain([begin], messages)

    def _mark(self) -> int:
        """Commits a message to the log. Every transaction that had committed lies before the position returned."""
        with self._asking() as conn:
            [(lsn,)] = conn.execute("SELECT pg_logical_emit_message(true, 'rowcall', '')::text")
        return position_of(lsn)

    def _wait_until_visible(self, transactions: list[int]) -> None:
        """A commit is in the log before queries see it. The next read's snapshot must have all that this one read."""
        deadline = time.monotonic() + _STANDBY_PATIENCE_SECONDS
        while transactions:
            with self._asking() as conn:
                [(contents,)] = conn.execute("SELECT txid_current_snapshot()::text")
            if transactions := list(filterfalse(snapshots.sees(contents), transactions)):
                if time.monotonic() > deadline:
                    raise TransientError("source_unavailable", "A commit at the source is waiting for its standby.")
                time.sleep(0.02)

    def _still_hold(
        self, followed: Mapping[str, Followed], shapes: Mapping[str, Shape], doubts: dict[str, str]
    ) -> bool:
        """Whether the tables were as described all through the read. One whose changes tell otherwise is doubted."""
        self._describe([self._tables[label].table for label in shapes])
        is_sound = True
        for label, table in followed.items():
            now = self._tables[label].shape(shapes[label].server)
            if now.columns != shapes[label].columns or now.doubt_since(shapes[label]):
                is_sound = False
            elif table.doubt:
                is_sound, doubts[label] = False, table.doubt
        return is_sound

    def _changes(self, followed: Mapping[str, Followed], folder: Folder, snapshot: HeldSnapshot) -> Iterator[Changes]:
        def in_snapshot() -> AbstractContextManager[Connection]:
            enter = partial(snapshots.enter, name=snapshot.name)
            return read_only(self._url, Interrupter(), enter, row_security="off", TimeZone="UTC")

        for label, table in followed.items():
            if folder.counts[table.number]:
                logged = table.described.columns
                with self._asking() as conn:
                    columns = columns_of_types(conn, {it.name: (it.type, it.modifier) for it in logged})
                completer = Completer(table, columns, folder, in_snapshot)
                yield from completer.changes()
                if completer.skipped:
                    cure = f" To keep each such update, run `ALTER TABLE {table.described.sql} REPLICA IDENTITY FULL`."
                    self.notices[f"skipped {label}"] = (
                        f"{label}: {counted(completer.skipped, 'update')} arrived only as part of the row's next "
                        "change, since the log left out a large value that has gone since."
                    ) + cure * table.described.may_log_whole_rows

    def _describe(self, tables: Sequence[Table]) -> None:
        with self._asking() as conn:
            self._tables |= describe(conn, tables, self.name)

    @contextmanager
    def _asking(self) -> Iterator[Connection]:
        with translated_errors("source"), self._conn.transaction():
            yield self._conn
