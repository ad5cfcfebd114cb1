"""Reading with `for_each`. A slice holds a few parents, and reads the source under each to a proven end.

Where the parents are another sync's rows, that source is read first, and its slices yield slices in place of rows.
"""

import math
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice

import msgspec
from msgspec.structs import replace

from ...records.errors import MaybePastTheEnd, PermanentError, StartOver, SyncError, Unproven
from ...records.identity import digest
from ...records.outcome import Progress
from ...records.receipt import Proven
from ...records.rows import Row, parse_json, to_json
from ...records.sifting import Sifted
from ..transform.pipeline import Sieve
from ..transform.window import Window
from ..worker.execution import Stint
from .batches import Step
from .paging import History
from .parents import Parents, parameters_for, reading_under
from .whole import Begun, Stride, strides

_PARENTS_A_SLICE = 100
_STRIDES_AHEAD = 3  # Most children fit in one page, and proving that takes one or two more.
_TOO_MANY_TO_BE_GONE = 3


class _Place(msgspec.Struct, kw_only=True, omit_defaults=True):
    level: int  # In the sync's lineage.
    scopes: list[str]  # As JSON: the parents that are left, by name.
    begun: Begun = msgspec.field(default_factory=Begun)  # The first of them.
    proven: Proven | None = None  # For those that are done.
    gone: int = 0


@dataclass(frozen=True, slots=True)
class _Branch:
    stint: Stint
    window: Window | None
    salt: int  # Sets its pages and keys apart from those of other parents, which may well be the same.
    label: str
    first: list[Stride | Exception]
    rest: Generator[Stride, None, None]


@dataclass(frozen=True, slots=True)
class _BranchHistory:
    run: History | None  # None where the branch is only now beginning.
    salt: int

    def seen(self) -> set[int]:
        return {mark ^ self.salt for mark in self.run.seen()} if self.run else set()

    def repeated_keys(self) -> int:
        return 0  # These are looked for once, in the whole run.


class ForEachReading:
    def __init__(self, stint: Stint, sieve: Sieve, history: History, slice_number: int) -> None:
        self._stint = stint
        self._sieve = sieve
        self._history = history
        self._slice_number = slice_number
        self._lineage = stint.sync.lineage
        self._parents = Parents(stint.sync)

    def plan(self) -> list[bytes]:
        loop = self._lineage[0].for_each
        return self._slices(0, [{loop.name: value} for value in loop.values] if loop else [{}])

    def steps(self, checkpoint: bytes, rows_a_step: int) -> Generator[Step, None, None]:
        place = msgspec.json.decode(checkpoint, type=_Place)
        with closing(self._branches(place, rows_a_step)) as branches:
            for branch in branches:
                with closing(branch.rest):
                    for step in self._steps_of(branch, place):
                        step.progress.checkpoint, step.progress.done = msgspec.json.encode(place), not place.scopes
                        self._stint.can_resume = place.begun.ahead[:1] != [b""]
                        yield step
                        if self._stint.time_is_up:
                            return

    def prove(self, checkpoints: list[bytes]) -> Proven:
        places = [msgspec.json.decode(checkpoint, type=_Place) for checkpoint in checkpoints]
        if self._history.repeated_keys():
            raise StartOver(
                "source_shifted",
                "The source gave the same key more than once for one parent, so its rows move between pages or `key` "
                "is not unique. Have it sort by a unique field, and check `key`.",
            )
        own = [place for place in places if place.level == len(self._lineage) - 1]
        proofs = [place.proven for place in own if place.proven]
        if not proofs and (gone := sum(place.gone for place in own)) >= _TOO_MANY_TO_BE_GONE:
            raise Unproven(
                "source_refused", f"All {gone:,} parents were answered with `gone_status`. Check the address."
            )
        may_have_skipped = any(place.proven and place.proven.may_have_skipped for place in places)
        return Proven((reduce(Proven.also, proofs) if proofs else Proven.by("last_row")).proof, may_have_skipped)

    def _slices(self, level: int, scopes: list[Row]) -> list[bytes]:
        size = min(_PARENTS_A_SLICE, math.ceil(len(scopes) / self._stint.lanes)) or 1
        texts = list(map(to_json, scopes))
        groups = (texts[start : start + size] for start in range(0, len(texts), size))
        return [msgspec.json.encode(_Place(level=level, scopes=group)) for group in groups]

    def _branches(self, place: _Place, rows_a_step: int) -> Generator[_Branch, None, None]:
        """In order, while the next few are being started."""
        scopes, begun, share = list(place.scopes), place.begun, self._stint.share
        width = min(share, len(scopes))
        threads = ThreadPoolExecutor(width, thread_name_prefix="branch")
        started: deque[Future[_Branch]] = deque()
        try:
            ahead = 1  # The first goes alone, and shows whether the source's rate limit has room for more.
            for index, scope in enumerate(scopes):
                salt = digest(f"{self._slice_number} {len(scopes) - index}")
                arguments = (place.level, parse_json(scope), salt, begun if not index else Begun(), share // width)
                started.append(threads.submit(self._start, *arguments, rows_a_step, is_first=not index))
                if len(started) >= ahead:
                    yield (branch := started.popleft().result())
                    ahead = 1 if branch.stint.goes_singly else width
            while started:
                yield started.popleft().result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _start(
        self, level: int, scope: Row, salt: int, begun: Begun, share: int, rows_a_step: int, *, is_first: bool
    ) -> _Branch:
        sync, whole = self._lineage[level], self._stint
        parameters = parameters_for(sync, scope)
        stint = whole.branch(sync, scope, parameters, share=share, failures=whole.failures if is_first else 0)
        label = ", ".join(f"{name}={value}" for name, value in parameters.items())
        part = digest(to_json(parameters)) if parameters else 0
        window = Window(stint, part, label) if sync is whole.sync and sync.incremental else None
        rest = strides(stint, window, _BranchHistory(self._history if begun.ahead else None, salt), begun, rows_a_step)
        first: list[Stride | Exception] = []
        try:
            first += islice(rest, _STRIDES_AHEAD)
        except Exception as error:  # Raised in its turn, after the rows that came before it.
            first.append(error)
        return _Branch(stint, window, salt, label, first, rest)

    def _steps_of(self, branch: _Branch, place: _Place) -> Iterator[Step]:
        """Moves `place` past each."""
        loop = branch.stint.sync.for_each
        is_resumed_parent = place.begun.ahead and place.level < len(self._lineage) - 1
        met = self._history.seen() if is_resumed_parent else set()
        try:
            for stride in chain(branch.first, branch.rest):
                if isinstance(stride, Exception):
                    raise stride
                step = self._step(branch, stride.step, place.level, met)
                place.begun = stride.begun
                if stride.proven:
                    place.proven = place.proven.also(stride.proven) if place.proven else stride.proven
                    place.scopes, place.begun = place.scopes[1:], Begun()
                yield step
        except SyncError as error:
            # A later page may be refused for its own sake, and to go on would lose the rest of the parent's rows.
            status = error.status if isinstance(error, MaybePastTheEnd) and not place.begun.ahead else None
            if not (loop and status in loop.gone_status):
                error.message += f" That was for {branch.label}." if branch.label else ""
                if loop and status in (404, 410):
                    error.message += f" If parents can vanish, set `for_each.gone_status: [{status}]`."
                raise
            place.scopes, place.gone = place.scopes[1:], place.gone + 1
            yield Step([], 0, Progress(checkpoint=b""))

    def _step(self, branch: _Branch, step: Step, level: int, met: set[int]) -> Step:
        """`met` has the marks of the parents that this branch has listed so far."""
        progress = step.progress
        progress.marks, progress.expected_rows = [mark ^ branch.salt for mark in progress.marks], None
        keys_read = [identity ^ branch.salt for identity in progress.identities]
        if level == len(self._lineage) - 1:
            if branch.stint.sync.columns:
                scope = branch.stint.scope
                progress.poison = [replace(p, reading=reading_under(scope, p.reading)) for p in progress.poison]
            step = self._sieve.sift(step, branch.window, branch.stint)
            if progress.sifted:
                progress.sifted.read = keys_read
            return step
        if progress.poison:
            where = to_json(progress.poison[0].position)
            raise PermanentError("bad_file", f"A parent cannot be read, so its rows would be missed. Mend {where}.")
        # Parents that agree in all that is used of them would give the very same rows.
        scopes = self._scopes_under(branch.stint.scope, step.rows, level + 1)
        new = {mark: scope for scope in scopes if (mark := digest(f"parent {to_json(scope)}")) not in met}
        met.update(new)
        marks, children = [*progress.marks, *new], self._slices(level + 1, list(new.values()))
        return Step([], 0, Progress(checkpoint=b"", marks=marks, new_slices=children, sifted=Sifted(read=keys_read)))

    def _scopes_under(self, scope: Row, rows: Sequence[Row], level: int) -> list[Row]:
        loop = self._lineage[level].for_each
        assert loop
        self._parents.check_fields(loop.name, rows, self._lineage[level:])
        return [scope | {loop.name: self._parents.trimmed(loop.name, row)} for row in rows]
