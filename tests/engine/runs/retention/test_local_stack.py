from contextlib import closing
from types import SimpleNamespace

from rowcall.connectors.testing import LoopbackServer
from rowcall.service.local import attach
from support.error_text import WORDS, define_to_http, listed_failures, refusing
from support.project import Project


def test_the_local_stack_has_no_beat_so_each_command_applies_retention(tmp_path, api):
    no_cluster = SimpleNamespace(variables={})
    with (
        closing(Project(tmp_path, no_cluster, warehouse=None)) as project,
        LoopbackServer(refusing(20)) as crm,
        attach(tmp_path / ".rowcall", worker=False),  # Held, so that it starts only once.
    ):
        define_to_http(project, api.source("link"), crm)
        project.command("settings", "set", "capture_error_detail", "true")
        job_run_id = project.command("run", project.sync, "--json").receipt["job_run_id"]
        failure = {"record": 20, "code": 422, "reason": "unprocessable"}
        assert listed_failures(project, job_run_id)[0] == [failure | {"error": WORDS}]
        project.command("settings", "set", "keep_error_text", "0s")
        assert listed_failures(project, job_run_id)[0] == [failure]
        project.command("settings", "set", "keep_runs", "0s")
        assert project.command("show", job_run_id).returncode == 2
        assert listed_failures(project, "--sync", project.sync)[0] == [failure]
