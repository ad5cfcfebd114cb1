"""Advice: for every error code, the first action offered makes the sync recover once the cause is mended."""

import json
import shlex
import threading
from functools import partial
from typing import get_args

import pytest

import rowcall
from rowcall.config.parameters import parse_assignment
from rowcall.connectors.testing import Reply, numbered_rows
from rowcall.engine.runs import lifecycle
from rowcall.records.advice import command
from rowcall.records.errors import ErrorCode
from rowcall.service import failures, overview, stores
from rowcall.store import runs
from support.databases import Databases, statuses
from support.processes import wait_until

ROWS = numbered_rows(6)
IDS = [row["id"] for row in ROWS]


def advice_on(project, job_run_id=None):
    with stores.connect(project.cluster.store.url) as conn:
        return failures.advise(conn, failures.subject(conn, job_run_id, None if job_run_id else project.sync))


def commands(problems):
    return [command(action).removeprefix("rowcall ") for problem in problems for action in problem["actions"]]


def take_first(project, problems):
    taken = project.command(*shlex.split(commands(problems)[0]))
    assert taken.returncode == 0, taken.out + taken.err


def write(project, name, text):
    (project.file.parent / name).write_text(text)


def table_ids(project):
    return [int(row["id"]) for row in project.rows()]


# A scene yields the receipt of a failed run, then mends the cause, and yields again to check what has arrived.


def source_answers(reply, sender, api, paginator="offset"):
    api.rows = ROWS
    api.on_request(lambda request: reply(request, api, sender) if callable(reply) else reply)
    yield sender.send(source=api.source(paginator, size=2))
    api.clear_hooks()
    yield
    assert sorted(sender.receiver.latest) == IDS


def destination_answers(reply, sender, api):
    sender.receiver.intercept = lambda request: reply if request.number > 1 else None
    yield sender.send(ROWS, to={"batch_size": 2}, concurrency=1)
    sender.receiver.intercept = lambda request: None
    yield
    assert sorted(sender.receiver.latest) == IDS


def stopped_as(code, sender, api):
    """These causes take minutes or a bug to bring about, so a real run is stopped halfway with their code."""
    gate = threading.Event()
    sender.receiver.intercept = lambda request: request.number == 2 and not gate.wait()
    sender.define(ROWS, to={"batch_size": 2}, concurrency=1, mode="append")
    receipt = sender.start()
    try:
        wait_until(lambda: len(sender.receiver.requests) == 2, "the second request")
        with sender.store() as conn, conn.transaction():
            lifecycle.fail(conn, runs.lock(conn, runs.find(conn, receipt["job_run_id"]).id), code, "It stopped.")
    finally:
        gate.set()
    yield sender.ended(receipt)
    yield
    assert sender.receiver.ids == IDS


def edited(before, after, files, sender, api):
    for name, text in files.items():
        write(sender.project, name, text)
    yield sender.send(ROWS, **before)
    sender.define(ROWS, **after)
    yield
    assert sender.receiver.taken


def missing_variable(sender, api):
    sender.define(ROWS, to={"headers": {"X-Team": "${ADVICE_TEAM}"}})
    yield sender.project.command("run", sender.project.sync, "--json", variables={"ADVICE_TEAM": "a"}).receipt
    write(sender.project, ".env", "ADVICE_TEAM=a\n")
    yield
    assert sender.receiver.ids == IDS


def unproven_end(sender, api):
    sender.page_size = 2
    yield sender.send(ROWS, source=sender.source | {"paginate": {"type": "cursor", "next": "misspelt"}})
    sender.define(ROWS)
    yield
    assert sorted(sender.receiver.latest) == IDS


def bad_file(sender, api):
    yield sender.send(source={"type": "file", "path": "in.jsonl"})
    write(sender.project, "in.jsonl", '{"id": 1}\n')
    yield
    assert sender.receiver.ids == [1]


def source_changed(sender, api):
    project, source = sender.project, {"type": "file", "path": "*.jsonl"}
    project.define(source, incremental={})
    write(project, "in.jsonl", '{"id": 1}\n')
    project.run()
    write(project, "in.jsonl", '{"id": 22}\n')
    yield project.run_to_failure()
    project.define(source | {"allow_rewrites": True}, incremental={})
    yield
    assert table_ids(project) == [1, 22]


def new_columns(sender, api):
    project, api.rows = sender.project, [{"id": 1, "name": "a"}]
    project.warehouse.query(f"CREATE TABLE {project.table} (id bigint)")
    project.define(api.source("offset"), destination={"new_columns": "fail"})
    yield project.run_to_failure()
    project.warehouse.query(f"ALTER TABLE {project.table} ADD name text")
    yield
    assert project.rows() == api.rows


def mass_delete(sender, api):
    project, api.rows = sender.project, ROWS
    project.define(api.source("offset"), mode="replace")
    project.run()
    api.rows = []
    yield project.run_to_failure()
    api.rows = ROWS[1:]
    yield
    assert table_ids(project) == IDS[1:]


def too_many_failed(sender, api):
    sender.receiver.refuse_ids(1, 2)
    yield sender.send(ROWS, max_failed=1)
    sender.receiver.refuse_ids()
    yield
    assert sorted(sender.receiver.latest) == IDS


def state_mismatch(sender, api):
    project, api.rows = sender.project, ROWS[:3]
    project.define(api.source("offset"), key=["id"], changes_only=True)
    project.run()
    name = project.table
    project.warehouse.query(
        f"CREATE TABLE {name}_2 AS TABLE {name}; DROP TABLE {name}; ALTER TABLE {name}_2 RENAME TO {name}"
    )
    api.rows = ROWS
    yield project.run_to_failure()
    assert project.command("state", "adopt", project.sync).returncode == 0
    yield
    assert table_ids(project) == IDS


def step_failed(sender, api):
    yield sender.send(ROWS, mode="append", then=[{"command": "test -e go"}])
    write(sender.project, "go", "")
    yield
    assert sender.receiver.ids == IDS


def upstream_failed(sender, api):
    project, first = sender.project, f"{sender.project.sync}_first"
    both = {
        "source": api.source("offset"),
        "destination": {"type": "http", "url": sender.receiver.url},
        "mode": "append",
    }
    project.write({"syncs": {first: both, project.sync: both | {"after": [first]}}})
    api.rows = ROWS
    api.on_request(lambda request: Reply(status=401))
    yield json.loads(project.command("run", first, project.sync, "--json").out.splitlines()[-1])
    api.clear_hooks()
    yield
    assert sender.receiver.ids == sorted(IDS * 2)


def too_high_a_total(request, api, sender):
    reply = api.page(request)
    reply.body["meta"]["total"] = 99
    return reply


def repeated_key(request, api, sender):
    reply = api.page(request)
    reply.body["data"] = [row | {"id": min(row["id"], 3)} for row in reply.body["data"]]
    return reply


DATES = {"type": "file", "path": "in.csv"}
DAY = {"types": {"day": "date"}}
SCENES = {
    "auth_failed": partial(source_answers, Reply(status=401)),
    "bad_reply": partial(source_answers, Reply(b"<html>")),
    "count_mismatch": partial(source_answers, too_high_a_total),
    "foreign_origin": partial(
        source_answers, lambda request, api, sender: Reply(status=307, headers=[("Location", sender.pages.url)])
    ),
    "limit_exceeded": partial(source_answers, Reply(b"[" * 100_000 + b"]" * 100_000)),
    "no_progress": partial(source_answers, lambda request, api, sender: api.page(request, start=0), paginator="cursor"),
    "rate_limited": partial(source_answers, Reply(status=429)),
    "source_refused": partial(source_answers, Reply(status=400)),
    "source_shifted": partial(source_answers, repeated_key),
    "source_unavailable": partial(source_answers, Reply(status=503)),
    "destination_refused": partial(destination_answers, Reply(status=405)),
    "destination_unavailable": partial(destination_answers, Reply(status=503)),
    "unconfirmed_rows": partial(destination_answers, Reply({"errors": [{"index": 1}]})),
    "ambiguous_value": partial(
        edited,
        {"source": DATES} | DAY,
        {"source": DATES | {"date_format": "%d/%m/%Y"}} | DAY,
        {"in.csv": "id,day\n1,03/04/2026\n"},
    ),
    "bad_configuration": partial(edited, {"columns": {"id": "id", "n": "nmae"}}, {"columns": {"id": "id"}}, {}),
    **{
        code: partial(stopped_as, code)
        for code in ("cancelled", "internal_error", "staging_lost", "store_unavailable", "worker_lost")
    },
    **{
        scene.__name__: scene
        for scene in (
            *(missing_variable, bad_file, source_changed, new_columns, mass_delete, too_many_failed),
            *(state_mismatch, step_failed, unproven_end, upstream_failed),
        )
    },
}


@pytest.mark.parametrize("code", sorted(set(get_args(ErrorCode)) - {"linked_table_failed"}))
def test_the_first_action_recovers_the_sync_once_the_cause_is_mended(sender, api, code):
    scene = SCENES[code](sender, api)
    receipt = next(scene)
    assert (receipt["error"] or {}).get("code") == code, receipt["error"]
    assert commands(advice_on(sender.project))[0] == commands(receipt["advice"])[0]
    next(scene)
    take_first(sender.project, receipt["advice"])
    next(scene, None)
    assert advice_on(sender.project) == []


def test_so_it_does_where_a_table_was_held_back_by_its_group(project, postgres):
    both = Databases(project, postgres)
    both.fill("parent", "other")
    both.source.query("CREATE TABLE child (id integer PRIMARY KEY REFERENCES parent); INSERT INTO child VALUES (1)")
    both.destination.query("CREATE TABLE parent (id integer PRIMARY KEY)")
    both.define(mode="append", destination={"new_columns": "fail"})
    receipt = project.run_to_failure()
    assert statuses(receipt)["public.child"] == "linked_table_failed"
    both.destination.query("ALTER TABLE parent ADD name text")
    take_first(project, receipt["advice"])
    both.assert_equal("parent", "child", "other")
    assert advice_on(project) == []


def test_deleting_comes_first_only_when_a_second_read_calls_for_it_too(sender, api):
    project, scene = sender.project, mass_delete(sender, api)
    first = next(scene)
    assert commands(first["advice"]) == [f"run {project.sync}", f"resume {first['job_run_id']} --allow-mass-delete"]
    second = project.run_to_failure()
    assert commands(advice_on(project, first["job_run_id"])) == [f"show {second['job_run_id']}"]
    take_first(project, second["advice"])
    assert project.rows() == []


def test_a_new_run_is_asked_for_as_the_stopped_one_was_and_python_is_told_so(project, api):
    api.on_request(lambda request: Reply(status=400))
    source = api.source("offset") | {"params": {"shop": "{shop}"}}
    project.define(source, mode="upsert", key=["id"], parameters={"shop": "a", "n": 1}, incremental={"field": "id"})
    with pytest.raises(rowcall.RunFailed) as failure:
        project.run(parameters={"shop": "it's 7"}, from_=20, to=40)
    [asked, _] = commands(failure.value.receipt["advice"])
    assert shlex.split(asked) == ["run", project.sync, "--param", 'shop="it\'s 7"', "--from=20", "--to=40"]
    assert str(failure.value).endswith(asked)
    api.clear_hooks()
    take_first(project, failure.value.receipt["advice"])
    assert (table_ids(project), api.requests[-1].query["shop"]) == ([20, 30], "it's 7")


@pytest.mark.parametrize("is_frame", [True, False])
def test_a_sync_that_no_file_has_is_never_offered_a_new_run(project, api, receiver, is_frame):
    api.rows, to = ROWS, {"type": "http", "url": receiver.url}
    call = partial(project.sync_rows, ROWS if is_frame else api.source("offset"), to, name=project.sync)
    receiver.refuse_ids(1)
    assert [words.split()[0] for words in commands(call()["advice"])] == ["retry", "failures", "retry", "discard"]
    receiver.intercept = lambda request: Reply(status=405)
    with pytest.raises(rowcall.RunFailed) as failure:
        call()
    stopped, _ = failure.value.receipt["advice"]
    assert stopped["message"].endswith("To start afresh, repeat `rowcall.sync`.")
    assert "run" not in [action["action"] for action in stopped["actions"]]
    receiver.forget()
    receiver.intercept = receiver.refuse = lambda _: None
    take_first(project, [stopped])
    assert receiver.ids == IDS


@pytest.mark.parametrize("text", ["eu", "null", "TRUE", "007", "[1]", '"a"', "", "a=b; rm", "2027-01-02", "1e3"])
def test_a_parameter_in_a_command_is_read_back_as_the_same_text(text):
    action = {"action": "run", "sync": "s", "purpose": "", "options": {"parameters": {"p": text}}}
    assert parse_assignment(shlex.split(command(action))[-1]) == ("p", text)


def test_rows_owed_under_other_parameters_are_retried_under_those(sender, receiver):
    receiver.refuse_ids(1)
    sender.define(ROWS, to={"path": "/{shop}"}, parameters={"shop": "north"})
    sender.project.run(parameters={"shop": "south"})
    receiver.refuse_ids()
    advice = sender.project.run()["advice"]
    assert commands(advice)[0] == f"retry --sync {sender.project.sync} --param shop=south"
    take_first(sender.project, advice)
    assert (receiver.requests[-1].path, advice_on(sender.project)) == ("/south", [])


def test_no_number_of_retries_hides_an_unfinished_run(sender, receiver):
    receiver.refuse = lambda row: {1: 422, 4: 401}.get(row["id"])
    sender.page_size = 2
    stopped = sender.send(ROWS, concurrency=1)["job_run_id"]
    receiver.refuse_ids()
    retried = sender.retry()
    assert (retried["status"], retried["owed"]) == ("completed", 0)
    assert commands(retried["advice"])[0] == f"resume {stopped}"
    sender.project.cluster.store.query(
        """
        INSERT INTO sync_runs (job_run_id, sync, definition, parameters, scope, kind, concurrency, allow_mass_delete,
                               status, proof, ended_at)
        SELECT job_run_id || n, sync, definition, '{}', '{}', kind, 1, false, status, proof, now()
          FROM sync_runs, generate_series(1, 30) n WHERE job_run_id = %s
        """,
        [retried["job_run_id"]],
    )
    with sender.store() as conn:
        summary = overview.sync(conn, failures.Subject(sender.project.sync, None))
    assert (summary.last.job_run_id, [trouble.kind for trouble in summary.troubles]) == (stopped, ["stopped"])
    assert f"The run {stopped} failed" in sender.project.command("show", retried["job_run_id"]).out
