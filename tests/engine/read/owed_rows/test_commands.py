"""What `failures` and `discard` print."""

import csv
import io
import json

import pytest

from rowcall.connectors.testing import Reply, numbered_rows
from rowcall.records.spreadsheet import safe_cell


def test_a_person_sees_failures_grouped_and_why_they_have_no_text(sender, receiver):
    receiver.refuse = lambda row: 422 if row["id"] <= 7 else 409 if row["id"] == 8 else None
    run = sender.send(numbered_rows(9))["job_run_id"]
    lines = sender.project.command("failures", run).out.splitlines()
    assert lines[:4] == ["7 rows: 422 unprocessable", "  1, 2, 3, 4, 5, …", "1 row: 409 conflict", "  8"]
    assert lines[6] == f"  Once the cause is mended, send 8 rows again: rowcall retry {run}"
    assert lines[7].endswith(f"rowcall retry {run} --explain")
    assert "`capture_error_detail` was off" in lines[-4]


def test_json_lists_every_record_of_a_run_or_all_that_a_sync_owes(sender, receiver):
    receiver.intercept = lambda request: Reply([{"ok": row["id"] == 1} for row in request.json])
    to = {"batch_size": 1000, "results": {"ok": "ok"}}
    sender.page_size = 1000
    run = sender.send(numbered_rows(4500), to=to)["job_run_id"]
    sender.send([{"id": 5000}], to=to)
    of_run = sender.project.command("failures", run, "--json").out.splitlines()
    assert list(map(json.loads, of_run)) == [{"record": n, "code": 200, "reason": "refused"} for n in range(2, 4501)]
    owed = sender.project.command("failures", "--sync", sender.project.sync, "--json", "--rows").out.splitlines()
    assert [json.loads(line)["row"] for line in owed] == [*numbered_rows(4500)[1:], {"id": 5000}]


def test_csv_makes_formulas_text(sender, receiver):
    receiver.refuse = lambda row: 400
    run = sender.send([{"id": "=1+1"}, {"id": -5}, {"id": 'a,"é"\nb'}])["job_run_id"]
    assert list(csv.reader(io.StringIO(sender.project.command("failures", run, "--csv").out))) == [
        ["record", "code", "reason", "error", "field", "detail"],
        *([record, "400", "bad_request", "", "", ""] for record in ("'=1+1", "-5", 'a,"é"\nb')),
    ]


@pytest.mark.parametrize("text", ["=A1", "+A1", "-A1", "@SUM(1)", "\t=A1", "  =A1", "-1+cmd|x"])
def test_a_cell_that_could_run_is_made_text(text):
    assert safe_cell(text) == f"'{text}"


@pytest.mark.parametrize("text", ["", "a=b", "-12.5", "-1e9", "+1 (555) 010-0000"])
def test_numbers_and_plain_text_are_left_alone(text):
    assert safe_cell(text) == text


def test_discard_of_a_sync_leaves_nothing_to_list_or_send(sender, receiver):
    receiver.refuse_ids(1, 2)
    sender.send(numbered_rows(3))
    sync = sender.project.sync
    assert sender.project.command("discard", "--sync", sync).out == f"Discarded 2 rows. {sync} now owes 0 rows.\n"
    assert sender.project.command("failures", "--sync", sync).out == "No failed rows.\n"
    retried = sender.project.command("retry", "--sync", sync)
    assert (retried.returncode, retried.out, retried.err) == (0, "", f"{sync} owes nothing, so no retry was made.\n")


def test_discard_takes_one_reason(sender, receiver):
    receiver.refuse = lambda row: {1: 409, 2: 422, 3: 409}.get(row["id"])
    run = sender.send(numbered_rows(4))["job_run_id"]
    assert sender.project.command("discard", run, "--reason", "conflict", "--json").receipt["discarded"] == 2
    assert list(sender.reasons()) == [2]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["discard"], "either a run, or a sync"),
        (["retry", "nothing"], "no run nothing"),
        (["failures", "--sync", "nothing"], "no sync named"),
        (["failures", "run", "--json", "--csv"], "not both"),
    ],
)
def test_a_command_that_is_unclear_exits_2(sender, arguments, complaint):
    sender.define()
    command = sender.project.command(*arguments)
    assert (command.returncode, complaint in command.err) == (2, True)


@pytest.mark.parametrize("capture_errors", [False, True])
def test_both_switches_are_named_when_both_are_off(sender, receiver, capture_errors):
    receiver.refuse_ids(2)
    run = sender.send(numbered_rows(3), capture_errors=capture_errors)["job_run_id"]
    for subject in ([run], ["--sync", sender.project.sync]):
        shown = sender.project.command("failures", *subject).out
        assert ("`capture_error_detail`" in shown, "`capture_errors: true`" in shown) == (True, not capture_errors)
        assert "Start a retry or a new run" in shown
