"""`retry --explain`: the replies reach a terminal, and nothing else."""

import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from rowcall.connectors.testing import Reply, numbered_rows
from rowcall.service.local import attach
from support.databases import Databases
from support.error_text import WORDS, set_settings
from support.processes import wait_until
from support.project import Project
from support.receiver import sending_from

TOKEN = "written-secret-7Lw31"


@pytest.fixture
def owing(sender):
    """Rows 2 and 3 are owed for a 422, 5 and 6 for a 409, and 8 for a 400."""
    statuses = {2: 422, 3: 422, 5: 409, 6: 409, 8: 400}
    sender.receiver.refuse = lambda row: statuses.get(row["id"])
    to = {"batch_size": 5, "auth": {"type": "bearer", "token": TOKEN}}
    receipt = sender.send(numbered_rows(10), to=to, capture_errors=True)
    sender.receiver.forget()
    return receipt["job_run_id"]


def test_it_sends_one_row_a_reason_settles_those_that_arrive_and_stores_no_reply(project, cluster, sender, owing):
    set_settings(cluster.store, max_error_length="100")
    reply = Reply(f"{WORDS}\x1b[2J with {TOKEN} {'x' * 200}".encode(), status=422)
    sender.receiver.refuse_ids(2, 5, answer=reply)
    code, shown = project.on_a_terminal("retry", owing, "--explain")
    assert code == 3, shown
    assert sorted(row["id"] for it in sender.receiver.requests for row in it.json) == [2, 5, 8]
    assert f"Row 2: 422 unprocessable\r\n  {WORDS}\\x1b[2J with " in shown and "Row 5: 422" in shown
    assert TOKEN not in shown and "x" * 100 not in shown
    assert set(sender.reasons()) == {2, 3, 5, 6}
    assert WORDS not in cluster.store.dump() and WORDS not in str(cluster.worker_logs())


def test_a_pipe_json_and_the_blocklists_each_bar_it(project, cluster, sender, owing):
    piped = project.command("retry", owing, "--explain")
    assert (piped.returncode, "only on a terminal" in piped.err) == (2, True)
    assert project.on_a_terminal("retry", owing, "--explain", "--json")[0] == 2
    connection = project.command("check", "--json").receipt["connection"]
    for setting, value in (("blocked_workspaces", "default"), ("blocked_connections", connection)):
        set_settings(cluster.store, **{setting: value})
        code, shown = project.on_a_terminal("retry", owing, "--explain")
        assert (code, setting in shown) == (2, True)
    assert not sender.receiver.requests


def test_it_is_the_syncs_live_run_and_a_worker_finishes_it_if_the_command_dies(project, sender, owing):
    release = threading.Event()
    sender.receiver.intercept = lambda request: Reply({}, held_until=release)
    with project.start_on_a_terminal("retry", owing, "--explain", "--job-run-id", project.table) as (command, _):
        wait_until(lambda: sender.receiver.requests, "the first request")
        assert "already has a live run" in project.command("run", project.sync).err
        command.kill()
    release.set()
    receipt = sender.ended({"job_run_id": project.table})
    assert (receipt["counts"]["delivered"], receipt["owed"]) == (3, 2)


def test_it_explains_each_table_of_many_in_postgress_own_words(project, postgres):
    both = Databases(project, postgres)
    both.fill("a", "b")
    both.refuse("a", "b", ids=[2, 3])
    both.define(mode="upsert")
    project.run()
    both.relent("b")
    code, shown = project.on_a_terminal("retry", "--sync", project.sync, "--explain")
    assert code == 3, shown
    assert "Row 2 of public.a: 23514" in shown and "violates check constraint" in shown
    assert [row["id"] for row in both.destination.rows("b")] == [1, 2]
    assert "violates check constraint" not in project.cluster.store.dump()


def test_it_works_on_the_local_stack_with_the_default_settings(tmp_path):
    with (
        closing(Project(tmp_path, SimpleNamespace(variables={}), warehouse=None)) as project,
        sending_from(project) as sender,
        attach(tmp_path / ".rowcall", worker=False),  # Held, so that it starts only once.
    ):
        sender.receiver.refuse_ids(2, answer=Reply(WORDS.encode(), status=422))
        sender.define(numbered_rows(3), to={"auth": {"type": "bearer", "token": TOKEN}})
        assert project.command("run", project.sync).returncode == 3
        assert WORDS in project.on_a_terminal("retry", "--sync", project.sync, "--explain")[1]
