"""The example alert rules and the docs, against real output."""

import re
import subprocess

import pytest
import yaml

from rowcall.service import stores
from rowcall.store import change_capture
from support.paths import ROOT

EXAMPLES = ROOT / "examples" / "prometheus"
RULES = [rule for group in yaml.safe_load((EXAMPLES / "alerts.yml").read_text())["groups"] for rule in group["rules"]]


@pytest.fixture
def found(project, api, scrape):
    project.define(api.source("link"))
    project.run()
    with stores.connect(project.cluster.store.url) as conn:  # Only a sync that reads a log has a lag.
        change_capture.note_reader(conn, project.sync, "slot", 0)
    return scrape()


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_every_rule_selects_series_that_exist(found):
    selectors = [each for rule in RULES for each in re.findall(r"(rowcall_\w+)(?:\{(.*?)\})?", rule["expr"])]

    assert len(selectors) >= len(RULES)
    for name, matchers in selectors:
        labels = dict(re.findall(r'(\w+)="(.*?)"', matchers))
        assert any(each.name == name and labels.items() <= each.labels.items() for each in found.samples), name


def test_the_docs_list_every_metric_and_no_other(found):
    listed = re.findall(r"^\| `(rowcall_\w+)`", (ROOT / "docs/reference/metrics.md").read_text(), re.MULTILINE)

    assert set(listed) == {sample.name for sample in found.samples}


@pytest.mark.services
def test_promtool_accepts_the_output_and_the_configuration(found):
    assert promtool("check", "metrics", text=found.text) == (0, "")
    status, said = promtool("check", "config", "--syntax-only", EXAMPLES / "prometheus.yml")
    assert status == 0, said


@pytest.mark.services
def test_a_stale_sync_alerts_at_once_and_one_that_never_succeeded_after_a_day(tmp_path):
    def firing(at, *alerts):
        samples = [{"labels": f'{{alertname="{name}", sync="{sync}"}}', "value": 1} for name, sync in alerts]
        query = 'count by (alertname, sync) (ALERTS{alertstate="firing"})'
        return {"expr": query, "eval_time": at, "exp_samples": samples}

    ages = {"fresh": "60", "stale": "200000", "never": "Inf"}
    stale, never = ("RowcallSyncIsStale", "stale"), ("RowcallSyncNeverSucceeded", "never")
    case = {
        "interval": "5m",
        "input_series": [
            {"series": f'rowcall_last_success_age_seconds{{sync="{sync}"}}', "values": " ".join([age] * 340)}
            for sync, age in ages.items()
        ],
        "promql_expr_test": [firing("1h", stale), firing("27h", stale, never)],
    }
    suite = {"rule_files": [str(EXAMPLES / "alerts.yml")], "evaluation_interval": "5m", "tests": [case]}
    (tmp_path / "suite.yml").write_text(yaml.safe_dump(suite))

    status, said = promtool("test", "rules", tmp_path / "suite.yml")

    assert status == 0, said
