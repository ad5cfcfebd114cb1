import json

import pytest
import yaml

from rowcall.config.operator import OperatorSettings, parse_setting
from rowcall.records.errors import UsageError

DEFAULTS = {
    "capture_error_detail": False,
    "blocked_connections": [],
    "blocked_workspaces": [],
    "max_error_length": 2048,
    "keep_decisions": "24h",
    "keep_error_text": "72h",
    "keep_runs": "30d",
}


@pytest.fixture
def cluster(private_cluster):
    return private_cluster(workers=0)


def shown(project):
    return json.loads(project.command("settings", "--json").out)


def test_settings_start_at_their_defaults_and_a_bad_one_changes_nothing(project):
    refused = project.command("settings", "set", "capture_error_details", "true")
    assert (refused.returncode, "Did you mean `capture_error_detail`?" in refused.err) == (2, True)
    assert shown(project) == DEFAULTS


def test_lists_are_set_with_commas_and_emptied_with_nothing(project):
    changed = project.command("settings", "set", "blocked_connections", "db:crm, db:ads,", "--json")
    assert json.loads(changed.out) == DEFAULTS | {"blocked_connections": ["db:crm", "db:ads"]}
    assert json.loads(project.command("settings", "--json", "set", "blocked_connections", "").out) == DEFAULTS


def test_init_opts_its_example_in_and_prints_a_switch_that_works(project):
    [switch] = [line.split() for line in project.command("init").out.splitlines() if "rowcall settings" in line]
    assert [sync["capture_errors"] for sync in yaml.safe_load(project.file.read_text())["syncs"].values()] == [True]
    table = project.command(*switch[1:]).out
    assert ["capture_error_detail", "true"] in [line.split() for line in table.splitlines()]


@pytest.mark.parametrize(
    ("name", "text", "advice"),
    [
        ("capture_error_detail", "maybe", "true or false"),
        ("capture_error_detail", "", "true or false"),
        *(("max_error_length", text, "from 1 to 65,536") for text in ("0", "-1", "65537", "2kb", "1.5", "9" * 5000)),
        *(("blocked_connections", text, "SOURCE_ID:DESTINATION_ID") for text in ("crm", "db:", "db: crm", "a:b c:d")),
        ("blocked_workspaces", "caf\udce9", "cannot be printed"),
        *(("keep_runs", text, "a duration such as") for text in ("soon", "-1d", "99999d", "")),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_bad_value_is_refused_with_what_was_expected(name, text, advice):
    with pytest.raises(UsageError, match=advice):
        parse_setting(name, text)


@pytest.mark.parametrize("text", ["500ms", "1500ms", "90s", "15m", "72h", "100h", "30d"])
def test_an_age_is_shown_as_it_was_written(text):
    assert OperatorSettings(keep_runs=parse_setting("keep_runs", text)).as_written()["keep_runs"] == text
