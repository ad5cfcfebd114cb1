"""Follows docs/tutorial.md on a local stack, and compares what each command prints with what the page shows."""

import re
import shlex

import yaml

from rowcall.service.demo import SERVE_PORT, demo_api
from support.local import local_project
from support.paths import ROOT

BLOCKS = re.findall(r"(?ms)^```(console|yaml)\n(.*?)^```", (ROOT / "docs" / "tutorial.md").read_text())
VARYING = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}|after [\d.]+s|2\S+Z(?=  )")  # Run ids, durations and times of day.


def assert_prints(printed, shown):
    """A last line of `...` stands for output that the page leaves out."""
    printed, shown = (VARYING.sub("*", text).splitlines() for text in (printed, shown))
    if shown[-1] == "...":
        printed = [*printed[: len(shown) - 1], "..."]
    assert printed == shown


def test_the_tutorial_can_be_followed(tmp_path):
    with demo_api() as api, local_project(tmp_path) as project:
        file = tmp_path / "rowcall.yaml"
        file.unlink()
        assert project.hold(worker=True).stdout.readline()  # Saves starting the stack for each command.
        ended = None
        for language, text in BLOCKS:
            if language == "console":
                for command, shown in re.findall(r"(?m)^\$ (.+)\n((?:(?!\$ ).*\n)+)", text):
                    if command == "echo $?":
                        assert_prints(str(ended.returncode), shown)
                    else:
                        ended = project.command(*shlex.split(command.removeprefix("rowcall ")))
                        assert_prints(ended.out or ended.err, shown)
            elif text.startswith(" "):  # Lines to add to the file.
                file.write_text(file.read_text() + text)
            else:  # The file that `init` wrote. The API is on a free port here, since its usual one may be taken.
                assert yaml.safe_load(file.read_text()) == yaml.safe_load(text)
                file.write_text(file.read_text().replace(f":{SERVE_PORT}", f":{api.port}"))
        assert project.command("sql", "select count(*) from orders", "--json").receipt == {"count": 5000}
