"""Reading a source from end to end in one place, slice after slice, as a `for_each` value or a preview is read."""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

import msgspec

from ...connectors.registry import open_source
from ...records.errors import PermanentError
from ...records.receipt import Proven
from ...records.sources import MessageSource, PagedSource, StreamSource
from ..transform.window import Window
from ..worker.execution import Stint
from .batches import Step
from .paging import History, PagedReading
from .streams import StreamReading


class Begun(msgspec.Struct, frozen=True):
    """The checkpoints of a read's slices."""

    ahead: list[bytes] = []
    behind: list[bytes] = []


class Stride(NamedTuple):
    step: Step
    begun: Begun
    proven: Proven | None  # Set for the last.


def plain_reading(
    stint: Stint, source: PagedSource | StreamSource, history: History, *, may_cut: bool
) -> PagedReading | StreamReading:
    if isinstance(source, StreamSource):
        return StreamReading(stint, source, may_cut=may_cut)
    return PagedReading(stint, source, history, may_cut=may_cut)


def strides(
    stint: Stint, window: Window | None, history: History, begun: Begun, rows_a_step: int
) -> Generator[Stride, None, None]:
    source = open_source(window.context() if window else stint.context)
    with closing(source):
        if stint.sync.ingests or isinstance(source, MessageSource):
            raise PermanentError("bad_configuration", "A queue or pushed rows can be read only once, by a run.")
        reading = plain_reading(stint, source, history, may_cut=False)
        if not begun.ahead:
            if window:
                window.fix_ceiling(source)
            begun = Begun(reading.plan())
        while begun.ahead:
            with closing(reading.steps(begun.ahead[0], rows_a_step)) as steps:
                for step in steps:
                    reached, later = [step.progress.checkpoint], begun.ahead[1:]
                    is_done = step.progress.done
                    begun = Begun(later, begun.behind + reached) if is_done else Begun(reached + later, begun.behind)
                    yield Stride(step, begun, None if begun.ahead else reading.prove(begun.behind))
