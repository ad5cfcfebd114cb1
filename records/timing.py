"""Where a run's time went.

The store's clock says how long the run stood in the queue, was parked, moved rows or published. Workers say how they
spent their own time while it moved rows. They may overlap, so their seconds only divide that part and never add to it.
"""

from collections.abc import Mapping
from typing import Final, Literal

import msgspec

from .receipt import Timing

Activity = Literal["reading", "writing"]
Wait = Literal["rate_limit", "pause", "backoff"]  # For the sync's own limit, the server's, or another attempt.
Stage = Literal["moving", "publishing", "steps"]

# Seconds by activity, as in `reading`, and by wait, as in `reading.pause`. Counts, as in `requests.reading`.
Effort = Mapping[str, float]
PARTS: Final = ("queued", "reading", "throttled", "writing", "publishing")


class Timesheet(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the store keeps of one run's time."""

    elapsed: dict[str, float] = {}  # Seconds by stage, by wait while parked, and `queued`.
    effort: dict[str, float] = {}
    parked_for: str = "reading.backoff"  # The wait of the slice that was parked last.

    def worked(self, duration: float, stage: Stage, effort: Effort) -> "Timesheet":
        """With the rest of the run's `duration` spent at this stage, and a worker's effort added."""
        return Timesheet(
            _plus(self.elapsed, {stage: self._rest(duration)}), _plus(self.effort, effort), self.parked_for
        )

    def stood(self, duration: float, stage: Stage, *, unheld: float, unparked: float) -> "Timesheet":
        """With the rest of `duration` divided by the seconds since a slice was held, and since one was parked."""
        rest = self._rest(duration)
        idle = min(rest, unheld)
        queued = min(idle, unparked)
        elapsed = {stage: rest - idle, self.parked_for: idle - queued, "queued": queued}
        return Timesheet(_plus(self.elapsed, elapsed), self.effort, self.parked_for)

    def seconds(self, of_tables: Effort) -> dict[str, float]:
        """The run's time by activity, wait and stage."""
        work = {name: n for name, n in _plus(self.effort, of_tables).items() if is_seconds(name)} or {"reading": 1}
        elapsed = {name: n for name, n in self.elapsed.items() if name not in ("moving", "untimed")}
        scale = self.elapsed.get("moving", 0) / sum(work.values())
        return _plus(elapsed, {name: n * scale for name, n in work.items()})

    def count(self, prefix: str, of_tables: Effort) -> int:
        return round(sum(n for name, n in _plus(self.effort, of_tables).items() if name.startswith(prefix)))

    def timing(self, of_tables: Effort) -> Timing:
        parts = by_part(self.seconds(of_tables))
        return Timing(
            reading=round(parts["reading"], 3),
            throttled=round(parts["throttled"], 3),
            writing=round(parts["writing"], 3),
            publishing=round(parts["publishing"], 3),
            queued=round(parts["queued"], 3),
            requests=self.count("requests", of_tables),
            retries=self.count("retries", of_tables),
        )

    def _rest(self, duration: float) -> float:
        return max(0.0, duration - sum(self.elapsed.values()))


def is_seconds(name: str) -> bool:
    """Whether this entry of an effort is a time, and not a count."""
    return name.startswith(("reading", "writing"))


def part_of(name: str) -> str:
    """The part of a receipt's `timing` in which these seconds count."""
    return "throttled" if "." in name else "publishing" if name == "steps" else name


def by_part(seconds: Mapping[str, float]) -> dict[str, float]:
    return {part: sum((n for name, n in seconds.items() if part_of(name) == part), 0.0) for part in PARTS}


def _plus(one: Effort, other: Effort) -> dict[str, float]:
    return {**one, **{name: round(one.get(name, 0) + n, 6) for name, n in other.items() if n >= 1e-6}}
