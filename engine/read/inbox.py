"""Stepping through the inbox, for queues and pushed rows alike."""

from collections.abc import Callable, Generator

import msgspec

from ...records.outcome import Progress
from ...records.poison import Unreadable
from ...records.sources import Rereading
from ..worker.turn import Turn
from .batches import Step


class InboxPlace(msgspec.Struct, kw_only=True):
    after: int = 0  # The last inbox id read.


def inbox_steps(
    turn: Turn, source: Rereading, place: InboxPlace, next_page: Callable[[], list[tuple[int, bytes]]]
) -> Generator[Step, None, None]:
    while True:
        stored = next_page()
        place.after = stored[-1][0] if stored else place.after
        yield _step(turn, source, stored, msgspec.json.encode(place))
        if not stored or turn.time_is_up:
            return


def _step(turn: Turn, source: Rereading, stored: list[tuple[int, bytes]], checkpoint: bytes) -> Step:
    """A page of the inbox. An empty one is the end."""
    rows, poison = [], []
    # One wrong sender must not hold up the others, but a wrong expression must not have their messages dropped.
    vets = turn.sync.dead_letters and bool(turn.sync.columns or turn.sync.where)
    for inbox_id, body in stored:
        try:
            row = source.reread(body, b"")
            rows.append(turn.shaper.vetted(row) if vets else row)
        except Unreadable as fault:
            poison.append(fault.at({"message": inbox_id}, body))
    consumed = [inbox_id for inbox_id, _ in stored]
    progress = Progress(checkpoint=checkpoint, read=len(rows), done=not stored, poison=poison, consumed=consumed)
    return Step(rows, sum(len(body) for _, body in stored), progress)
