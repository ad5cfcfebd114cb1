from datetime import timedelta

import pytest

from rowcall.records.errors import LeaseLost
from rowcall.records.outcome import Progress
from rowcall.service import runs
from rowcall.store import slices
from rowcall.store.runs import of_leased_slice

MINUTE, EXPIRED = timedelta(minutes=1), timedelta(seconds=-1)


def announce(conn, again_after=MINUTE):
    return [slice_id for slice_id, *_ in slices.announce_due(conn, again_after=again_after, limit=10)]


@pytest.fixture
def slice_id(conn, enqueue):
    enqueue(conn, "first")
    [announced] = announce(conn)
    return announced


def test_a_leased_slice_cannot_be_claimed_until_its_lease_runs_out(conn, slice_id):
    assert slices.claim(conn, slice_id, share=1, duration=MINUTE)
    assert slices.claim(conn, slice_id, share=1, duration=MINUTE) is None


@pytest.mark.parametrize(
    "write",
    [
        slices.complete,
        slices.hand_back,
        lambda conn, lease: slices.renew(conn, lease, MINUTE),
        lambda conn, lease: slices.lock_and_renew(conn, lease.run_id, lease, MINUTE),
        lambda conn, lease: slices.pass_on(conn, lease, "read", b"", share=1, duration=MINUTE),
        lambda conn, lease: slices.advance(conn, lease, Progress(checkpoint=b"")),
    ],
)
def test_a_replaced_holder_can_write_nothing(conn, slice_id, write):
    stale = slices.claim(conn, slice_id, share=1, duration=EXPIRED)
    slices.claim(conn, slice_id, share=1, duration=MINUTE)
    with pytest.raises(LeaseLost):
        write(conn, stale)


def test_a_holder_from_before_a_cancel_stays_shut_out_after_the_resume(conn, slice_id):
    stale = slices.claim(conn, slice_id, share=1, duration=MINUTE)
    runs.resume(conn, runs.cancel(conn, runs.get(conn, "first")))
    with pytest.raises(LeaseLost):
        slices.complete(conn, stale)


def test_a_lease_that_is_passed_on_holds_the_next_slice_only_once_that_is_committed(conn, slice_id):
    first = slices.claim(conn, slice_id, share=1, duration=MINUTE)
    with conn.transaction(force_rollback=True):
        undone = slices.pass_on(conn, first, "read", b"start", share=1, duration=MINUTE)
    assert of_leased_slice(conn, undone.id, undone.token) is None
    second = slices.pass_on(conn, first, "read", b"start", share=1, duration=MINUTE)
    assert (second.kind, second.checkpoint, second.number) == ("read", b"start", 0)
    assert of_leased_slice(conn, second.id, second.token).id == first.run_id
    assert announce(conn) == []
    with pytest.raises(LeaseLost):
        slices.renew(conn, first, MINUTE)


def test_a_lease_that_was_passed_on_runs_out_like_any_other(conn, slice_id):
    first = slices.claim(conn, slice_id, share=1, duration=MINUTE)
    stale = slices.pass_on(conn, first, "read", b"", share=1, duration=EXPIRED)
    assert announce(conn) == [stale.id]
    assert slices.claim(conn, stale.id, share=1, duration=MINUTE).silent_claims == 2
    assert of_leased_slice(conn, stale.id, stale.token) is None


def test_claims_are_counted_until_one_makes_progress(conn, slice_id):
    leases = [slices.claim(conn, slice_id, share=1, duration=EXPIRED) for _ in range(3)]
    slices.advance(conn, leases[-1], Progress(checkpoint=b""))
    leases.append(slices.claim(conn, slice_id, share=1, duration=MINUTE))
    assert [lease.silent_claims for lease in leases] == [1, 2, 3, 1]


def test_a_slice_is_announced_again_only_when_its_message_or_its_holder_may_be_lost(conn, slice_id):
    assert announce(conn) == []
    assert announce(conn, again_after=EXPIRED) == [slice_id]
    slices.claim(conn, slice_id, share=1, duration=EXPIRED)
    assert announce(conn) == [slice_id]


def test_a_waiting_slice_is_neither_announced_nor_claimed_before_its_time(conn, slice_id):
    slices.hand_back(conn, slices.claim(conn, slice_id, share=1, duration=MINUTE), wait=MINUTE)
    assert announce(conn, again_after=EXPIRED) == []
    assert slices.claim(conn, slice_id, share=1, duration=MINUTE) is None
