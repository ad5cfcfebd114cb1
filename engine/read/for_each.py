"""Reading with `for_each`. A slice holds a few parents, and reads the source under each to a proven end.

Where the parents are another sync's rows, that source is read first, and its slices yield slices in place of rows.
"""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice
from typing import NamedTuple, Protocol

import msgspec
from msgspec.structs import replace

from ...connectors.capabilities import Source
from ...connectors.registry import settings_of
from ...records.errors import MaybePastTheEnd, PermanentError, StartOver, SyncError, Unproven, bad_configuration
from ...records.identity import digest
from ...records.outcome import Findings, Progress
from ...records.receipt import Proven
from ...records.rows import Row, parse_json, to_json
from ..transform.window import Window
from ..worker.execution import Execution
from .batches import ReadBatch
from .paging import History, SaltedHistory
from .parents import Parents, parameters_for, reading_under
from .reading import reading_of

_PARENTS_A_SLICE = 100
_BATCHES_AHEAD = 3  # Most children fit in one page, and proving that takes one or two more.
_TOO_MANY_TO_BE_GONE = 3


class Transform(Protocol):
    """What is done to each batch of rows. As a rule, that is the pipeline."""

    def apply(self, batch: ReadBatch, window: Window | None, origin: Execution) -> ReadBatch: ...


class _Slices(msgspec.Struct, frozen=True):
    """The checkpoints of one parent's slices: those still to read, and those that are done."""

    ahead: list[bytes] = []
    behind: list[bytes] = []


class _Reached(NamedTuple):
    """A batch of one parent's read, and where that read stands after it."""

    batch: ReadBatch
    begun: _Slices
    proven: Proven | None  # Set for the last.


class _Checkpoint(msgspec.Struct, kw_only=True, omit_defaults=True):
    level: int  # In the sync's lineage.
    scopes: list[str]  # As JSON: the parents that are left, by name.
    begun: _Slices = msgspec.field(default_factory=_Slices)  # The first of them.
    proven: Proven | None = None  # For those that are done.
    gone: int = 0
    listed: list[str] = []  # All its parents, where a look would have no other way to list them again.


@dataclass(frozen=True, slots=True)
class _Branch:
    """The read of the source under one parent. Its first batches are fetched ahead, on a thread."""

    execution: Execution
    window: Window | None
    salt: int  # Sets its pages and keys apart from those of other parents, which may well be the same.
    label: str
    first: list[_Reached | Exception]
    rest: Generator[_Reached, None, None]


@dataclass(frozen=True, slots=True)
class _Met:
    """The fingerprints of the parents that have been listed."""

    earlier: Callable[[int], bool]
    in_this_turn: set[int]

    def __contains__(self, fingerprint: int) -> bool:
        return fingerprint in self.in_this_turn or self.earlier(fingerprint)


class ForEachReading:
    """Reads the source once for each parent. A preview reads any sync this way, as one with a single parent."""

    def __init__(self, execution: Execution, pipeline: Transform, history: History, slice_number: int) -> None:
        self._execution = execution
        self._pipeline = pipeline
        self._history = history
        self._slice_number = slice_number
        self._lineage = execution.sync.lineage
        self._parents = Parents(execution.sync)
        # The level at which a mirror's look begins: below any parents that can be listed only once.
        once = (
            n for n, sync in enumerate(self._lineage, 1) if not settings_of("source", sync.source).can_be_read_twice
        )
        self._look_level = max(once, default=0) if execution.sync.mirrors else 0

    def plan(self) -> list[bytes]:
        loop = self._lineage[0].for_each
        return self._slices(0, [{loop.name: value} for value in loop.values] if loop else [{}])

    def plan_again(self, checkpoints: list[bytes]) -> list[bytes]:
        """The first slices of a look, given the last checkpoints of the read before it."""
        if not self._look_level:
            return self.plan()
        ends = (msgspec.json.decode(checkpoint, type=_Checkpoint) for checkpoint in checkpoints)
        return [self._slice(end.level, end.listed) for end in ends if end.listed]

    def batches(self, start: bytes, batch_rows: int) -> Generator[ReadBatch, None, None]:
        checkpoint = msgspec.json.decode(start, type=_Checkpoint)
        with closing(self._branches(checkpoint, batch_rows)) as branches:
            for branch in branches:
                with closing(branch.rest):
                    for batch in self._batches_of(branch, checkpoint):
                        batch.progress.checkpoint, batch.progress.done = (
                            msgspec.json.encode(checkpoint),
                            not checkpoint.scopes,
                        )
                        self._execution.pacing.note_checkpoint(can_resume=checkpoint.begun.ahead[:1] != [b""])
                        yield batch
                        if self._execution.pacing.time_is_up:
                            return

    def prove(self, checkpoints: list[bytes]) -> Proven:
        ends = [msgspec.json.decode(checkpoint, type=_Checkpoint) for checkpoint in checkpoints]
        may_have_skipped = any(end.proven and end.proven.may_have_skipped for end in ends)
        # With no seams, a key that came twice is the sign of a shift. A careful read takes each key once.
        if may_have_skipped and not self._execution.restarts and self._history.repeated_keys():
            raise StartOver(
                "source_shifted",
                "The source gave the same key more than once for one parent, so its rows move between pages or `key` "
                "is not unique. Have it sort by a unique field, and check `key`.",
            )
        own = [checkpoint for checkpoint in ends if checkpoint.level == len(self._lineage) - 1]
        proofs = [checkpoint.proven for checkpoint in own if checkpoint.proven]
        if not proofs and (gone := sum(checkpoint.gone for checkpoint in own)) >= _TOO_MANY_TO_BE_GONE:
            raise Unproven(
                "source_refused", f"All {gone:,} parents were answered with `gone_status`. Check the address."
            )
        return Proven((reduce(Proven.also, proofs) if proofs else Proven.by("last_row")).proof, may_have_skipped)

    def _slices(self, level: int, scopes: list[Row]) -> list[bytes]:
        size = min(_PARENTS_A_SLICE, math.ceil(len(scopes) / self._execution.pacing.lanes)) or 1
        texts = list(map(to_json, scopes))
        groups = (texts[start : start + size] for start in range(0, len(texts), size))
        return [self._slice(level, group) for group in groups]

    def _slice(self, level: int, scopes: list[str]) -> bytes:
        listed = scopes if level and level == self._look_level else []
        return msgspec.json.encode(_Checkpoint(level=level, scopes=scopes, listed=listed))

    def _branches(self, checkpoint: _Checkpoint, batch_rows: int) -> Generator[_Branch, None, None]:
        """Yield each parent's read in order, while the next few are started on threads."""
        scopes, begun, share = list(checkpoint.scopes), checkpoint.begun, self._execution.pacing.share
        width = min(share, len(scopes))
        threads = ThreadPoolExecutor(width, thread_name_prefix="branch")
        started: deque[Future[_Branch]] = deque()
        try:
            ahead = 1  # The first goes alone, and shows whether the source's rate limit has room for more.
            for index, scope in enumerate(scopes):
                salt = digest(f"{self._slice_number} {len(scopes) - index}")
                arguments = (
                    checkpoint.level,
                    parse_json(scope),
                    salt,
                    begun if not index else _Slices(),
                    share // width,
                )
                started.append(threads.submit(self._start, *arguments, batch_rows, is_first=not index))
                if len(started) >= ahead:
                    yield (branch := started.popleft().result())
                    ahead = 1 if branch.execution.pacing.goes_singly else width
            while started:
                yield started.popleft().result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _start(
        self, level: int, scope: Row, salt: int, begun: _Slices, share: int, batch_rows: int, *, is_first: bool
    ) -> _Branch:
        sync, whole = self._lineage[level], self._execution
        parameters = parameters_for(sync, scope)
        execution = whole.branch(
            sync, scope, parameters, share=share, failures=whole.pacing.failures if is_first else 0
        )
        label = ", ".join(f"{name}={value}" for name, value in parameters.items())
        part = digest(to_json(parameters)) if parameters else 0
        window = Window(execution, part, label) if sync is whole.sync and sync.incremental else None
        rest = _read_serially(execution, window, SaltedHistory(self._history, salt, not begun.ahead), begun, batch_rows)
        first: list[_Reached | Exception] = []
        try:
            first += islice(rest, _BATCHES_AHEAD)
        except Exception as error:  # Raised in its turn, after the rows that came before it.
            first.append(error)
        return _Branch(execution, window, salt, label, first, rest)

    def _batches_of(self, branch: _Branch, checkpoint: _Checkpoint) -> Iterator[ReadBatch]:
        """Yield one parent's batches, moving the checkpoint past each."""
        loop = branch.execution.sync.for_each
        is_resumed_parent = checkpoint.begun.ahead and checkpoint.level < len(self._lineage) - 1
        met = _Met(self._history.seen() if is_resumed_parent else lambda _: False, set())
        try:
            for reached in chain(branch.first, branch.rest):
                if isinstance(reached, Exception):
                    raise reached
                batch = self._batch(branch, reached.batch, checkpoint.level, met)
                checkpoint.begun = reached.begun
                if reached.proven:
                    checkpoint.proven = checkpoint.proven.also(reached.proven) if checkpoint.proven else reached.proven
                    checkpoint.scopes, checkpoint.begun = checkpoint.scopes[1:], _Slices()
                yield batch
        except SyncError as error:
            # A later page may be refused for its own sake, and to go on would lose the rest of the parent's rows.
            status = error.status if isinstance(error, MaybePastTheEnd) and not checkpoint.begun.ahead else None
            if not (loop and status in loop.gone_status):
                error.message += f" That was for {branch.label}." if branch.label else ""
                if loop and status in (404, 410):
                    error.message += f" If parents can vanish, set `for_each.gone_status: [{status}]`."
                raise
            checkpoint.scopes, checkpoint.gone = checkpoint.scopes[1:], checkpoint.gone + 1
            yield ReadBatch([], 0, Progress(checkpoint=b""))

    def _batch(self, branch: _Branch, batch: ReadBatch, level: int, met: _Met) -> ReadBatch:
        """Transform a batch of rows, or turn a batch of parents into slices. `met` has the parents listed so far."""
        progress = batch.progress
        progress.fingerprints, progress.expected_rows = [seen ^ branch.salt for seen in progress.fingerprints], None
        keys_read = [identity ^ branch.salt for identity in progress.identities_read]
        if level == len(self._lineage) - 1:
            if branch.execution.sync.makes_rows:
                scope = branch.execution.scope
                progress.poison = [replace(p, reading=reading_under(scope, p.reading)) for p in progress.poison]
            batch = self._pipeline.apply(batch, branch.window, branch.execution)
            progress.findings = replace(progress.findings or Findings(), read=keys_read)
            return batch
        if progress.poison:
            where = to_json(progress.poison[0].position)
            raise PermanentError("bad_file", f"A parent cannot be read, so its rows would be missed. Mend {where}.")
        # Parents that agree in all that is used of them would give the very same rows.
        scopes = self._scopes_under(branch.execution.scope, batch.rows, level + 1)
        new = {seen: scope for scope in scopes if (seen := digest(f"parent {to_json(scope)}")) not in met}
        met.in_this_turn.update(new)
        fingerprints, children = [*progress.fingerprints, *new], self._slices(level + 1, list(new.values()))
        return ReadBatch(
            [],
            0,
            Progress(checkpoint=b"", fingerprints=fingerprints, new_slices=children, findings=Findings(read=keys_read)),
        )

    def _scopes_under(self, scope: Row, rows: Sequence[Row], level: int) -> list[Row]:
        loop = self._lineage[level].for_each
        assert loop
        self._parents.check_fields(loop.name, rows, self._lineage[level:])
        return [scope | {loop.name: self._parents.trimmed(loop.name, row)} for row in rows]


def _read_serially(
    execution: Execution, window: Window | None, history: History, begun: _Slices, batch_rows: int
) -> Generator[_Reached, None, None]:
    """Read a source from end to end in this process, slice after slice, and prove it."""
    source = window.open_source() if window else Source(execution.context)
    with closing(source):
        if execution.sync.ingests or source.messages:
            raise bad_configuration("A queue or pushed rows can be read only once, by a run.")
        reading = reading_of(execution, source, history, may_cut=False)
        if not begun.ahead:
            if window:
                window.ask_for_ceiling()
            begun = _Slices(reading.plan())
        while begun.ahead:
            with closing(reading.batches(begun.ahead[0], batch_rows)) as batches:
                for batch in batches:
                    here, later = [batch.progress.checkpoint], begun.ahead[1:]
                    is_done = batch.progress.done
                    begun = _Slices(later, begun.behind + here) if is_done else _Slices(here + later, begun.behind)
                    yield _Reached(batch, begun, None if begun.ahead else reading.prove(begun.behind))
