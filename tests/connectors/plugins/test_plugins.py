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
