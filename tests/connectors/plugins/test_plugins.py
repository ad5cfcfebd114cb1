"""The plug-in of the manual, and some that are broken, installed as folders on the path."""

import re
import subprocess
import sys
import tomllib

import pytest

from support.cluster import running_cluster
from support.paths import ROOT
from support.processes import child_environment

DOCS = ROOT / "docs"
FILES = dict(re.findall(r"(?s)```\w+\n# (\S+)\n(.*?)```", (DOCS / "guides/writing-connectors.md").read_text()))
HALF = "from rowcall.connectors.sdk import *\nBOTH = Connector(EndpointSettings, 'absent_driver:Thing')"

MADE = """
from rowcall.connectors.postgres import DESTINATION
from rowcall.connectors.postgres.destination import PostgresDestination
from rowcall.connectors.sdk import *

class Log:
    where, quota, batch_size = "the log", Quota(name="log"), 1
    def __init__(self, settings, context): self.path = settings.path
    def send(self, rows, batch_id): return {}
    def close(self): pass
    def delete(self, keys, batch_id):
        with open(self.path, "a") as log: log.write(batch_id + "\\n")
        return {}

class LogSettings(EndpointSettings, frozen=True, kw_only=True):
    path: str

def table(settings, context): return PostgresDestination(settings, context)
TABLE, LOG = Connector(DESTINATION.settings, "made:table"), Connector(LogSettings, "made:Log")
"""


def install(site, name, groups, code):
    (site / f"{name}.py").write_text(code)
    info = site / f"{name}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    sections = (f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in points.items()) for group, points in groups.items())
    (info / "entry_points.txt").write_text("".join(sections))


@pytest.fixture(scope="module")
def cluster(postgres, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    groups = tomllib.loads(FILES["pyproject.toml"])["project"]["entry-points"]
    install(site, "rowcall_acme", groups, FILES["rowcall_acme.py"])
    install(site, "broken", {"rowcall.sources": {"broken": "broken:X", "twin": "broken:X"}}, "import absent_library")
    install(site, "quitter", {"rowcall.sources": {"quitter": "quitter:X", "twin": "quitter:X"}}, "raise SystemExit")
    install(site, "usurper", {"rowcall.sources": {"http": "usurper:X", "odd": "usurper:X"}}, "X = 1")
    install(site, "half", {"rowcall.destinations": {"half": "half:BOTH"}}, HALF)
    install(site, "made", {"rowcall.destinations": {"made": "made:TABLE", "log": "made:LOG"}}, MADE)
    with running_cluster(postgres, tmp_path_factory.mktemp("cluster"), variables={"PYTHONPATH": str(site)}) as running:
        yield running


def test_the_manuals_plug_in_passes_the_contract_on_real_workers(cluster, tmp_path):
    (tmp_path / "test_acme.py").write_text(FILES["test_acme.py"])
    environment = child_environment(cluster.variables | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'runs'}"]
    ended = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (ended.returncode, "10 passed" in ended.stdout) == (0, True), ended.stdout


def test_broken_plug_ins_stop_only_their_own_syncs(project, api):
    to = {"type": "postgres", "url": project.warehouse.url, "table": project.table}
    complaints = {
        "broken": "from broken, cannot be imported (ModuleNotFoundError: No module named 'absent_library')",
        "quitter": "cannot be imported (SystemExit at ",
        "twin": "The plug-ins broken and quitter each offer",
        "odd": "that is not a Connector",
    }
    syncs = {name: {"source": {"type": name, "anything": 1}} for name in complaints}
    syncs[project.sync] = {"source": api.source("cursor")}
    blocks = {"spare": {"type": "broken"}}
    project.write({"sources": blocks, "defaults": {"mode": "append", "destination": to}, "syncs": syncs})
    commands = {name: project.start_command("run", name, "--json") for name in syncs}
    whole_file = project.command("apply")
    healthy = commands[project.sync].finish()
    assert (healthy.returncode, project.rows()) == (0, api.rows)
    assert "The plug-in usurper offers a source of type `http`, which is built in" in healthy.err
    for name, words in complaints.items():
        assert commands[name].finish().returncode == 2
        assert words in " ".join(commands[name].err.split())
    assert whole_file.returncode == 2


def test_a_connector_that_workers_cannot_import_fails_its_run(project, api):
    sync = {"source": api.source("cursor"), "destination": {"type": "half"}, "mode": "upsert", "key": ["id"]}
    project.write({"syncs": {project.sync: sync}})
    error = project.command("run", project.sync, "--json").receipt["error"]
    assert (error["code"], "No module named 'absent_driver'" in error["message"]) == ("bad_configuration", True)


def test_a_staged_plug_in_whose_factory_is_a_function_is_cleaned_up(project, api):
    staging = "SELECT tablename FROM pg_tables WHERE tablename LIKE '%%rowcall%%' AND tablename NOT LIKE '%%stamp%%'"
    before = project.warehouse.query(staging)
    project.define(api.source("cursor"), destination={"type": "made"})
    assert (project.command("run", project.sync).returncode, project.rows()) == (0, api.rows)
    assert [table for table in project.warehouse.query(staging) if table not in before] == []


def test_each_delete_has_a_batch_id_of_its_own(project, api, tmp_path):
    to = {"type": "log", "path": str(log := tmp_path / "deletes")}
    sync = {"source": api.source("cursor"), "destination": to, "mode": "mirror", "key": ["id"], "concurrency": 1}
    project.write({"syncs": {project.sync: sync}})
    project.command("run", project.sync)
    del api.rows[:10]
    project.command("run", project.sync)
    assert len(set(log.read_text().split())) == 10
