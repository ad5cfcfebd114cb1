"""Which of a slice's parts count, told from their names alone.

Nothing can stop a replaced holder from writing one more part. So each holder first leaves a note of whose batches
it builds on, and how many. Only the highest holder's line of descent counts, and a late part is never in it.
"""

import re
from collections.abc import Iterable

_NOTE = re.compile(r"(\d+)-follows-(\d+)-after-(\d+)")


def part_name(batch: int, token: int) -> str:
    return f"{batch}-{token}.part"


def note_name(token: int, *, follows: int, after: int) -> str:
    return f"{token}-follows-{follows}-after-{after}"


class Lineage:
    def __init__(self, names: Iterable[str]) -> None:
        present = set(names)
        notes = {int(note[1]): (int(note[2]), int(note[3])) for note in map(_NOTE.fullmatch, present) if note}
        self.holder = token = max(notes, default=0)
        last = notes[token][1] if notes else 0
        while part_name(last + 1, token) in present:
            last += 1
        self.parts: list[str] = []
        while token in notes:
            follows, after = notes.pop(token)
            self.parts += [part_name(batch, token) for batch in range(last, after, -1)]
            token, last = follows, after
        self.parts.reverse()
