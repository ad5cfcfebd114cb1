"""Reading a source in windows of time, each to a proven end.

A window asks for a little more than its own time, and keeps only the rows inside it. So a row on an edge arrives once,
whichever edges the API includes. Under a `result_cap`, a window's rows are held back until it is known to fit, and one
that does not is split.
"""

import math
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import reduce
from itertools import compress, pairwise

import msgspec

from ...connectors.capabilities import Source
from ...records.batches import as_dicts
from ...records.errors import CapReached, StartOver, SyncError, Unproven, bad_configuration
from ...records.identity import digest
from ...records.moments import FURTHEST_ZONE_AHEAD, SETTLING, iso, moment_of
from ...records.notations import SECOND
from ...records.outcome import Findings, Progress
from ...records.receipt import Proven
from ...records.rows import Row
from ...records.sources import Paging
from ..transform.window import cursor_values
from ..worker.execution import Execution
from .batches import BATCH_BYTES, ReadBatch
from .paging import History, PagedReading, SaltedHistory
from .paging.checkpoint import Checkpoint
from .paging.proof import check_cap

_SLICES_A_LANE = 4  # Rows are seldom spread evenly in time.
_MOST_BYTES_HELD = 4 * BATCH_BYTES
_MOST_PARTS = 16
_BURST = 0.1  # Of the cap, in one unit of time.


class _Checkpoint(msgspec.Struct, kw_only=True, omit_defaults=True):
    edges: list[datetime]  # What is left to read lies between the first and the last. Splits add those in between.
    proven: Proven | None = None  # For the windows that are done.
    # The window that is being read.
    pages: bytes | None = None
    fits: bool = False  # It is known to be under the cap, so its rows are given as they come.
    is_repeat: bool = False  # Its rows could not be held until that was known, so it is read a second time.
    is_exact: bool = False  # It asks for just its own time, since it cannot be split and was too full otherwise.
    has_rows: bool = False

    def begin_a_window(self) -> None:
        self.pages, self.fits, self.is_repeat, self.is_exact, self.has_rows = None, False, False, False, False


class WindowedReading:
    def __init__(self, execution: Execution, source: Source, history: History) -> None:
        assert source.paged
        assert execution.sync.incremental
        self._execution, self._history, self._where = execution, history, source.paged.where
        self._paging: Paging = source.paged.paging
        self._settings = execution.sync.incremental
        self._notation = self._settings.notation()
        self._since, self._until = source.context.since, source.context.until
        self._moved_after = execution.began_at - SETTLING
        self._times_held: list[datetime] = []  # Of this window's rows, while it may yet be split.
        execution.requests(source.paged.quota)  # A slow rate limit makes the execution go singly.

    def plan(self) -> list[bytes]:
        """Slices in the order of time, so that the last version of a key is the one that stays."""
        since = self._since or self._settings.moment(self._settings.start or "", "`start`")
        now = self._execution.began_at + (FURTHEST_ZONE_AHEAD if self._notation.is_vague else timedelta())
        assert isinstance(since, datetime)
        until = self._until if isinstance(self._until, datetime) else now
        start = self._notation.floor(since)
        end = self._notation.ceil(max(until.astimezone(UTC), start + SECOND))
        lanes = 0 if self._execution.context.keeps_order else self._execution.pacing.lanes
        count = min(math.ceil((end - start) / self._step), lanes * _SLICES_A_LANE) or 1
        return [msgspec.json.encode(_Checkpoint(edges=list(pair))) for pair in pairwise(self._cut(start, end, count))]

    def batches(self, start: bytes, batch_rows: int) -> Generator[ReadBatch, None, None]:
        checkpoint, pacing = msgspec.json.decode(start, type=_Checkpoint), self._execution.pacing
        while len(checkpoint.edges) > 1:
            first, second = checkpoint.edges[:2]
            if (edge := self._notation.ceil(max(self._notation.floor(first + self._step), first + SECOND))) < second:
                checkpoint.edges.insert(1, edge)
            with _naming(*checkpoint.edges[:2]), closing(self._window(checkpoint, batch_rows)) as steps:
                for batch, may_stop in steps:
                    batch.progress.checkpoint = msgspec.json.encode(checkpoint)
                    batch.progress.done = len(checkpoint.edges) == 1
                    pacing.note_checkpoint()
                    yield batch
                    if may_stop and pacing.time_is_up:
                        return

    def prove(self, checkpoints: list[bytes]) -> Proven:
        ends = (msgspec.json.decode(checkpoint, type=_Checkpoint) for checkpoint in checkpoints)
        proven = reduce(Proven.also, (end.proven for end in ends if end.proven))
        if proven.may_have_skipped and not self._execution.restarts and self._history.repeated_keys():
            raise StartOver("source_shifted", f"{self._where} gave the same key more than once in one window.")
        # The windows' totals overlap, so their sum is no total of the source.
        return proven._replace(proof=proven.proof | {"source_total": None})

    @property
    def _step(self) -> timedelta:
        """A window's own time. With the overlap, it asks for no more than `windows.size`."""
        assert self._paging.window
        return max(self._notation.unit, self._paging.window - self._notation.unit)

    def _cut(self, start: datetime, end: datetime, parts: int) -> list[datetime]:
        """The edges of about so many equal parts, at times that the API can be asked for."""
        inner = {self._notation.floor(start + (end - start) * (part / parts)) for part in range(1, parts)}
        return sorted({start, end, *inner, *([self._notation.ceil(start + SECOND)] if inner == {start} else ())})

    def _window(self, checkpoint: _Checkpoint, batch_rows: int) -> Generator[tuple[ReadBatch, bool], None, None]:
        """Read on in the first window until it is done or split. Each batch comes with whether the turn may end."""
        checkpoint.fits |= self._paging.result_cap is None
        self._times_held = []
        held = _nothing() if checkpoint.pages is None else None  # None once some of its rows have been let go.
        try:
            for batch, proven in self._pages(checkpoint, batch_rows):
                if not checkpoint.fits:
                    if not proven and self._is_nearly_full(checkpoint):
                        self._split(checkpoint)
                        yield _nothing(), True
                        return
                    bare = _nothing()  # What paging has seen is committed even while the rows are held.
                    bare.progress.fingerprints, batch.progress.fingerprints = batch.progress.fingerprints, []
                    bare.progress.findings, batch.progress.findings = batch.progress.findings, Findings()
                    held = _joined(held, batch)
                    if not (proven or self._has_room(checkpoint)):
                        yield bare, held is None
                        continue
                    checkpoint.fits = True
                    if held is None:
                        checkpoint.pages, checkpoint.is_repeat = None, True
                        yield bare, True
                        return
                    bare.absorb(held)
                    batch = replace(bare, clock=batch.clock)
                if proven:
                    if checkpoint.is_exact and not checkpoint.has_rows:  # The API may leave out the start as well.
                        raise self._too_full()
                    checkpoint.proven = checkpoint.proven.also(proven) if checkpoint.proven else proven
                    del checkpoint.edges[0]
                    checkpoint.begin_a_window()
                yield batch, True
        except CapReached:
            if checkpoint.fits:
                raise StartOver("source_shifted", f"{self._where} filled a window while it was read.") from None
            self._split(checkpoint)
            yield _nothing(), True

    def _pages(self, checkpoint: _Checkpoint, batch_rows: int) -> Iterator[tuple[ReadBatch, Proven | None]]:
        """The first window's pages, less their neighbours' rows. The last comes with the window's proof."""
        whole, notation, (start, end) = self._execution, self._notation, checkpoint.edges[:2]
        overlap = timedelta() if checkpoint.is_exact else SECOND
        asked = notation.floor(start - overlap - notation.doubt(start)), notation.ceil(end + notation.doubt(end))
        salt = digest(f"{start} {end} {checkpoint.is_exact} {checkpoint.is_repeat}")
        execution = whole.branch(whole.sync, whole.scope, {}, share=whole.pacing.share, failures=whole.pacing.failures)
        execution.pacing.confirm_lease = whole.pacing.confirm_lease
        history = SaltedHistory(self._history, salt, is_new=checkpoint.pages is None)
        with closing(Source(replace(execution.context, window=asked, takes_columns=False))) as source:
            assert source.paged
            reading = PagedReading(execution, source, history, may_cut=False)
            with closing(reading.batches(checkpoint.pages or reading.plan()[0], batch_rows)) as batches:
                for batch in batches:
                    progress, rows = batch.progress, as_dicts(batch.rows)
                    checkpoint.pages = progress.checkpoint
                    times = self._times_of(rows, start, end, asked)
                    batch.rows = list(compress(rows, (start <= time < end for time in times)))
                    checkpoint.has_rows |= bool(batch.rows)
                    batch.progress = Progress(
                        checkpoint=b"",
                        read=len(batch.rows),
                        fingerprints=[fingerprint ^ salt for fingerprint in progress.fingerprints],
                        findings=Findings(read=[identity ^ salt for identity in progress.identities_read]),
                        poison=[
                            msgspec.structs.replace(it, position={"window": iso(start)} | it.position)
                            for it in progress.poison
                        ],
                    )
                    if not checkpoint.fits:
                        self._times_held += (time for time in times if start <= time < end)
                        check_cap(source.paged, _known_rows(Checkpoint.decode(checkpoint.pages)))
                    yield batch, reading.prove([checkpoint.pages]) if progress.done else None

    def _times_of(
        self, rows: Sequence[Row], start: datetime, end: datetime, asked: tuple[datetime, datetime]
    ) -> list[datetime]:
        """Each row's time. Raises for one that was not asked for, since no window might give it."""
        settings, zone = self._settings, self._settings.zone
        try:
            values = cursor_values(settings.field or "", rows)
            times = [moment_of(value, settings.format, zone) for value in values]
        except ValueError:
            times = [None]
        earliest = asked[0] - self._notation.doubt(start)
        latest = asked[1] + self._notation.unit + self._notation.doubt(end)
        checked = []
        for time in times:
            if not isinstance(time, datetime):
                raise bad_configuration(
                    f"{self._where} gave a row with no time at `incremental.field`, which `windows` places rows by. "
                    "Check it, and `incremental.format`."
                )
            # A search index may list a row that was just edited under its old time. The next run reads it.
            if time < earliest or latest < time < self._moved_after:
                raise bad_configuration(
                    f"{self._where} gave a row from outside the window that it was asked for. Check the parameters in "
                    "`windows`, that they filter by `incremental.field`, and `incremental.timezone`."
                )
            checked.append(time)
        return checked

    def _is_nearly_full(self, checkpoint: _Checkpoint) -> bool:
        """Whether a window that can be split is so near the cap that the API might refuse its next page."""
        pages, cap = Checkpoint.decode(checkpoint.pages or b"{}"), self._paging.result_cap or 0
        start, end = checkpoint.edges[:2]
        return _known_rows(pages) + min(pages.longest, cap // 4) >= cap and len(self._cut(start, end, 2)) > 2

    def _has_room(self, checkpoint: _Checkpoint) -> bool:
        """Whether the window's total is so far under the cap that it need not be read to be sure."""
        total = Checkpoint.decode(checkpoint.pages or b"{}").total
        return self._paging.has_total and total is not None and total < 0.75 * (self._paging.result_cap or 0)

    def _split(self, checkpoint: _Checkpoint) -> None:
        start, end = checkpoint.edges[:2]
        caps = _known_rows(Checkpoint.decode(checkpoint.pages or b"{}")) / (self._paging.result_cap or 1)
        edges = self._cut(start, end, min(_MOST_PARTS, max(2, math.ceil(1.5 * caps))))
        if checkpoint.is_exact:
            raise self._too_full()
        checkpoint.edges[:2] = sorted({*edges, *(edge for edge in self._around_bursts() if start < edge < end)})
        checkpoint.begin_a_window()
        checkpoint.is_exact = len(edges) == 2

    def _around_bursts(self) -> Iterator[datetime]:
        """Edges that give each burst a window of its own. Halving alone would read it again at every step."""
        for time, rows in Counter(map(self._notation.floor, self._times_held)).items():
            if rows > max(1, _BURST * (self._paging.result_cap or 0)):
                yield from (time, self._notation.ceil(time + SECOND))

    def _too_full(self) -> Unproven:
        return Unproven(
            "count_mismatch",
            f"{self._where} reached its `result_cap` of {self._paging.result_cap:,} rows in a window that cannot be "
            "split, so it may hold more than it will give. Narrow the request, for example with `for_each`.",
        )


@contextmanager
def _naming(start: datetime, end: datetime) -> Iterator[None]:
    try:
        yield
    except SyncError as error:
        error.message += f" That was for the window from {iso(start)} to {iso(end)}."
        raise


def _known_rows(pages: Checkpoint) -> int:
    return max(pages.rows, pages.total or 0, pages.hinted_total[0] if pages.hinted_total else 0)


def _nothing() -> ReadBatch:
    return ReadBatch([], 0, Progress(checkpoint=b"", findings=Findings()))


def _joined(held: ReadBatch | None, batch: ReadBatch) -> ReadBatch | None:
    if held is None or held.size + batch.size > _MOST_BYTES_HELD:
        return None
    held.absorb(batch)
    return held
