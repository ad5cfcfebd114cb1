"""The second half of `mirror`: deleting the keys that a whole read did not meet. Its brake is in `brakes`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

from psycopg import Connection

from ...config.sync import Sync
from ...connectors.capabilities import Destination
from ...records.errors import PermanentError
from ...records.identity import digest, key_row, loose_identity
from ...records.outcome import Fault, Refusal
from ...records.rows import Row, to_json
from ...records.wording import counted
from ...store import database, journal, keys, owed, runs
from ...store.memory import Memory
from ...store.runs import Run
from ..runs import lifecycle
from ..worker.turn import Turn
from .brakes import check_mass_delete
from .parcels import Parcel
from .sender import Sender

_REQUESTS_A_THREAD = 4  # In one bite.
_FIRST_POSITION = 2**62  # Past any row's, so that no idempotency key is a row's too.
_POSITIONS_A_TURN = 2**40  # A later turn has other keys left to delete, so it must not reuse a `batch_id`.


def may_delete(run: Run) -> bool:
    """Whether this run may delete the keys that it did not read. Not after poison, which could have held any key."""
    is_whole = run.kind.reads_source and not (run.dead_lettered or run.dropped or run.deletes_wait)
    return run.snapshot.mirrors and is_whole


def note_absences(conn: Connection, turn: Turn) -> None:
    """Record which delivered keys this read missed, and stop owing the rows that have left the source."""
    if may_delete(run := turn.run):
        keys.note_misses(conn, Memory.of(run), run.id, turn.key_difference(conn))
        owed.drop_unread(conn, run)
    elif run.snapshot.deletes_by_key and journal.count_deletes(conn, run.id):
        owed.drop_keys(conn, run, "deleted")
        if run.snapshot.tracks_keys:
            keys.note_deletes(conn, Memory.of(run), run.id)


def keys_to_delete(run: Run) -> Iterator[Sequence[Row]] | None:
    """The keys that the run's changes delete, or None where there are none."""
    with database.connection() as conn:
        return _keys_to_delete(run) if run.snapshot.deletes_by_key and journal.count_deletes(conn, run.id) else None


def rows_to_count(run: Run) -> int:
    """A table of so many rows passes the brake whatever the run's changes delete. Counting all would take too long."""
    with database.connection() as conn:
        return 2 * journal.count_deletes(conn, run.id)


def _keys_to_delete(run: Run) -> Iterator[Sequence[Row]]:
    with database.connection() as conn:
        for records in journal.deleted_records(conn, run.id):
            yield [key_row(record, run.snapshot.key) for record in records]


def keys_to_keep(turn: Turn) -> Iterator[Sequence[Row]] | None:
    """The unstaged keys that a staged destination must keep. None means that it may delete nothing."""
    return _keys_to_keep(turn) if may_delete(turn.run) else None


def _keys_to_keep(turn: Turn) -> Iterator[Sequence[Row]]:
    run = turn.run
    with database.connection() as conn:
        for records in keys.present_but_unsent(conn, Memory.of(run), run.id, turn.key_difference(conn)):
            yield [key_row(record, run.snapshot.key) for record in records]


def forget_deleted(conn: Connection, run: Run, turn: Turn) -> None:
    """Take the keys that a staged destination has deleted out of the key set."""
    if may_delete(run):
        difference = turn.key_difference(conn)
        among = difference.is_unkept if difference.is_listed else "true"
        for page in keys.pages(conn, Memory.of(run), are_missed=True, among=among):
            _forget(conn, run, [key.identity for key in page])


def delete(turn: Turn, destination: Destination) -> None:
    """Delete from a direct destination the missing keys that this sync delivered, committing as it goes."""
    run = turn.run
    if not (may_delete(run) or keys_to_delete(run)):
        return
    with database.connection() as conn:
        census = keys.census(conn, turn.memory, run.id)
    if not census.doomed:
        return
    respelt = _respelt(turn)
    deleted = run.deleted + census.doomed - len(respelt)
    check_mass_delete(run, census.before + run.deleted, census.now - census.doomed, deleted)
    if respelt:
        with turn.fenced() as (conn, _):
            keys.remove(conn, turn.memory, respelt)
    eraser = _Eraser(turn.sync, destination)
    if refusals := list(_delete_doomed(turn, eraser)):
        raise PermanentError(
            "destination_refused",
            f"The rows arrived, but {eraser.where} refused to delete {len(refusals):,} of {census.doomed:,} keys, "
            f"the first with {refusals[0].code} ({refusals[0].reason}).",
        )


def _respelt(turn: Turn) -> list[int]:
    """The keys that are now only spelt differently. Both spellings name one record, so it must not be deleted."""
    key = turn.sync.key

    def spellings(conn: Connection, *, are_doomed: bool) -> Iterator[tuple[int, int]]:
        for page in keys.pages(conn, turn.memory, are_missed=are_doomed):
            yield from ((loose_identity(key_row(entry.record, key), key), entry.identity) for entry in page)

    with database.connection() as conn:
        doomed = {loose for loose, _ in spellings(conn, are_doomed=True)}
        staying = doomed.intersection(loose for loose, _ in spellings(conn, are_doomed=False))
        return [exact for loose, exact in spellings(conn, are_doomed=True) if loose in staying] if staying else []


def _delete_doomed(turn: Turn, eraser: "_Eraser") -> Iterator[Refusal]:
    sender, size = Sender(turn, eraser), eraser.batch_size
    share = 1 if turn.sync.has_one_writer else turn.pacing.share
    # "Not found" means that someone else has removed the record, unless the deletes go to the wrong address.
    address = digest(to_json([turn.memory.target, turn.sync.destination.settings.get("delete_path")]))
    not_found: list[int] = []
    first = _FIRST_POSITION + turn.lease.token * _POSITIONS_A_TURN
    with ThreadPoolExecutor(share, thread_name_prefix="delete") as threads, database.connection() as reader:
        is_proven = turn.sync.on_delete == "clear" or keys.delete_has_worked(reader, address)
        bites = keys.pages(reader, turn.memory, are_missed=True, size=_REQUESTS_A_THREAD * share * size)
        if not is_proven:  # One key goes ahead, so that a crash seldom leaves none with which to prove the address.
            bite = next(bites, [])
            bites = filter(None, chain([bite[:1], bite[1:]], bites))
        for bite in bites:
            parcel = Parcel.starting_at(first, [key_row(key.record, turn.sync.key) for key in bite])
            answers = threads.map(sender.deliver, parcel.cut(size))
            refusals = chain.from_iterable(map(sender.try_once_more, chain(*answers)))
            refused = {refusal.position - first: refusal for refusal in refusals}
            first += len(bite)
            sender.verdicts.forget_before(first)
            gone = [key.identity for index, key in enumerate(bite) if index not in refused]
            not_found += [bite[index].identity for index, r in refused.items() if r.reason == "not_found"]
            with turn.fenced() as (conn, run):
                if gone and not is_proven:
                    is_proven = True
                    keys.note_delete_worked(conn, address)
                if is_proven:
                    gone, not_found = gone + not_found, []
                _forget(conn, run, gone)
                runs.set_deleted(conn, run.id, run.deleted + len(gone))
            lifecycle.check_is_not_cancelled(run)
            yield from (refusal for refusal in refused.values() if refusal.reason != "not_found")
    if not_found:
        notice = (
            f"{counted(len(not_found), 'key')} could not be deleted: {eraser.where} found none of them, and no delete "
            "has worked at that address yet. Check `delete_path`. The next run tries again."
        )
        with turn.fenced() as (conn, run):
            runs.add_notice(conn, run.id, "deletes", notice)


def _forget(conn: Connection, run: Run, identities: list[int]) -> None:
    keys.remove(conn, Memory.of(run), identities)
    journal.note(conn, run.id, "deleted", identities)


class _Eraser:
    """A destination whose `send` deletes or clears, so that deletes are retried and halved just as rows are."""

    _erase: Callable[[Sequence[Row], str], Fault | Mapping[int, Fault]]

    def __init__(self, sync: Sync, destination: Destination) -> None:
        direct = destination.direct
        assert direct
        self.where, self.quota, self.batch_size = direct.where, direct.quota, direct.batch_size
        self._blank: Row = dict.fromkeys(sync.columns) if sync.on_delete == "clear" else {}
        if sync.on_delete == "clear":
            self._erase = destination.clearing.clear if destination.clearing else direct.send
        else:
            assert destination.deleting
            self._erase = destination.deleting.delete

    def send(self, rows: Sequence[Row], batch_id: str) -> Fault | Mapping[int, Fault]:
        return self._erase([self._blank | key for key in rows], batch_id)

    def close(self) -> None:
        """The destination is its opener's to close."""
