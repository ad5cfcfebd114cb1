"""Error text through real workers, to both kinds of destination."""

import json
import re
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

import pytest

from rowcall.connectors.testing import LoopbackServer, PagedApi, Reply, numbered_rows
from support.error_text import (
    WORDS,
    define_to_http,
    error_counters,
    listed_failures,
    refusing,
    set_settings,
    stored_texts,
)
from support.processes import wait_until

CAPTURED, CLIPPED, SUPPRESSED = (
    f"rowcall_failed_records_error_{name}_total" for name in ("captured", "clipped", "suppressed")
)
GATES = ["capture_error_detail", "capture_errors", "blocked_connections", "blocked_workspaces"]


@pytest.fixture
def source():
    with PagedApi(numbered_rows(5)) as api:
        yield api


@pytest.fixture(autouse=True)
def no_reply_is_ever_logged(cluster):
    yield
    assert "jane.doe" not in cluster.worker_logs()


def close_gate(project, gate):
    """Returns the sync's `capture_errors`."""
    closed = {
        "capture_error_detail": "false",
        "blocked_connections": f"{project.sync}:{project.sync}",
        "blocked_workspaces": "default",
    }
    if gate in closed:
        set_settings(project.cluster.store, **{gate: closed[gate]})
    return gate != "capture_errors"


def define_to_postgres(project, source, *, stage, **sync_keys):
    """Row 2 is refused, in words that name Jane: by its column's type as it is staged, or by a trigger later."""
    if stage == "staging":
        source.rows = [{"id": row["id"], "age": "jane.doe" if row["id"] == 2 else 30} for row in source.rows]
        project.warehouse.query(f"CREATE TABLE {project.table} (id bigint PRIMARY KEY, age integer)")
    else:
        project.warehouse.query(
            f"""CREATE TABLE {project.table} (id bigint PRIMARY KEY, name text);
                CREATE FUNCTION {project.table}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE '{WORDS}'; END $$;
                CREATE TRIGGER refuse BEFORE INSERT ON {project.table} FOR EACH ROW WHEN (new.id = 2)
                EXECUTE FUNCTION {project.table}()"""
        )
    project.define(source.source("link"), **{"key": ["id"], "capture_errors": True} | sync_keys)


@pytest.mark.parametrize("gate", [None, *GATES])
def test_each_gate_drops_only_the_text_and_failures_names_it(project, source, gate):
    def answer(request):
        status = {2: 422, 4: 500}.get(request.json["id"])
        return Reply(WORDS.encode(), status=status) if status else Reply({})

    with LoopbackServer(answer) as crm:
        define_to_http(project, source.source("link"), crm, capture_errors=close_gate(project, gate), concurrency=1)
        receipt = project.run()
    records, remarks = listed_failures(project, receipt["job_run_id"])
    texts = [record.pop("error", None) for record in records]
    assert records == [
        {"record": 2, "code": 422, "reason": "unprocessable"},
        {"record": 4, "code": 500, "reason": "server_error"},
    ]
    assert (receipt["counts"]["delivered"], receipt["counts"]["failed"], receipt["owed"]) == (3, 2, 2)
    sent = Counter(request.json["id"] for request in crm.requests)
    assert sent == {1: 1, 2: 1, 3: 1, 4: 3, 5: 1}
    assert [name for name in GATES if name in remarks] == ([gate] if gate else [])
    assert error_counters(project.cluster.store, project.sync) == {SUPPRESSED if gate else CAPTURED: 2}
    if gate:
        assert texts == [None, None]
    else:
        assert texts[0] == WORDS
        assert re.fullmatch(f".+ every attempt. The last reply was: {WORDS}", texts[1])


@pytest.mark.parametrize("gate", [None, *GATES])
def test_postgres_error_text_passes_the_same_gates_before_it_reaches_the_ledger(project, source, gate):
    # `max_failed` stops the run before it publishes, which leaves the ledger to be looked at.
    define_to_postgres(project, source, stage="staging", capture_errors=close_gate(project, gate), max_failed=0)
    receipt = project.run_to_failure()
    [text] = stored_texts(project.cluster.store, receipt["job_run_id"]).values()
    [run] = project.cluster.store.query(
        "SELECT uid, generation FROM sync_runs JOIN sync_definitions ON name = sync WHERE sync = %s", [project.sync]
    )
    ledger = project.warehouse.rows(f"_rowcall_{run['uid'].hex[:16]}_{run['generation']}_ledger", None)
    saved = b"".join(line["saved"] or b"" for line in ledger)
    assert text == ("" if gate else 'invalid input syntax for type integer: "jane.doe"')
    assert (b"22P02" in saved, b"invalid input" in saved) == (True, not gate)
    assert "jane.doe" not in json.dumps(receipt)


@pytest.mark.parametrize("gate", [None, *GATES])
def test_a_triggers_words_at_publishing_pass_the_same_gates(project, source, gate):
    define_to_postgres(project, source, stage="publishing", capture_errors=close_gate(project, gate))
    assert stored_texts(project.cluster.store, project.run()["job_run_id"]) == {2: "" if gate else WORDS}
    assert error_counters(project.cluster.store, project.sync) == {SUPPRESSED if gate else CAPTURED: 1}


@pytest.mark.parametrize("gate", ["capture_error_detail", "capture_errors"])
def test_no_header_parameter_or_row_field_turns_capture_on(project, source, gate):
    wishes = dict.fromkeys(["capture_errors", "capture_error_detail", "store_error_responses"], True)
    headers = {name: "true" for wish in wishes for name in (wish, f"X-{wish.replace('_', '-')}")}
    source.rows = [row | wishes for row in source.rows]
    source.on_request(lambda request: replace(source.page(request), headers=list(headers.items())))
    refusal = Reply(wishes | {"reason": "marker-7391"}, status=422, headers=list(headers.items()))
    with LoopbackServer(lambda request: refusal if request.json["id"] == 2 else Reply({})) as crm:
        define_to_http(
            project,
            source.source("none"),
            crm,
            destination={"headers": headers, "params": headers},
            parameters=dict.fromkeys(wishes, False),
            capture_errors=close_gate(project, gate),
        )
        receipt = project.run(parameters=wishes)
    assert stored_texts(project.cluster.store, receipt["job_run_id"]) == {2: ""}
    assert "marker-7391" not in project.cluster.store.dump()


def test_replies_of_any_size_and_encoding_become_counted_text_with_no_token_in_it(project, source):
    token = project.cluster.variables["CRM_TOKEN"]
    replies = {
        1: Reply(f"bad: {token}".encode("utf-16"), status=400),
        2: Reply(("." * 25 + token).encode(), status=400),
        3: Reply("€".encode() * 2**20, status=400),
        4: Reply(b"caf\xe9\0!", status=400),
        5: Reply(b"{}", status=400),
    }
    source.rows = numbered_rows(6)
    set_settings(project.cluster.store, max_error_length="32")
    with LoopbackServer(lambda request: replies.get(request.json["id"], Reply({}))) as crm:
        auth = {"type": "bearer", "token": "${CRM_TOKEN}"}
        define_to_http(project, source.source("link"), crm, destination={"auth": auth})
        job_run_id = project.run()["job_run_id"]
    assert stored_texts(project.cluster.store, job_run_id) == {
        1: "??bad: ${CRM_TOKEN}",
        2: "." * 25 + "${CRM_T",
        3: "€" * 10,
        4: "caf?!",
        5: "",
    }
    assert error_counters(project.cluster.store, project.sync) == {CAPTURED: 4, CLIPPED: 2}
    summaries = re.findall(f'batch.failed_records job_run_id="{job_run_id}".*', project.cluster.worker_logs())
    logged = sum((Counter({k: int(v) for k, v in re.findall(r"(\w+ed)=(\d+)", line)}) for line in summaries), Counter())
    assert logged == {"failed": 5, "captured": 4, "clipped": 2}
    assert token not in project.cluster.store.dump() + project.cluster.worker_logs()


@contextmanager
def undecidable(store):
    store.query("ALTER TABLE sync_settings ADD CONSTRAINT broken CHECK (false) NOT VALID")
    try:
        yield
    finally:
        store.query("ALTER TABLE sync_settings DROP CONSTRAINT broken")


@pytest.mark.parametrize("destination", ["http", "staging", "publishing"])
def test_a_database_error_while_deciding_holds_the_batch_until_the_store_can_answer(project, source, destination):
    cluster, job_run_id = project.cluster, project.sync
    open_transactions = """SELECT pid FROM pg_stat_activity
                            WHERE datname = current_database() AND state = 'idle in transaction'"""
    with LoopbackServer(refusing(2)) as crm:
        if destination == "http":
            define_to_http(project, source.source("link"), crm)
        else:
            define_to_postgres(project, source, stage=destination)
        with undecidable(cluster.store):
            run = project.start_command("run", project.sync, "--job-run-id", job_run_id, "--json")
            retrying = f'batch.retrying job_run_id="{job_run_id}"'
            wait_until(lambda: cluster.worker_logs().count(retrying) > 1, "the batch to be retried")
            wait_until(lambda: not project.warehouse.query(open_transactions), "the destination to give up waiting")
            assert (stored_texts(cluster.store, job_run_id), error_counters(cluster.store, project.sync)) == ({}, {})
        counts = run.finish().receipt["counts"]
    assert (counts["read"], counts["delivered"], counts["failed"]) == (5, 4, 1)
    assert "jane.doe" in stored_texts(cluster.store, job_run_id)[2]
    # The attempt to publish whose transaction timed out had already reported its batch, and counters never fall.
    assert error_counters(cluster.store, project.sync) == {CAPTURED: 2 if destination == "publishing" else 1}
    assert len(crm.requests if destination == "http" else project.rows()) == (5 if destination == "http" else 4)


@pytest.mark.parametrize("opted_in", [True, False])
def test_a_flip_and_a_restart_of_every_worker_leave_the_runs_decision_and_the_next_run_takes_the_new_one(
    project, source, opted_in
):
    cluster, job_run_id, refused = project.cluster, project.sync, range(2, 121, 2)
    source.rows, source.latency = numbered_rows(120), timedelta(milliseconds=400)

    def wait_for_more_failures():
        before = len(stored_texts(cluster.store, job_run_id))
        wait_until(lambda: len(stored_texts(cluster.store, job_run_id)) > before, "more failed records")

    with LoopbackServer(refusing(*refused)) as crm:
        define_to_http(project, source.source("link", size=2), crm, capture_errors=opted_in)
        run = project.start_command("run", project.sync, "--job-run-id", job_run_id)
        wait_for_more_failures()
        define_to_http(project, source.source("link", size=120), crm, capture_errors=not opted_in)
        assert project.command("apply").returncode == 0
        wait_for_more_failures()
        for worker in cluster.workers:
            worker.stop()
        assert len(stored_texts(cluster.store, job_run_id)) < len(refused)
        source.latency = timedelta(0)
        for worker in cluster.workers:
            worker.start()
        assert run.finish().returncode == 3
        next_run = project.run()["job_run_id"]
    for worker in cluster.workers:
        worker.wait_until_ready()
    assert stored_texts(cluster.store, job_run_id) == dict.fromkeys(refused, WORDS if opted_in else "")
    assert stored_texts(cluster.store, next_run) == dict.fromkeys(refused, "" if opted_in else WORDS)


@pytest.mark.parametrize("gate", [None, *GATES])
def test_the_sample_of_a_run_that_took_no_row_passes_the_same_gates(project, gate):
    with (
        PagedApi(numbered_rows(1000)) as source,
        LoopbackServer(lambda request: Reply([{"ok": False, "why": WORDS} for _ in request.json])) as crm,
    ):
        to = {"batch_size": 500, "results": {"ok": "ok"}}
        define_to_http(project, source.source("none"), crm, destination=to, capture_errors=close_gate(project, gate))
        texts = stored_texts(project.cluster.store, project.run_to_any_end()["job_run_id"])
    assert [WORDS in text for text in texts.values()] == [not gate] * 5
