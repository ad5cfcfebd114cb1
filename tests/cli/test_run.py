import json
import signal
import threading
from datetime import timedelta

import pytest
import yaml

from rowcall.connectors.testing import Reply
from support.processes import wait_until


def lines_of(command):
    return [json.loads(line) for line in command.out.splitlines()]


def hold_requests(api, *, after):
    """Later requests hang until the returned event is set."""
    release = threading.Event()

    def hold(request):
        reply = api.page(request)
        reply.held_until = release if request.number > after else None
        return reply

    api.on_request(hold)
    return release


def test_the_receipt_accounts_for_every_row_and_show_and_runs_repeat_it(project, api):
    project.define(api.source("offset", size=30), key=["id"])
    run = project.command("run", project.sync, "--json", "--job-run-id", project.table)
    assert (run.returncode, run.err) == (0, "")
    assert run.receipt == {
        "job_run_id": project.table,
        "sync": project.sync,
        "status": "completed",
        "counts": {"read": 95, "delivered": 95}
        | dict.fromkeys(["unchanged", "filtered", "failed", "dead_lettered", "dropped", "deleted"], 0),
        "poison": {},
        "notices": [],
        "schema_changes": [],
        "owed": 0,
        "proof": {"ended_by": "empty_page", "source_total": 95, "checks": ["total", "seams"]},
        "error": None,
    } | {name: run.receipt[name] for name in ("started_at", "ended_at", "timing")}
    assert project.command("show", project.table, "--json").receipt == run.receipt
    assert lines_of(project.command("runs", "--json", "--sync", project.sync)) == [run.receipt]
    assert project.table in project.command("runs").out


def test_a_failed_row_exits_3_and_is_listed_for_programs_and_people(project, api):
    api.rows[4]["name"] = "nul\0"
    project.define(api.source("cursor"), key=["id"])
    run = project.command("run", project.sync, "--job-run-id", project.table)
    assert run.returncode == 3
    assert "95 read: 94 delivered, 1 failed" in run.out
    listed = project.command("failures", project.table, "--json")
    cause = {"field": "name", "detail": "it has NUL"}
    assert lines_of(listed) == [{"record": 50, "code": "22021", "reason": "invalid_text"} | cause]
    assert "1 row: 22021 invalid_text in name: it has NUL" in project.command("failures", project.table).out


def test_a_failed_run_exits_1_with_its_cause_and_no_traceback(project, api):
    api.on_request(lambda _: Reply(status=401))
    project.define(api.source("link"))
    run = project.command("run", project.sync)
    assert run.returncode == 1
    assert "auth_failed" in run.out
    assert "Traceback" not in run.out + run.err + project.cluster.worker_logs()


@pytest.mark.parametrize(
    ("arguments", "sync_keys", "said"),
    [
        ([], {"concurency": 2}, "rowcall.yaml:"),
        (["--param", "tier=[1]"], {"parameters": {"tier": "gold"}}, "'tier' is an array"),
        (["--param", "days=abc"], {"parameters": {"days": 30}}, "'days' must be a number"),
        (["--param", "tier=gold"], {}, "'tier' is not declared"),
        (["--job-run-id", "a/b"], {}, "job_run_id"),
        (["no_such_sync"], {}, "no sync that matches"),
    ],
)
def test_bad_usage_exits_2_and_makes_no_run(project, api, arguments, sync_keys, said):
    project.define(api.source("link"), **sync_keys)
    run = project.command("run", project.sync, *arguments)
    assert (run.returncode, run.out) == (2, "")
    assert said in run.err
    assert project.command("runs", "--json", "--sync", project.sync).out == ""


def test_an_invalid_sync_stops_only_itself_and_many_runs_end_in_a_table(project, api):
    project.define(api.source("none"))
    good = yaml.safe_load(project.file.read_text())["syncs"][project.sync]
    names = [f"{project.sync}_{letter}" for letter in "abcd"]
    syncs = {name: good | {"destination": good["destination"] | {"table": name}} for name in names}
    syncs[names[3]]["source"] = good["source"] | {"path": "/missing"}
    project.write({"syncs": syncs | {"bad": good | {"flaten": True}, "later": good | {"after": "bad"}}})
    run = project.command("run", "*")
    assert run.returncode == 1
    assert "unknown key `flaten`" in run.err
    assert "later is after bad, which cannot run." in run.err
    failure, table, total = run.out.split("\n\n")
    assert failure.startswith(f"{names[3]}: failed")
    assert [line.split()[:4] for line in table.splitlines()[1:]] == [
        *([name, "completed", "95", "95"] for name in names[:3]),
        [names[3], "failed", "0", "0"],
    ]
    assert total == "4 syncs: 3 completed, 1 failed. 285 rows delivered.\n"
    assert [project.command(*words).returncode for words in (["run", names[0], "bad"], ["check"])] == [2, 2]


def test_a_run_may_have_the_id_that_airflow_gives(project, api):
    project.define(api.source("none"))
    job_run_id = f"{project.sync}scheduled__2027-01-02T00:00:00+00:00"
    receipt = project.run(job_run_id=job_run_id)
    assert project.command("show", job_run_id, "--json").receipt == receipt


def test_a_glob_runs_every_match_and_the_worst_outcome_is_the_exit_code(project, api):
    project.define(api.source("link"))
    good = yaml.safe_load(project.file.read_text())["syncs"][project.sync]
    bad = good | {"source": good["source"] | {"path": "/missing"}}
    project.write({"syncs": {f"{project.sync}_a": good, f"{project.sync}_b": bad, "other": bad}})
    run = project.command("run", f"{project.sync}_*", "--json")
    assert ([receipt["status"] for receipt in lines_of(run)], run.returncode) == (["completed", "failed"], 1)
    assert project.rows() == api.rows


def test_running_a_job_run_id_again_returns_its_receipt_and_reads_nothing(project, api):
    project.define(api.source("cursor"))
    first = project.run(job_run_id=project.table)
    requests = len(api.requests)
    assert project.run(job_run_id=project.table) == first
    assert (len(api.requests), project.rows()) == (requests, api.rows)


def test_a_detached_run_blocks_another_and_can_be_cancelled_and_resumed(project, api):
    release = hold_requests(api, after=2)
    project.define(api.source("cursor", size=10))
    detached = project.command("run", project.sync, "--detach", "--json")
    run_id = detached.receipt["job_run_id"]
    assert (detached.returncode, detached.receipt["status"] in ("queued", "running")) == (0, True)
    second = project.command("run", project.sync)
    assert (second.returncode, run_id in second.err) == (2, True)

    assert project.command("cancel", run_id, "--json").receipt["status"] == "cancelled"
    assert project.rows() is None
    release.set()
    resumed = project.command("resume", run_id, "--json")
    assert (resumed.returncode, resumed.receipt["counts"]["read"], project.rows()) == (0, 95, api.rows)


def test_ctrl_c_cancels_the_run_and_prints_its_receipt(project, api):
    hold_requests(api, after=1)
    project.define(api.source("cursor", size=10))
    run = project.start_command("run", project.sync, "--json")
    wait_until(lambda: len(api.requests) > 1, "the second request")
    run.send_signal(signal.SIGINT)
    run.finish()
    assert (run.returncode, run.receipt["status"], run.err) == (1, "cancelled", "")
    assert project.rows() is None


def test_a_terminal_shows_a_bar_with_the_rate_and_the_time_left(project, api):
    api.latency = timedelta(milliseconds=100)
    project.define(api.source("cursor", size=4))
    _, shown = project.on_a_terminal("run", project.sync, variables={"TERM": "xterm", "COLUMNS": "120"})
    assert all(part in shown for part in ("of 95 rows", "/s", "left"))


def test_an_unknown_run_and_an_absent_store_get_one_line_each(project, tmp_path):
    unknown = project.command("show", "no-such-run")
    assert (unknown.returncode, unknown.err) == (2, "There is no run no-such-run. `rowcall runs` lists them.\n")
    absent = project.command("runs", variables={"ROWCALL_DATABASE_URL": f"postgresql://u:hunter22@/x?host={tmp_path}"})
    assert (absent.returncode, len(absent.err.splitlines()), "hunter22" in absent.err) == (1, 1, False)


def test_a_variable_that_the_worker_lacks_fails_the_run_by_name(project, api):
    project.define(api.source("link") | {"auth": {"type": "bearer", "token": "${NOT_ON_THE_WORKER}"}})
    error = project.run_to_failure()["error"]
    assert (error["code"], "NOT_ON_THE_WORKER" in error["message"]) == ("missing_variable", True)


def test_a_throttled_preview_says_what_it_waits_for(project, api):
    api.on_request(lambda request: Reply(status=429), nth=1)
    project.define(api.source("cursor"))
    [line] = project.command("preview", project.sync).err.splitlines()
    assert line.startswith("Waiting 0.") and "answered 429" in line
