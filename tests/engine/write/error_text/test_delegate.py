"""The delegate against a real store, with no worker in between."""

import json
import subprocess
import sys
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from rowcall.config.sync import Endpoint, Sync
from rowcall.records.error_text import CaptureKey, envelope
from rowcall.records.errors import Unavailable
from rowcall.service import stores
from rowcall.store.sync_settings import LOCK_CLASS, SyncSettingDelegate
from support.error_text import set_settings
from support.processes import child_environment, wait_until

RAW = envelope("no")
PROMISED_SECONDS = 2

RACER = """
import sys
from rowcall.records.error_text import CaptureKey
from rowcall.store.sync_settings import SyncSettingDelegate

delegate = SyncSettingDelegate(sys.argv[1])
for line in sys.stdin:
    key = CaptureKey(job_run_id=line.strip(), sync="vips", connection="db:crm", workspace="default")
    print(bool(delegate.get_error_response(key, '{"response": "no"}')), flush=True)
"""


def key(job_run_id="run", sync="vips"):
    return CaptureKey(job_run_id=job_run_id, sync=sync, connection="db:crm", workspace="default")


def apply(store, capture_errors, **keys):
    end = Endpoint(id="crm", type="http", settings={})
    sync = Sync(
        name="vips",
        workspace="default",
        source=end,
        destination=end,
        mode="append",
        capture_errors=capture_errors,
        **keys,
    )
    with stores.connect(store.url) as conn:
        stores.apply(conn, [sync])


def decisions(store):
    return {row["job_run_id"]: row["store_error_responses"] for row in store.rows("sync_settings", None)}


def lock_key(job_run_id):
    return [LOCK_CLASS, zlib.crc32(job_run_id.encode()) - 2**31]


def waiting_locks(store):
    return store.query(
        """SELECT classid::bigint, objsubid FROM pg_locks l JOIN pg_database d ON d.oid = l.database
            WHERE locktype = 'advisory' AND NOT granted AND datname = current_database()"""
    )


@pytest.fixture
def store(postgres):
    store = postgres.create_database("store")
    set_settings(store, capture_error_detail="true")
    apply(store, capture_errors=True)
    return store


@pytest.fixture
def start(store):
    """Call it for a delegate whose every statement the server logs."""
    url = f"{store.url}&application_name=delegate&options=-clog_statement%3Dall"
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(SyncSettingDelegate(url)))


@pytest.fixture
def statements_in(store):
    """Call it with a function, for the server's own log of the statements on `sync_settings` that it caused."""
    log = Path(store.query("SHOW data_directory")[0]["data_directory"]).with_name("log")

    def during(action):
        before = log.stat().st_size
        action()
        return [line for line in log.read_bytes()[before:].decode().splitlines() if "sync_settings" in line]

    return during


def test_sixteen_processes_racing_while_the_configuration_flips_get_one_answer_from_one_row(store):
    stop = threading.Event()

    def flip():
        with store.connect() as conn:
            [definition] = (json.loads(row["definition"]) for row in conn.execute("SELECT * FROM sync_definitions"))
            while not stop.is_set():
                definition["capture_errors"] = not definition["capture_errors"]
                conn.execute("UPDATE sync_definitions SET definition = %s", [json.dumps(definition)])

    with ExitStack() as stack:
        flipping = stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(stop.set)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        racers = [
            stack.enter_context(subprocess.Popen([sys.executable, "-c", RACER, store.url], env=environment, **pipes))
            for environment in (child_environment({"PYTHONHASHSEED": str(seed)}) for seed in range(16))
        ]

        def ask(job_run_id):
            for racer in racers:
                racer.stdin.write(f"{job_run_id}\n")

        def hear():
            return {racer.stdout.readline().strip() for racer in racers}

        # Once behind a held lock, which proves that all sixteen hash the id alike and are in the race together.
        with store.connect() as gate, gate.transaction():
            gate.execute("SELECT pg_advisory_xact_lock(%s::integer, %s::integer)", lock_key("gated"))
            ask("gated")
            wait_until(lambda: len(waiting_locks(store)) == 16, "every process to wait for the lock")
            assert waiting_locks(store) == [{"classid": LOCK_CLASS, "objsubid": 2}] * 16  # 2: it has two arguments.
            flipped = flipping.submit(flip)
        answers = {"gated": hear()}
        while len(answers) < 20 or len(set(decisions(store).values())) < 2:
            assert not flipped.done()
            ask(job_run_id := f"run-{len(answers)}")
            answers[job_run_id] = hear()
    assert answers == {job_run_id: {str(decision)} for job_run_id, decision in decisions(store).items()}


def test_the_lock_does_not_meet_a_one_argument_lock_or_another_runs(store, start):
    with store.connect() as conn:
        class_id, run_hash = lock_key("run")
        conn.execute("SELECT pg_advisory_lock(%s::bigint)", [class_id << 32 | run_hash % 2**32])
        conn.execute("SELECT pg_advisory_lock(%s::bigint)", [run_hash])
        conn.execute("SELECT pg_advisory_lock(%s::integer, %s::integer)", lock_key("other"))
        assert start().get_error_response(key(), RAW) == "no"


def test_with_the_switch_off_no_statement_touches_the_decisions(store, start, statements_in):
    set_settings(store, capture_error_detail="false")
    delegate = start()
    assert statements_in(lambda: delegate.get_error_response(key(), RAW)) == []
    assert (delegate.get_error_response(key(), RAW), decisions(store)) == ("", {})


def test_an_empty_reply_makes_no_statement_and_is_not_called_suppressed(store, start, statements_in):
    delegate, texts = start(), []
    empty = ["", "''", "{}", envelope(""), envelope("{}\n")]
    assert statements_in(lambda: texts.extend(delegate.get_error_response(key(), raw) for raw in empty)) == []
    assert ({(text, text.suppressed_by) for text in texts}, decisions(store)) == ({("", None)}, {})


@pytest.mark.parametrize("opted_in", [True, False])
def test_a_miss_asks_the_store_and_a_hit_does_not(store, start, statements_in, opted_in):
    apply(store, opted_in)
    delegate = start()
    assert statements_in(lambda: delegate.get_error_response(key(), RAW)) != []
    assert statements_in(lambda: delegate.get_error_response(key(), RAW)) == []
    assert decisions(store) == {"run": opted_in}


def test_decisions_are_loaded_at_start(store, start, statements_in):
    store.query("INSERT INTO sync_settings VALUES ('yes', true), ('no', false)")
    delegate, texts = start(), []
    assert statements_in(lambda: texts.extend(delegate.get_error_response(key(r), RAW) for r in ("yes", "no"))) == []
    assert texts == ["no", ""]


@pytest.mark.parametrize("setting", ["keep_decisions", "keep_runs"])
def test_the_cache_forgets_by_the_rows_own_age(store, start, setting):
    insert = "INSERT INTO sync_settings VALUES (%s, false, now() - %s::interval)"
    store.query(insert, ["loaded", "2h"])
    store.query(insert, ["young", "30min"])
    delegate = start()
    store.query(insert, ["looked-up", "2h"])
    assert delegate.get_error_response(key("looked-up"), RAW) == ""
    store.query("DELETE FROM sync_settings")
    assert delegate.get_error_response(key("loaded"), RAW) == ""
    set_settings(store, **{setting: "1h"})
    for job_run_id in ("loaded", "looked-up"):
        wait_until(lambda run=job_run_id: delegate.get_error_response(key(run), RAW), "a new decision")
    assert delegate.get_error_response(key("young"), RAW) == ""


@pytest.mark.parametrize("value", ["true", 1, None, [True]])
def test_anything_but_true_is_false(store, start, value):
    store.query("UPDATE sync_definitions SET definition = %s", [json.dumps({"capture_errors": value})])
    assert (start().get_error_response(key(), RAW), decisions(store)) == ("", {"run": False})


def test_an_unknown_sync_is_pinned_as_false(store, start):
    assert (start().get_error_response(key(sync="unknown"), RAW), decisions(store)) == ("", {"run": False})


def test_a_definition_that_holds_a_nul_can_still_be_decided(store, start):
    apply(store, capture_errors=True, parameters={"separator": "\0"})
    assert start().get_error_response(key(), RAW) == "no"


def test_the_gates_close_in_order_and_a_block_does_not_change_the_decision(store, start):
    store.query("INSERT INTO sync_settings VALUES ('opted-out', false)")
    set_settings(store, capture_error_detail="false", blocked_connections="a:b, db:crm", blocked_workspaces="default")
    delegate = start()

    def switch_after(job_run_id, **values):
        set_settings(store, **values)
        delegate.refresh()
        return delegate.get_error_response(key(job_run_id), RAW).suppressed_by

    assert switch_after("opted-out") == "capture_error_detail"
    assert switch_after("opted-out", capture_error_detail="true") == "capture_errors"
    assert switch_after("run") == "blocked_connections"
    assert switch_after("run", blocked_connections="crm:db,db:crm2") == "blocked_workspaces"
    assert switch_after("run", blocked_workspaces="") is None


def test_a_setting_holds_within_two_seconds_and_is_fetched_in_the_background(store, start):
    delegate = start()
    assert delegate.get_error_response(key(), RAW) == "no"
    set_settings(store, max_error_length="1")
    time.sleep(PROMISED_SECONDS)
    with store.connect() as conn, conn.transaction():
        conn.execute("SET LOCAL idle_in_transaction_session_timeout = '20s'; LOCK TABLE sync_operator_choices")
        assert delegate.get_error_response(key(), RAW) == "n"


def test_settings_that_cannot_be_confirmed_are_not_used(store, start):
    delegate = start()
    assert delegate.get_error_response(key(), RAW) == "no"
    store.query("ALTER TABLE sync_operator_choices RENAME TO away")
    time.sleep(PROMISED_SECONDS)
    with pytest.raises(Unavailable):
        delegate.get_error_response(key(), RAW)
    store.query("ALTER TABLE away RENAME TO sync_operator_choices")
    assert delegate.get_error_response(key(), RAW) == "no"


def connections(store):
    query = "SELECT pid FROM pg_stat_activity WHERE application_name = 'delegate' AND datname = current_database()"
    return [row["pid"] for row in store.query(query)]


def test_many_threads_share_two_connections(store, start):
    delegate = start()
    with ThreadPoolExecutor(12) as threads:
        with store.connect() as gate, gate.transaction():
            gate.execute("SELECT pg_advisory_xact_lock(%s::integer, %s::integer)", lock_key("run"))
            answers = [threads.submit(delegate.get_error_response, key(), RAW) for _ in range(12)]
            wait_until(lambda: len(waiting_locks(store)) >= 2, "two threads to wait for the lock")
        assert {answer.result() for answer in answers} == {"no"}
    assert len(connections(store)) == 2


def test_a_database_error_reaches_the_caller_and_pins_nothing(store, start):
    delegate = start()
    store.query("ALTER TABLE sync_settings ADD CONSTRAINT broken CHECK (false)")
    with pytest.raises(Unavailable):
        delegate.get_error_response(key(), RAW)
    store.query("ALTER TABLE sync_settings DROP CONSTRAINT broken")
    assert (delegate.get_error_response(key(), RAW), decisions(store)) == ("no", {"run": True})


def test_lost_connections_are_replaced(store, start):
    delegate = start()
    for pid in connections(store):
        store.query("SELECT pg_terminate_backend(%s, 10000)", [pid])
    assert delegate.get_error_response(key(), RAW) == "no"
