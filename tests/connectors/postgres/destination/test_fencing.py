"""Each row exactly once, whoever else is at work."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from rowcall.records.errors import LeaseLost, StartOver, TransientError
from rowcall.records.outcome import Batch
from support.processes import wait_until

from .direct import Judge
from .loader import valued

SHUT_OUT = (LeaseLost, TransientError)  # The second where the new holder has ended the old one's connection.


def test_a_new_holder_learns_what_was_saved_and_the_old_one_cannot_write(direct):
    run = direct()
    old, new = run.holder(token=1), run.open()
    run.write(old, valued("first"), saved=b"batch 1")

    assert new.take_over(0, 2) == b"batch 1"
    with pytest.raises(SHUT_OUT):
        run.write(old, valued("stale"))
    with pytest.raises(LeaseLost):
        run.open().take_over(0, 1)
    new.publish(1, 1, Judge())
    assert run.rows() == valued("first")


def test_a_new_holder_waits_for_standbys_before_it_believes_what_was_saved(direct):
    run = direct()
    run.write(run.holder(), valued("first"), saved=b"batch 1")
    run.sql(
        f"""CREATE TABLE commits (waits text);
            CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                INSERT INTO {run.schema}.commits VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$;
            CREATE CONSTRAINT TRIGGER note AFTER UPDATE ON _rowcall_sync_1_ledger INITIALLY DEFERRED
                FOR EACH ROW EXECUTE FUNCTION note()"""
    )

    assert run.open().take_over(0, 2) == b"batch 1"
    assert run.sql("TABLE commits") == [{"waits": "on"}]


@pytest.mark.parametrize("row", [{"id": 2, "v": 2}, {"id": "wider", "extra": 1}], ids=["rows", "columns"])
def test_a_stale_holder_that_is_still_connected_adds_nothing(direct, row):
    run = direct()
    stale = run.holder()
    run.write(stale, valued(1))
    run.sql("UPDATE _rowcall_sync_1_ledger SET token = 2 WHERE line = 0")

    with pytest.raises(LeaseLost):
        run.write(stale, [row])
    run.open().publish(1, 1, Judge())
    assert run.rows() == valued(1)


def test_a_batch_whose_outcome_is_not_saved_is_not_staged(direct):
    run = direct()
    destination = run.holder()

    with pytest.raises(ZeroDivisionError):
        destination.write(Batch(rows=valued(1), position=0), lambda refusals: 1 / 0)

    assert destination.take_over(0, 1) is None
    assert run.sql("SELECT count(*) FROM _rowcall_sync_1_rows") == [{"count": 0}]


def test_a_stale_token_cannot_publish(direct):
    class Interrupted(Judge):
        def begin(self):
            raise InterruptedError

    run = direct()
    run.write(run.holder(), valued(1))
    with pytest.raises(InterruptedError):
        run.open().publish(2, 1, Interrupted())

    with pytest.raises(LeaseLost):
        run.open().publish(1, 1, Judge())
    assert "t" not in run.tables()


@pytest.mark.parametrize("existing", [[], valued(0)], ids=["new table", "existing table"])
def test_a_publish_repeated_after_its_commit_does_nothing(direct, existing):
    run, second_judge = direct(), Judge()
    if existing:
        run.run(existing, generation=0)
    run.write(run.holder(), [{"id": 2, "v": 2}])
    run.open().publish(1, 1, Judge())

    run.open().publish(2, 1, second_judge)

    assert (run.rows(), second_judge.calls) == ([*existing, {"id": 2, "v": 2}], 0)


@pytest.mark.parametrize("harm", ["DROP TABLE {}_rows", "DROP TABLE {}_ledger", "DELETE FROM {}_rows"])
def test_staging_that_has_been_harmed_is_never_published(direct, harm):
    run = direct()
    run.write(run.holder(), valued(1))
    run.sql(harm.format("_rowcall_sync_1"))

    with pytest.raises(StartOver):
        run.open().publish(1, 1, Judge())
    assert "t" not in run.tables()


def test_a_run_whose_staging_table_is_dropped_reads_again_and_ends_whole(loader):
    def drop_staging(request):
        [rows] = [table for table in loader.tables() if table.endswith("_rows")]
        loader.sql(f"DROP TABLE {rows}")

    loader.api.clear_hooks()
    loader.api.on_request(drop_staging, nth=1)
    loader.api.on_request(loader.exact_page)

    receipt = loader.load(valued(1, 2))

    assert (receipt["counts"]["read"], len(loader.api.requests)) == (2, 2)
    assert (loader.rows(), loader.tables()) == (valued(1, 2), ["t"])


def test_a_run_does_not_remove_another_syncs_staging(direct):
    run = direct()
    slow = run.holder(sync="slow")
    run.write(slow, valued(1))

    run.run([{"id": 2, "v": 2}], generation=9)
    slow.publish(1, 1, Judge())

    assert run.rows() == valued(1, 2)


def test_a_publish_that_loses_a_deadlock_is_tried_again(loader):
    loader.sql("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0), (2, 0)")

    with ThreadPoolExecutor() as threads, loader.connect(autocommit=False) as other:
        other.execute("SET deadlock_timeout = '1h'; UPDATE t SET v = -1 WHERE id = 2")
        patient = loader.database.url + "&options=-cdeadlock_timeout%3D2s"
        run = threads.submit(loader.load, valued(1, 2), mode="upsert", key=["id"], destination={"url": patient})
        wait_until(loader.lock_waiters, "the publish to wait for the second row")
        other.execute("UPDATE t SET v = -1 WHERE id = 1")  # Returns only once the publish has been rolled back.
        other.commit()

        assert loader.reasons(run.result()) == {}
    assert loader.rows() == valued(1, 2)


def test_a_change_of_columns_gives_way_to_a_long_reader_and_is_tried_again(loader):
    loader.load([{"id": 0}])

    with ThreadPoolExecutor() as threads, loader.connect(autocommit=False) as reader:
        reader.execute("SELECT * FROM t")
        run = threads.submit(loader.load, valued(1))
        wait_until(loader.lock_waiters, "the change to wait for the reader")
        assert loader.rows() == [{"id": 0}]  # Queued behind the change, so it returns only once that gives up.
        reader.commit()

        assert loader.reasons(run.result()) == {}
    assert loader.rows() == [{"id": 0, "v": None}, *valued(1)]


def test_a_publish_that_waits_for_a_locked_row_gives_way_and_can_be_cancelled(loader):
    loader.sql("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0)")
    loader.define(valued(1), mode="upsert", key=["id"])
    project = loader.project

    with loader.connect(autocommit=False) as other:
        other.execute("SELECT * FROM t FOR UPDATE")
        run_id = project.command("run", project.sync, "--detach", "--json").receipt["job_run_id"]
        wait_until(loader.lock_waiters, "the publish to wait for the row")
        project.command("cancel", run_id)
        wait_until(lambda: project.command("show", run_id, "--json").receipt["status"] == "cancelled", "the cancel")
    assert loader.rows() == [{"id": 1, "v": 0}]


def test_a_cancel_ends_the_search_for_refused_rows(loader):
    loader.sql("CREATE TABLE t (id int, v int CHECK (v > 0), try serial)")
    loader.define(valued(0, *[1] * 9000))
    project = loader.project

    with loader.connect(autocommit=False) as other:
        other.execute("ALTER SEQUENCE t_try_seq RESTART")  # It holds up the first row.
        command = project.start_command("run", project.sync, "--json", "--job-run-id", project.sync)
        wait_until(loader.lock_waiters, "the publish to wait")
        project.command("cancel", project.sync)
    assert command.finish().receipt["status"] == "cancelled"
    assert loader.sql("SELECT last_value FROM t_try_seq")[0]["last_value"] < 9000

    counts = project.command("resume", project.sync, "--json").receipt["counts"]
    assert (counts["delivered"], counts["failed"], len(loader.rows())) == (9000, 1, 9000)


def test_a_key_that_another_writer_adds_during_publishing_is_updated(direct):
    target = direct(mode="upsert", key=("id",))
    target.run([{"id": 1, "v": "old"}])
    with target.connect(autocommit=False) as other, ThreadPoolExecutor() as threads:
        other.execute("INSERT INTO t VALUES (2, 'theirs')")
        ours = threads.submit(target.run, [{"id": 1, "v": "ours"}, {"id": 2, "v": "ours"}], generation=2)
        blocked = f"SELECT 1 FROM pg_stat_activity WHERE {other.info.backend_pid} = ANY(pg_blocking_pids(pid))"
        wait_until(lambda: target.sql(blocked), "publishing waited for the other writer")
        other.commit()
        assert ours.result() == []
    assert target.column("v") == ["ours", "ours"]
