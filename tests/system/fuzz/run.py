"""Gives each target new random inputs, and long repetitive ones, for a set amount of processor time."""

import argparse
import random
import signal
import sys
import time
import traceback
from contextlib import contextmanager

from hypothesis import HealthCheck, Phase, given, seed, settings

from system.fuzz.targets import NUMBERS, TARGETS

# Processor time, which a busy machine does not stretch. Linear work on LENGTH characters takes a small part of it.
BUDGET_SECONDS = 3
LENGTH = 60_000


class TooSlow(BaseException):
    """Not an Exception, which a parser might catch."""


@contextmanager
def within_budget():
    def give_up(*_):
        raise TooSlow

    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, BUDGET_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def try_random(target, number, examples):
    phases = [Phase.generate]  # The inputs are short, and shrinking them would take the other targets' time.

    @seed(number)
    @settings(
        database=None, deadline=None, max_examples=examples, phases=phases, suppress_health_check=list(HealthCheck)
    )
    @given(target.texts)
    def check(text):
        target.check(text)

    check()


def try_repeated(target, start, piece, end=""):
    with within_budget():
        target.check(start + piece * (LENGTH // len(piece)) + end)


def fuzz(target, seconds, chance):
    """Returns how many inputs were tried."""
    tried, began = 0, time.process_time()
    while time.process_time() < began + seconds * 0.6:
        try_random(target, chance.getrandbits(32), 200)
        tried += 200
    while time.process_time() < began + seconds:
        sample = chance.choice(target.samples)
        cut = chance.randrange(len(sample))
        parts = sample[:cut], "".join(chance.choices(target.pieces + NUMBERS[:2], k=chance.randint(1, 2))), sample[cut:]
        try:
            try_repeated(target, *parts)
        except (Exception, TooSlow) as error:
            error.add_note(f"The middle one of these was repeated: {parts!r}")
            raise
        tried += 1
    return tried


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(TARGETS))
    parser.add_argument("--seconds", type=float, default=10, help="for each target")
    parser.add_argument("--seed", type=int, default=random.getrandbits(32))
    options, failures = parser.parse_args(), 0
    print(f"--seed {options.seed}")
    for name in options.names:
        try:
            print(f"{name}: {fuzz(TARGETS[name], options.seconds, random.Random(options.seed)):,} inputs", flush=True)
        except (Exception, TooSlow) as error:
            failures += 1
            print(f"{name}: FAILED", *traceback.format_exception(error, limit=-2), sep="\n", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
