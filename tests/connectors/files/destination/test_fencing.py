"""Each row once, whoever dies or wakes, on a disk and in S3."""

import os
from pathlib import Path
from unittest import mock

import pytest

from rowcall.records.errors import LeaseLost, PermanentError, StartOver, SyncError, TransientError, Unproven
from support.processes import child_environment

from .direct import Judge, Target, with_ids, write


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.services)])
def target(request, tmp_path):
    if request.param == "disk":
        yield Target(tmp_path, "out.csv")
        return
    s3 = request.getfixturevalue("s3")
    with mock.patch.dict(os.environ, child_environment(s3.variables), clear=True):
        yield Target(s3.new_bucket(), "out.csv", fs=s3.fs)


def publish(target, rows, token=1, on_approve=lambda: None):
    judge = Judge(on_approve)
    target.open().publish(token, rows, judge)
    return judge.calls


def test_a_new_holder_gets_the_last_outcome_and_keeps_its_rows(target):
    first = target.holder()
    write(first, with_ids(1), b"one")
    write(first, with_ids(2), b"two")
    second = target.holder(token=2)
    write(second, with_ids(3))
    publish(target, 3)
    assert (first.saved, second.saved, target.ids()) == (None, b"two", [1, 2, 3])


def test_a_replaced_holder_cannot_take_the_slice_back(target):
    target.holder(token=2)
    with pytest.raises(LeaseLost):
        target.holder(token=1)


def test_what_a_replaced_holder_writes_late_never_counts(target):
    stale = target.holder()
    write(stale, with_ids(1), b"one")
    fresh = target.holder(token=2)
    write(stale, with_ids(90), b"late")
    write(stale, with_ids(91), b"late")
    assert target.holder(slice_number=0, token=2).saved == b"one"
    write(fresh, with_ids(2), b"two")
    assert target.holder(token=3).saved == b"two"
    publish(target, 2)
    assert target.ids() == [1, 2]


def test_an_adopted_part_outlasts_a_late_one_with_a_higher_token(target):
    first = target.holder()
    second = target.open()
    second.take_over(0, 2)
    write(second, with_ids(1), b"adopted")
    assert target.holder(token=3).saved == b"adopted"
    fourth = target.holder(token=4)
    assert target.holder(token=5).saved == b"adopted"
    write(fourth, with_ids(90))
    write(first, with_ids(91))
    publish(target, 1)
    assert target.ids() == [1]


def test_a_holder_that_froze_while_taking_over_cannot_displace_an_adopted_part(target):
    first, second = target.holder(), target.open()
    put = second._storage.put

    def frozen(path, data):
        second._storage.put = put
        write(first, with_ids(1), b"adopted")
        assert target.holder(token=3).saved == b"adopted"
        put(path, data)

    second._storage.put = frozen
    assert second.take_over(0, 2) is None
    write(second, with_ids(90))
    publish(target, 1)
    assert target.ids() == [1]


def test_slices_and_batches_are_joined_in_source_order(target):
    for number in (10, 2):
        holder = target.holder(slice_number=number)
        for batch in range(11 if number == 2 else 1):
            write(holder, with_ids(number * 100 + batch))
    publish(target, 12)
    assert target.ids() == [*range(200, 211), 1000]


def test_a_repeated_publish_appends_nothing_even_after_another_sync_has(target):
    target.run(with_ids(1), sync="other")
    write(target.holder(), with_ids(2))
    assert publish(target, 1) == ["begin", (None, None)]
    assert publish(target, 1) == publish(target, 1, token=2) == []
    target.run(with_ids(3), sync="other")
    assert publish(target, 1, token=3) == []
    assert target.ids() == [1, 2, 3]


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_a_publisher_that_wakes_after_a_later_run_changes_nothing(target, mode):
    target.mode = mode
    write(target.holder(), with_ids(1))

    def frozen():
        publish(target, 1, token=2)
        target.open().clean_up()
        target.run(with_ids(2))

    with pytest.raises((LeaseLost, SyncError)):
        publish(target, 1, on_approve=frozen)
    assert target.ids() == ([1, 2] if mode == "append" else [2])
    assert target.listing() == ["out.csv"]


def test_a_publisher_that_wakes_after_its_successor_was_refused_publishes_nothing(target):
    write(target.holder(), with_ids(1))

    def frozen():
        with pytest.raises(ZeroDivisionError):
            publish(target, 1, token=2, on_approve=lambda: 1 / 0)

    with pytest.raises((LeaseLost, SyncError)):
        publish(target, 1, on_approve=frozen)
    assert "out.csv" not in target.listing()
    with pytest.raises(LeaseLost):
        publish(target, 1)
    publish(target, 1, token=3)
    assert target.ids() == [1]


def test_a_later_run_shuts_out_the_publisher_of_an_abandoned_one(target):
    target.mode = "replace"
    write(target.holder(), with_ids(1))
    with pytest.raises((LeaseLost, SyncError)):
        publish(target, 1, on_approve=lambda: target.run(with_ids(2)))
    assert (target.ids(), target.listing()) == ([2], ["out.csv"])


def test_an_append_is_tried_again_when_the_file_changes_under_it(target):
    write(target.holder(), with_ids(2))
    with pytest.raises(TransientError):
        publish(target, 1, on_approve=lambda: target.run(with_ids(1), sync="other"))
    publish(target, 1, token=2)
    assert target.ids() == [1, 2]


@pytest.mark.parametrize(("other_mode", "ids"), [("append", [0, 1, 2]), ("replace", [1, 2])])
def test_a_run_that_publishes_just_before_anothers_rename_is_not_overwritten(tmp_path, other_mode, ids):
    target, other, rename = Target(tmp_path, "out.csv"), Target(tmp_path, "out.csv", mode=other_mode), Path.replace
    target.run(with_ids(0))
    write(target.holder(generation=200), with_ids(2))

    def frozen(draft, to):
        if to == target.path and ".rowcall-sync/" in str(draft):
            other.run(with_ids(1), sync="other")
        return rename(draft, to)

    with mock.patch.object(Path, "replace", frozen), pytest.raises(TransientError):
        target.open(generation=200).publish(1, 1, Judge())
    target.open(generation=200).publish(2, 1, Judge())
    assert target.ids() == ids


def test_a_writer_that_wakes_after_the_clean_up_leaves_nothing(target):
    stale = target.holder()
    write(stale, with_ids(1))
    publish(target, 1)
    target.open().clean_up()
    with pytest.raises(Unproven):
        write(stale, with_ids(90))
    assert target.listing() == ["out.csv"]


@pytest.mark.parametrize("harm", ["removed", "cut", "altered"])
def test_a_damaged_part_starts_the_read_over(target, harm):
    holder = target.holder()
    write(holder, with_ids(1))
    write(holder, with_ids(2))
    [*_, part] = (path for path in target.fs.find(target.folder) if path.endswith(".part"))
    data = target.fs.cat_file(part)
    target.fs.rm_file(part)
    if harm != "removed":
        target.fs.pipe_file(part, data[:10] if harm == "cut" else data[:-2] + b"7" + data[-1:])
    with pytest.raises(StartOver):
        publish(target, 2)
    assert "out.csv" not in target.listing()


def test_a_file_larger_than_one_upload_part_arrives_whole(target):
    target = Target(target.folder, "big.jsonl", fs=target.fs if "s3" in target.fs.protocol else None)
    rows = [{"id": number, "text": "x" * 2**20} for number in range(18)]
    target.run(rows[:9], rows[9:])
    assert target.rows() == rows


def test_a_copy_replaces_only_a_file_that_a_copy_made(target):
    copy = {"mode": "replace", "is_copy": True, "writes_only_copies": True}
    target.run(with_ids(1), **copy)
    target.run(with_ids(2), is_copy=True)
    target.run(with_ids(3), sync="another_copy", **copy)
    target.run(with_ids(4))
    target.run(with_ids(5), is_copy=True)
    with pytest.raises(PermanentError, match="did not make the file"):
        target.run(with_ids(6), **copy)
    assert target.ids() == [3, 4, 5]

    target.fs.rm_file(target.path)
    with pytest.raises(TransientError, match="changed while"):
        target.run(with_ids(7), judge=Judge(lambda: target.fs.pipe_file(target.path, b"id\n9\n")), **copy)
    assert target.ids() == [9]
