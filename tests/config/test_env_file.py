"""The `.env` beside a project file."""

import os
from dataclasses import replace

from rowcall.config.variables import Variables


def test_it_fills_only_what_the_environment_lacks_and_never_rowcalls_own(tmp_path, monkeypatch):
    monkeypatch.setenv("BOTH", "")
    lines = ["\ufeffFIRST=1", "BOTH=file", "export QUOTED='p${FIRST} #1'", "ROWCALL_LEASE=1s", "BARE"]
    (tmp_path / ".env").write_text("\r\n".join(lines))
    variables = Variables(str(tmp_path))
    names = ["FIRST", "BOTH", "QUOTED", "ROWCALL_LEASE", "BARE"]
    monkeypatch.delenv("ROWCALL_LEASE", raising=False)
    assert [variables.get(name) for name in names] == ["1", "", "p${FIRST} #1", None, None]
    assert "FIRST" not in os.environ


def test_a_virtual_environment_of_that_name_is_no_file(tmp_path):
    (tmp_path / ".env").mkdir()
    assert Variables(str(tmp_path)).get("NOT_SET_ANYWHERE") is None


def with_token(project, api, **paging):
    project.define(api.source("cursor", **paging) | {"auth": {"type": "bearer", "token": "${FROM_ENV_FILE}"}})
    return project.file.with_name(".env")


def test_workers_read_it_for_its_own_project_alone_and_store_none_of_it(project, project_on, api):
    with_token(project, api).write_text("FROM_ENV_FILE=sesame-in-a-file\n")
    assert project.command("check").err == ""
    assert project.run()["counts"]["delivered"] == 95
    assert {request.headers["Authorization"] for request in api.requests} == {"Bearer sesame-in-a-file"}
    assert "sesame" not in str(
        project.cluster.store.query("SELECT * FROM sync_runs, sync_definitions WHERE name = sync")
    )

    other = project_on(project.cluster)
    with_token(other, api)
    assert other.run_to_failure()["error"]["code"] == "missing_variable"


def test_an_edit_during_a_run_does_not_mix_the_rows_of_two_accounts(project, api):
    env_file = with_token(project, api, size=50)
    env_file.write_text("FROM_ENV_FILE=test-account\n")

    def answer(request):
        if request.headers["Authorization"] == "Bearer test-account" and api.start_of(request):
            env_file.write_text("FROM_ENV_FILE=live-account\n")
            return replace(api.page(request), status=429, headers=[("Retry-After", "3")])  # It ends the turn.
        return None

    api.on_request(answer)
    assert project.run()["counts"]["delivered"] == 95
    assert next(api.start_of(it) for it in api.requests if "live" in it.headers["Authorization"]) == 0
