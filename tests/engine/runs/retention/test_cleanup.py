import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from rowcall.engine.runs.cleanup import clean_up
from rowcall.service import stores
from rowcall.store import retention
from rowcall.store.retention import MAX_ROWS, MAX_RUNS
from support.error_text import set_settings

DAY = timedelta(days=1)
TEXTS = "sync_failed_records WHERE error_response <> ''"


@pytest.fixture
def conn(store, history):
    with stores.connect(store.url) as connection:
        yield connection


def test_each_thing_goes_at_its_own_age_and_no_sooner(history, conn):
    history.decisions("young", "23h")
    history.decisions("aged", "25h")
    for prefix, age in {"a": "71h", "b": "73h", "c": "29d", "d": "31d"}.items():
        history.runs(prefix, age, failures=1, slices=1)
    clean_up(conn)
    assert (history.ids("sync_settings"), history.ids("sync_runs")) == (["young1"], ["a1", "b1", "c1"])
    records = history.store.rows("sync_failed_records", "run_id")
    kept = [(row["record"], row["code"], row["error_response"]) for row in records]
    assert kept == [("1", 422, "no"), ("1", 422, ""), ("1", 422, "")]


def test_all_three_ages_are_settings(history, conn):
    history.decisions("run", "2h")
    history.runs("kept", "40d", failures=1)
    set_settings(history.store, keep_decisions="1h", keep_error_text="50d", keep_runs="60d")
    clean_up(conn)
    assert (history.ids("sync_settings"), history.count(TEXTS)) == ([], 1)


def test_a_live_run_is_kept_with_its_decision_however_old(history, conn):
    history.runs("live", "40d")
    history.decisions("live", "40d")
    conn.execute("UPDATE sync_runs SET (status, error_code, ended_at, created_at) = ('running', NULL, NULL, ended_at)")
    clean_up(conn)
    assert history.ids("sync_settings") == history.ids("sync_runs") == ["live1"]


def test_a_decision_does_not_outlive_its_run_for_another_of_that_id_to_inherit(history, conn):
    history.runs("nightly", "2h")
    history.decisions("nightly", "2h")
    set_settings(history.store, keep_runs="1h")
    clean_up(conn)
    assert history.ids("sync_settings") == history.ids("sync_runs") == []


def test_decisions_and_error_text_go_in_bounded_bites(history, conn):
    history.decisions("run", "2d", MAX_ROWS + 7)
    history.runs("run", "2d", failures=MAX_ROWS + 7)
    for chore in (retention.delete_decisions, retention.blank_error_text):
        assert [chore(conn, DAY) for _ in range(3)] == [MAX_ROWS, 7, 0]


def test_runs_go_in_bounded_bites_oldest_first(history, conn):
    history.runs("later", "2d")
    history.runs("earlier", "3d", MAX_RUNS)
    assert (retention.delete_runs(conn, DAY), history.ids("sync_runs")) == (MAX_RUNS, ["later1"])


def test_a_large_run_takes_several_bites_and_is_never_left_with_only_some_of_its_slices(history, conn):
    history.runs("large", "2d", failures=2 * MAX_ROWS + 7, slices=MAX_ROWS + 7)
    left = []
    while retention.delete_runs(conn, DAY):
        left.append([history.count(table) for table in ("sync_slices", "sync_failed_records", "sync_runs")])
    assert left == [[0, MAX_ROWS + 7, 1], [0, 7, 1], [0, 0, 0]]


def test_a_run_that_is_being_resumed_is_neither_waited_for_nor_touched(history, conn):
    history.runs("run", "40d", 2, failures=1, slices=1)
    with history.store.connect() as resuming, resuming.transaction():
        resuming.execute("SELECT FROM sync_runs WHERE job_run_id = 'run1' FOR NO KEY UPDATE")
        clean_up(conn)
    assert (history.ids("sync_runs"), history.count("sync_slices")) == (["run1"], 1)


def test_two_cleanups_at_once_remove_all_that_has_aged_and_nothing_else(history):
    history.decisions("aged", "2d", 2 * MAX_ROWS)
    history.runs("aged", "40d", 3 * MAX_RUNS, failures=60, slices=2)
    history.runs("blanked", "4d", failures=2 * MAX_ROWS)
    history.runs("young", "1h", failures=3)
    together = threading.Barrier(2)

    def clean(_):
        with stores.connect(history.store.url) as conn:
            together.wait()
            clean_up(conn)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(clean, range(2)))
    assert (history.ids("sync_settings"), history.ids("sync_runs")) == ([], ["blanked1", "young1"])
    assert (history.count(TEXTS), history.count("sync_failed_records")) == (3, 2 * MAX_ROWS + 3)
