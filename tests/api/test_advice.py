"""Advice through the API, whose actions are requests."""

from rowcall.connectors.testing import numbered_rows
from support.api import refusal


def take(client, action):
    call = action["request"]
    return client.request(call["method"], call["path"], json=call["body"] | {"wait": True}).json()


def test_each_action_is_a_request_that_works(client, sender, receiver):
    receiver.refuse_ids(2)
    receipt = sender.send(numbered_rows(3))
    of_run, of_sync = f"/v1/runs/{receipt['job_run_id']}", f"/v1/syncs/{receipt['sync']}"
    assert client.get(of_run).json()["advice"] == receipt["advice"]
    [problem] = client.get(f"{of_run}/advice").json()["advice"]
    assert [(it["action"], it["request"] and it["request"]["path"]) for it in problem["actions"]] == [
        ("retry", f"{of_run}/retry"),
        ("failures", f"{of_run}/failed-records"),
        ("retry", None),  # With `--explain`, which only a terminal has.
        ("run", f"{of_sync}/runs"),
        ("discard", None),
    ]
    receiver.refuse_ids()
    assert take(client, client.get(f"{of_sync}/advice").json()["advice"][0]["actions"][0])["owed"] == 0
    assert client.get(f"{of_sync}/advice").json() == {"advice": []}
    assert refusal(client.post(f"{of_sync}/retry")) == (409, "conflict")


def test_a_resume_can_allow_a_mass_delete(client, project, api):
    project.define(api.source("offset"), mode="replace")
    project.run()
    api.rows = []
    [problem] = client.get(f"/v1/runs/{project.run_to_failure()['job_run_id']}/advice").json()["advice"]
    assert (take(client, problem["actions"][1])["status"], project.rows()) == ("completed", [])
