"""What every command has in common: its imports, its help and Ctrl-C."""

from click.testing import CliRunner

from rowcall.cli.main import app
from rowcall.service import projects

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


def test_help_lists_the_commands_in_the_order_of_their_use():
    listed = CliRunner().invoke(app, ["-h"]).output.partition("Commands:\n")[2]
    assert [line.split()[0] for line in listed.splitlines()[:4]] == ["init", "check", "schema", "apply"]


def test_ctrl_c_ends_a_command_quietly_with_130(monkeypatch):
    def interrupt(file):
        raise KeyboardInterrupt

    monkeypatch.setattr(projects, "load", interrupt)
    ended = CliRunner().invoke(app, ["check"])
    assert (ended.exit_code, ended.output) == (130, "")
