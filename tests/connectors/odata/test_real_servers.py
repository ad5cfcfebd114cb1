"""OData servers that others wrote: Pyslet for version 2, and simple-odata-server for version 4."""

import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from support.paged_sources import first_page, running_site
from support.paths import ROOT
from support.probing import read_as_probed
from support.verdicts import assert_failed, assert_whole

pytestmark = pytest.mark.services

HERE = Path(__file__).parent
PARTS = [{"id": number, "name": f"O'Part {number}"} for number in range(1, 131)]
DATED = [part | {"at": f"2030-01-02T{part['id'] // 60:02}:{part['id'] % 60:02}:00Z"} for part in PARTS]
DATED[0]["at"] = None


@pytest.fixture(scope="module")
def installed():
    subprocess.run([ROOT / "scripts/install-odata-servers.sh"], check=True)
    return ROOT / "build/odata-servers"


@pytest.fixture(scope="module")
def v2(installed, tmp_path_factory):
    command, log = [sys.executable, HERE / "pyslet_site.py"], tmp_path_factory.mktemp("pyslet") / "log"
    with running_site(command, log, PYTHONPATH=str(installed / "python")) as url:
        yield url


@pytest.fixture(scope="module")
def v4(installed, tmp_path_factory):
    command, log = ["node", HERE / "simple_site.js"], tmp_path_factory.mktemp("simple") / "log"
    with running_site(command, log, NODE_PATH=str(installed / "node_modules")) as url:
        yield url


@pytest.mark.parametrize("paginate", ["next_link", "skip"])
def test_version_2_is_read_whole(project, v2, paginate):
    project.define({"type": "odata", "url": f"{v2}/Parts", "paginate": {"type": paginate}}, mode="upsert", key=["id"])
    receipt = project.run()
    assert_whole(project, receipt, DATED)
    assert receipt["proof"]["source_total"] == 130


def test_version_2_takes_an_increment(project, v2):
    project.define({"type": "odata", "url": f"{v2}/Parts"}, key=["id"], incremental={"field": "at"})
    # Pyslet turns `eq null` into SQL's `= NULL`, which matches nothing, so the undated part is not among these.
    assert first_page(project, datetime(2030, 1, 2, 2, 8, tzinfo=UTC)).rows == DATED[127:]


def test_version_2_takes_a_parameter_as_text(project, v2):
    source = {"type": "odata", "url": f"{v2}/Parts", "params": {"$filter": "name eq '{name}'"}}
    project.define(source, parameters={"name": ""})
    assert_whole(project, project.run(parameters={"name": "x' or name ne 'x"}), [])
    assert_whole(project, project.run(parameters={"name": "O'Part 7"}), [DATED[6]])


@pytest.mark.parametrize(("path", "cause"), [("Prats", "no such entity set"), ("Parts?$select=nmae", "`params`")])
def test_version_2_refusals_name_their_cause(project, v2, path, cause):
    project.define({"type": "odata", "url": f"{v2}/{path}"})
    receipt = project.run_to_failure()
    assert_failed(project, receipt, "source_refused")
    assert cause in receipt["error"]["message"]


def test_version_4_is_read_whole(project, v4):
    project.define({"type": "odata", "url": f"{v4}/Parts"})
    receipt = project.run()
    assert_whole(project, receipt, PARTS)
    assert receipt["proof"]["source_total"] == 130


def test_a_capped_version_4_set_fails_by_links_and_is_whole_by_skip(project, v4):
    source = {"type": "odata", "url": f"{v4}/Capped"}
    project.define(source)
    assert_failed(project, project.run_to_failure(), "count_mismatch")
    project.define(source | {"paginate": {"type": "skip"}}, mode="upsert", key=["id"])
    assert_whole(project, project.run(), PARTS)


def test_the_block_that_probe_prints_reads_every_row(project, v2, v4):
    for url, rows in ((f"{v2}/Parts", DATED), (f"{v4}/Parts", PARTS), (f"{v4}/Capped", PARTS)):
        source, receipt = read_as_probed(project, url)
        assert_whole(project, receipt, rows)
        assert source["type"] == "odata"
