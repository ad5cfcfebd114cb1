"""What every command has in common: its imports, its help and Ctrl-C."""

import os
import re
import subprocess
import sysconfig

import pytest
from click.testing import CliRunner

from rowcall.cli.main import app
from rowcall.service import projects
from support.processes import child_environment

HEAVY = {"celery", "fastapi", "fsspec", "kombu", "pyarrow", "pydantic", "rich", "sqlalchemy", "typer", "urllib3"}


def imported_by(project, *arguments):
    command = project.command(*arguments, variables={"PYTHONPROFILEIMPORTTIME": "1"})
    assert command.returncode == 0, command.err
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in command.err.splitlines()}


def test_help_imports_nothing_heavy(project):
    assert imported_by(project, "--help") & (HEAVY | {"psycopg", "click"}) == {"click"}


def test_a_run_imports_nothing_heavy_but_the_stores_driver(project, api):
    project.define(api.source("cursor"))
    assert imported_by(project, "run", project.sync) & (HEAVY | {"psycopg"}) == {"psycopg"}


def test_help_lists_each_command_once_under_what_a_person_is_doing():
    listed = CliRunner().invoke(app, ["-h"]).output.partition("Get started:\n")[2]
    names = re.findall(r"(?m)^  (\S+)", listed)
    assert (names[0], sorted(names)) == ("copy", sorted(app.commands))
    assert "..." not in listed


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("rowcall res", ["resume"]),
        ("rowcall run or", ["orders", "order_lines"]),
        ("rowcall run orders --full", ["--full-refresh"]),
        ("rowcall retry -f other.yaml --sync v", ["vips"]),
        ("rowcall verify -f missing.yaml o", []),
    ],
)
def test_bash_completes_commands_options_and_syncs(tmp_path, line, offered):
    (tmp_path / "rowcall.yaml").write_text("syncs: {orders: {}, order_lines: {}, users: {}}")
    (tmp_path / "other.yaml").write_text("syncs: {vips: {}}")
    script = f"""eval "$(rowcall completion bash)"; COMP_WORDS=({line}); COMP_CWORD={line.count(" ")}
                 _rowcall_completion rowcall; echo "${{COMPREPLY[@]}}" """
    variables = child_environment({"PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])})
    ended = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert (ended.stdout.split(), ended.stderr) == (offered, "")


def test_ctrl_c_ends_a_command_quietly_with_130(monkeypatch):
    def interrupt(file):
        raise KeyboardInterrupt

    monkeypatch.setattr(projects, "load", interrupt)
    ended = CliRunner().invoke(app, ["check"])
    assert (ended.exit_code, ended.output) == (130, "")
