"""A row is owed, in its latest version, until it arrives."""

import uuid

import pytest

from rowcall.connectors.testing import Reply, numbered_rows
from rowcall.records.errors import Conflict, NothingOwed, NothingToSend
from support.receiver import tally


def rows(*pairs):
    return [{"id": number, "v": value} for number, value in pairs]


def test_a_later_failure_replaces_an_earlier_and_is_what_retry_sends(sender, end):
    first = sender.send(rows((1, -1), (2, 2), (1, -2)), to=end.to)
    assert [failure["row"]["v"] for failure in sender.failures(first)] == [-2]
    assert tally(sender.send(rows((1, -3), (2, 2)), to=end.to)) == (1, 1, 1)
    end.mend()
    assert tally(sender.retry(first)) == (1, 0, 0)
    assert end.values() == {1: -3, 2: 2}


def test_retry_of_an_old_failure_does_not_undo_a_newer_delivery(sender, end):
    first = sender.send(rows((1, -1), (2, -2), (3, 3)), to=end.to)
    assert tally(sender.send(rows((1, 10)), to=end.to)) == (1, 0, 1)
    end.mend()
    assert tally(sender.retry(first)) == (1, 0, 0)
    assert end.values() == {1: 10, 2: -2, 3: 3}


def test_a_failure_that_the_same_run_superseded_is_not_owed(sender, end):
    assert sender.send(rows((1, -1), (1, 5)), to=end.to)["owed"] == 0
    assert end.values() == {1: 5}


def test_retry_does_not_undo_what_a_run_delivered_before_it_failed(sender, receiver):
    receiver.refuse_ids(1)
    first = sender.send(rows((1, 1), (2, 1)))
    receiver.refuse_ids(2, answer=401)
    assert sender.send(rows((1, 2), (2, 2)), concurrency=1)["status"] == "failed"
    assert tally(sender.retry(first)) == (1, 0, 0)
    assert receiver.latest[1]["v"] == 2


def test_retry_does_not_undo_a_later_version_from_the_same_failed_run(sender, receiver):
    sender.page_size = 2
    receiver.refuse = lambda row: row["v"] or None
    assert sender.send(rows((1, 422), (2, 0), (1, 0), (3, 401)), concurrency=1)["status"] == "failed"
    receiver.refuse_ids()
    assert sender.retry()["owed"] == 0
    assert receiver.latest[1]["v"] == 0


def test_a_run_that_published_nothing_leaves_rows_owed(sender, table):
    first = sender.send(rows((1, -1), (2, 2)), to=table.to)
    assert sender.send(rows((1, 10), (3, -3)), to=table.to, max_failed=0)["status"] == "failed"
    table.mend()
    assert tally(sender.retry(first)) == (1, 0, 0)
    assert table.values() == {1: -1, 2: 2}


def test_retry_waits_for_a_run_that_may_have_published(sender, table):
    first = sender.send(rows((1, -1), (2, 2)), to=table.to)
    second = sender.send(rows((1, 10), (3, -3)), to=table.to, max_failed=0)
    lost = "UPDATE sync_runs SET error_code = 'destination_unavailable' WHERE job_run_id = %s"
    sender.project.cluster.store.query(lost, [second["job_run_id"]])
    with pytest.raises(Conflict, match=f"rowcall resume {second['job_run_id']}"):
        sender.retry(first)


def test_retry_of_a_run_sends_its_own_rows_and_of_a_sync_all(sender, end):
    first, second, _ = (sender.send(rows((number, -1), (9, 9)), to=end.to) for number in (1, 2, 3))
    assert tally(sender.retry(first)) == (0, 1, 3)
    end.mend()
    assert tally(sender.retry(first)) == (1, 0, 2)
    with pytest.raises(NothingOwed):
        sender.retry(first)
    assert set(end.values()) == {1, 9}
    assert tally(sender.retry()) == (2, 0, 0)
    assert list(sender.reasons(second)) == [2]


def test_retry_uses_todays_definition_and_does_not_read_the_source(sender, receiver):
    receiver.refuse_ids(2)
    receipt = sender.send(numbered_rows(3))
    receiver.refuse_ids()
    sender.define([], to={"headers": {"X-Api-Version": "2"}})
    assert tally(sender.retry(receipt)) == (1, 0, 0)
    assert (receiver.requests[-1].headers["X-Api-Version"], len(sender.pages.requests)) == ("2", 1)


def test_retry_adds_to_what_a_replace_left(sender, table):
    receipt = sender.send(rows((1, -1), (2, 2), (3, 3)), to=table.to, mode="replace", max_failed=1)
    table.mend()
    assert tally(sender.retry(receipt)) == (1, 0, 0)
    assert table.values() == {1: -1, 2: 2, 3: 3}


def test_identical_rows_with_no_key_are_each_owed_and_not_doubled_by_another_run(sender, end):
    sender.page_size = 2
    same = [{"v": -1}, {"v": 1}, {"v": -1}, {"v": -2}, {"v": -1}]
    for _ in range(2):
        assert tally(sender.send(same, to=end.to, mode="append", key=())) == (1, 4, 4)
    assert sorted(failure["row"]["v"] for failure in sender.failures()) == [-2, -1, -1, -1]
    assert tally(sender.retry()) == (0, 4, 4)
    end.mend()
    assert tally(sender.retry()) == (4, 0, 0)


def test_rows_owed_under_one_parameter_never_go_to_another(sender, receiver):
    receiver.refuse_ids(1)
    sender.define(numbered_rows(2), to={"path": "/{shop}"}, parameters={"shop": "north"})
    south = sender.project.run(parameters={"shop": "south"})
    receiver.refuse_ids()
    assert tally(sender.project.run()) == (2, 0, 1)
    receiver.forget()
    elsewhere = sender.project.command("retry", "--sync", sender.project.sync, "--json")
    assert (elsewhere.returncode, elsewhere.out, "1 row went to other parameters" in elsewhere.err) == (2, "", True)
    with pytest.raises(NothingToSend):
        sender.retry(south, shop="north")
    assert tally(sender.retry(south)) == (1, 0, 0)
    assert [request.path for request in receiver.requests] == ["/south"]


def test_owed_rows_follow_a_changed_key_even_onto_each_others_numbers(sender, end):
    first = sender.send([{"id": n, "n": n + 1, "v": -1 if n < 4 else 1} for n in range(1, 5)], to=end.to)
    assert tally(sender.send([{"id": 1, "n": 2, "v": 7}], to=end.to, key=["n"])) == (1, 0, 2)
    assert list(sender.reasons()) == [3, 4]
    assert tally(sender.retry(first)) == (0, 2, 2)
    end.mend()
    assert tally(sender.retry(first)) == (2, 0, 0)
    assert end.values() == {1: 7, 2: -1, 3: -1, 4: 1}


def test_of_owed_rows_that_come_to_share_a_key_the_later_is_kept(sender, receiver):
    receiver.refuse = lambda row: 422
    sender.send([{"id": 2, "n": 7}, {"id": 1, "n": 7}])
    receiver.refuse_ids()
    sender.define(key=["n"])
    assert tally(sender.retry()) == (1, 0, 0)
    assert receiver.taken == [{"id": 1, "n": 7}]


def test_a_row_that_is_not_kept_is_nowhere_in_the_store_but_its_key_is_owed(sender, end):
    note = uuid.uuid4().hex
    receipt = sender.send([{"id": 1, "v": -1, "note": note}, {"id": 2, "v": 2}], to=end.to, keep_failed_rows=False)
    assert note not in sender.project.cluster.store.dump()
    assert [(failure["record"], "row" in failure) for failure in sender.failures()] == [(1, False)]
    retried = sender.project.command("retry", receipt["job_run_id"], "--json")
    assert (retried.returncode, retried.out, "keep_failed_rows" in retried.err) == (2, "", True)
    assert tally(sender.send(rows((1, 1)), to=end.to, keep_failed_rows=False)) == (1, 0, 0)


@pytest.mark.parametrize("max_failed", [None, 0], ids=["run_succeeded", "run_failed"])
def test_a_discarded_row_is_nowhere_in_the_store(sender, end, max_failed):
    note, store = uuid.uuid4().hex, sender.project.cluster.store
    sender.send(rows((5, -5), (2, 2)), to=end.to)
    receipt = sender.send([{"id": 1, "v": -1, "note": note}, {"id": 2, "v": 2}], to=end.to, max_failed=max_failed)
    assert note in store.dump()
    assert sender.project.command("discard", receipt["job_run_id"], "--json").receipt["owed"] == 1
    assert note not in store.dump()
    assert (list(sender.reasons()), list(sender.reasons(receipt))) == ([5], [1])


def test_a_retry_that_meets_an_outage_owes_what_it_did_before(sender, receiver):
    receiver.refuse_ids(1, 2)
    sender.send(numbered_rows(3))
    receiver.refuse = lambda row: Reply(status=503)
    stopped = sender.retry()
    assert (stopped["status"], sender.reasons()) == ("failed", dict.fromkeys([1, 2], (422, "unprocessable")))
    receiver.refuse_ids()
    assert tally(sender.resume(stopped)) == (2, 0, 0)
