"""The second half of `mirror`: deleting the keys that a whole read did not meet."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from psycopg import Connection

from ...records.destinations import Clearing, Deleting, DirectDestination
from ...records.errors import PermanentError
from ...records.outcome import Fault, Refusal
from ...records.respelling import loose_identity
from ...records.rows import Row, parse_json
from ...records.sources import Quota
from ...store import database, journal, keys, owed, runs
from ...store.memory import Memory
from ...store.runs import Run
from ..runs import lifecycle
from ..worker.turn import Turn
from .brakes import check_mass_delete
from .sender import Courier

_REQUESTS_A_THREAD = 4  # In one bite.
_FIRST_POSITION = 2**62  # Past any row's, so that no idempotency key is a row's too.


def may_delete(run: Run) -> bool:
    """Poison may be any key's row."""
    return run.snapshot.mode.mirrors and not (run.is_retry or run.dead_lettered or run.dropped)


def misses_needed(run: Run) -> int:
    return 2 if run.may_have_skipped else 1


def key_row(record: str, key: Sequence[str]) -> Row:
    value = parse_json(record)
    return dict(zip(key, value if len(key) > 1 else [value], strict=True))


def note_absences(conn: Connection, run: Run) -> None:
    if may_delete(run):
        keys.note_misses(conn, Memory.of(run), run.id)
        owed.drop_unread(conn, run)


def keys_to_keep(run: Run) -> Iterator[Sequence[Row]] | None:
    """For a staged destination, which deletes whatever else it holds."""
    if not may_delete(run):
        return None
    return None if run.may_have_skipped and _is_first_read(run) else _keys_to_keep(run)


def _is_first_read(run: Run) -> bool:
    with database.connection() as conn:
        return not keys.census(conn, Memory.of(run), run.id, misses=1).before


def _keys_to_keep(run: Run) -> Iterator[Sequence[Row]]:
    with database.connection() as conn:
        for records in keys.present_but_unsent(conn, Memory.of(run), run.id, misses=misses_needed(run)):
            yield [key_row(record, run.snapshot.key) for record in records]


def forget_deleted(conn: Connection, run: Run) -> None:
    """Once a staged destination has published."""
    for page in keys.pages(conn, Memory.of(run), misses=misses_needed(run)) if may_delete(run) else ():
        _forget(conn, run, [key.identity for key in page])


def delete(turn: Turn, destination: DirectDestination) -> None:
    """From a direct destination, only keys that this sync delivered. Each bite is committed as it goes."""
    run = turn.run
    if not may_delete(run):
        return
    with database.connection() as conn:
        census = keys.census(conn, turn.memory, run.id, misses=misses_needed(run))
    if not census.doomed:
        return
    check_mass_delete(run, census.before + run.deleted, census.now - census.doomed)
    _spare_the_respelt(turn)
    if refusals := list(_delete_doomed(turn, destination)):
        raise PermanentError(
            "destination_refused",
            f"The rows arrived, but {destination.where} refused to delete {len(refusals):,} of {census.doomed:,} keys, "
            f"the first with {refusals[0].code} ({refusals[0].reason}). `rowcall resume` tries them again.",
        )


def _spare_the_respelt(turn: Turn) -> None:
    """Deleting a key's old spelling would remove the record that its new one has just updated."""
    key, needed = turn.sync.key, misses_needed(turn.run)

    def spellings(conn: Connection, *, are_doomed: bool) -> Iterator[tuple[int, int]]:
        for page in keys.pages(conn, turn.memory, misses=needed if are_doomed else 0):
            chosen = (entry for entry in page if (entry.misses >= needed) == are_doomed)
            yield from ((loose_identity(key_row(entry.record, key), key), entry.identity) for entry in chosen)

    with database.connection() as conn:
        doomed = {loose for loose, _ in spellings(conn, are_doomed=True)}
        staying = doomed.intersection(loose for loose, _ in spellings(conn, are_doomed=False))
        respelt = [exact for loose, exact in spellings(conn, are_doomed=True) if loose in staying] if staying else []
    if respelt:
        with turn.fenced() as (conn, _):
            keys.remove(conn, turn.memory, respelt)


def _delete_doomed(turn: Turn, destination: DirectDestination) -> Iterator[Refusal]:
    courier, size = Courier(turn, _Eraser(turn, destination)), destination.batch_size
    share = 1 if turn.sync.has_one_writer else turn.share
    with ThreadPoolExecutor(share, thread_name_prefix="delete") as threads, database.connection() as reader:
        for bite in keys.pages(
            reader, turn.memory, misses=misses_needed(turn.run), size=_REQUESTS_A_THREAD * share * size
        ):
            parcels = list(enumerate((key_row(key.record, turn.sync.key) for key in bite), _FIRST_POSITION))
            answers = threads.map(courier.deliver, (parcels[at : at + size] for at in range(0, len(parcels), size)))
            # A record that someone else has removed cannot be cleared, and need not be.
            refused = {r.position: r for answer in answers for r in answer if r.reason != "not_found"}
            gone = [key.identity for position, key in enumerate(bite, _FIRST_POSITION) if position not in refused]
            with turn.fenced() as (conn, run):
                _forget(conn, run, gone)
                runs.set_deleted(conn, run.id, run.deleted + len(gone))
            if run.cancel_requested:
                raise PermanentError("cancelled", lifecycle.CANCELLED)
            yield from refused.values()


def _forget(conn: Connection, run: Run, identities: list[int]) -> None:
    keys.remove(conn, Memory.of(run), identities)
    journal.note(conn, run.id, "deleted", identities)


@dataclass(frozen=True, slots=True)
class _Eraser:
    """Has deletes retried and halved just as rows are."""

    turn: Turn
    destination: DirectDestination

    @property
    def where(self) -> str:
        return self.destination.where

    @property
    def quota(self) -> Quota:
        return self.destination.quota

    @property
    def batch_size(self) -> int:
        return self.destination.batch_size

    def send(self, rows: Sequence[Row], place: str) -> Fault | Mapping[int, Fault]:
        sync = self.turn.sync
        if sync.on_delete == "clear":
            write = self.destination.clear if isinstance(self.destination, Clearing) else self.destination.send
            return write([dict.fromkeys(sync.columns) | key for key in rows], place)
        assert isinstance(self.destination, Deleting)
        return self.destination.delete(rows, place)

    def close(self) -> None:
        """The destination is its opener's to close."""
