"""Faults in the modes that remember something between runs. The judge runs each once more, and it must send nothing."""

from system.chaos.harness.schedules import Schedule, fault
from system.chaos.harness.tripwire import Point


def test_a_worker_that_wakes_past_its_lease_sends_no_request(play):
    freeze = fault("freeze_worker_until_the_end", "pump", "claim", "after")

    history = play(Schedule("csv", "http", "upsert", [freeze], rows=900)).history

    sleeper = next(pid for pid, point in history if point == freeze.point)
    senders = {pid for pid, point in history if point == Point("pump", "destination", "before")}
    assert senders
    assert sleeper not in senders


def test_a_worker_that_wakes_past_its_lease_casts_no_doubt_on_delivered_rows(play):
    freeze = fault("freeze_worker_until_the_end", "pump", "store", "before", 2)

    assert play(Schedule("csv", "postgres", "changes_only append", [freeze], has_run_before=True, rows=900)).struck
