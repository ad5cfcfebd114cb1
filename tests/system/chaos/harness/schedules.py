"""A schedule: one sync, and the faults that befall its run. A seed gives the same one every time."""

from dataclasses import dataclass
from random import Random
from typing import NamedTuple
from zlib import crc32

from .faults import KINDS, Kind
from .modes import APIS, DESTINATIONS, MODES
from .tripwire import Point

SIDES = ("before", "after")

# Commits that any run is sure to make, by stage. Only a mirror's deletes reach an HTTP destination later.
_COMMITS = {
    "store": {"plan": 2, "pump": 3, "finish": 3},
    "postgres": {"plan": 1, "pump": 5, "finish": 3},
    "file": {"plan": 1, "pump": 4, "finish": 2},
    "http": {"pump": 20},
    "http with deletes": {"pump": 20, "finish": 100},
}
_WEIGHTS = {
    "kill_child": 3,
    "kill_worker": 2,
    "freeze_worker": 2,
    "lose_reply": 2,
    "crash_destination": 4,
    "deadly_slice": 0.4,
}


class Fault(NamedTuple):
    kind: Kind
    point: Point
    nth: int

    def __str__(self):
        stage, place, side = self.point
        step = f"{place} commit" if place in ("store", "destination") else place
        return f"{self.kind.name} {side} {step} {self.nth} of {stage}"


def fault(name, stage, place, side, nth=1):
    return Fault(KINDS[name], Point(stage, place, side), nth)


@dataclass(frozen=True)
class Schedule:
    source: str
    destination: str
    mode: str
    faults: list
    refused: int = 0
    has_run_before: bool = False
    rows: int = 12_000
    poison: int = 0
    seed: int = 0

    @property
    def is_verified(self):
        """Whether a verify follows: always for a seed, and for a fixed fifth of the schedules that tests place."""
        return bool(self.seed) or crc32(f"{self.source} {self.mode} {[*map(str, self.faults)]}".encode()) % 5 == 0

    @property
    def door(self):
        return next((each.point.stage for each in self.faults if each.point.stage in ("api", "beat")), "direct")

    def __str__(self):
        run = f"{'a later' if self.has_run_before else 'a first'} {self.mode} of {self.rows} rows"
        ends = f"from {self.source} to {self.destination}, {self.refused} refused, {self.poison} poison"
        return f"{run} {ends}: {'; '.join(map(str, self.faults))}"


def faults_at(random, points, commits, kinds):
    """A fault for each stage and place in `points`, at one of the commits that `commits` counts there."""
    return [fault(random.choice(kinds), *at, random.choice(SIDES), random.randint(1, commits[at])) for at in points]


def draw(seed):
    random = Random(seed)
    [destination] = random.choices(DESTINATIONS, [2, 1, 2])  # Files have fewer modes.
    mode = random.choice([name for name, mode in MODES.items() if destination in mode.destinations])
    has_run_before = random.random() < (0.6 if mode in ("append", "upsert", "replace") else 0.85)
    source = random.choice(MODES[mode].sources)
    unfit = {"mark", random.choice(["kill_api", "kill_beat"])}  # A run comes through one door.
    unfit |= {"end_source_early"} if source not in APIS else set()
    unfit |= {"crash_destination"} if destination != "postgres" else set()
    names = [name for name in KINDS if name not in unfit]
    drawn = random.choices(names, [_WEIGHTS.get(name, 1) for name in names], k=random.choice([1, 2, 2, 3, 4]))
    poison = random.choice([0, 0, 3]) if source == "csv" else 0
    deletes = destination == "http" and "mirror" in mode and has_run_before and not poison
    return Schedule(
        source,
        destination,
        mode,
        [_placed(name, "http with deletes" if deletes else destination, random) for name in dict.fromkeys(drawn)],
        # Only an API can give the text that a file refuses.
        refused=0 if destination == "file" and source not in APIS else random.choice([0, 1, 7]),
        has_run_before=has_run_before,
        rows=random.randrange(11_000, 16_000),
        poison=poison,
        seed=seed,
    )


def _placed(name, destination, random):
    side = "after" if name == "lose_reply" else random.choice(SIDES)
    if name in ("kill_api", "kill_beat"):
        return fault(name, name.removeprefix("kill_"), "store", side)
    if name.endswith("_message"):
        return fault(name, "sweep", "message", "before", random.randint(1, 3))
    if name == "end_source_early":
        return fault(name, "plan", "store", "after")
    if name == "deadly_slice":
        return fault(name, random.choice(list(_COMMITS[destination])), "destination", "before")
    # A rename has no reply to lose.
    where = random.choice(["store"] if (name, destination) == ("lose_reply", "file") else ["store", destination])
    stage = random.choice([*_COMMITS[where], "pump"])
    if name == "cancel_while_publishing":
        # Not before a commit of the store, where the worker holds the lock that cancelling needs.
        stage, (where, side) = "finish", ("store", "after") if where in ("store", "http") else (where, side)
    place = "store" if where == "store" else "destination"
    return fault(name, stage, place, side, random.randint(1, _COMMITS[where][stage]))
