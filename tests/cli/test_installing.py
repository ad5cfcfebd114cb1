"""The package as users get it: built from a copy of the repository, and run from somewhere else."""

import json
import shutil
import subprocess
import sys
import zipfile

from support.paths import ROOT
from support.processes import child_environment


def run(*command, cwd, **variables):
    environment = {name: value for name, value in child_environment({}).items() if not name.startswith("ROWCALL_")}
    done = subprocess.run(command, cwd=cwd, env=environment | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_wheel_holds_only_rowcall_and_runs_the_demo_outside_the_checkout(tmp_path):
    source, site, elsewhere = tmp_path / "source", tmp_path / "site", tmp_path / "elsewhere"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=source)
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"rowcall"}
        wheel.extractall(site)
    # A user's own `config` and `tasks` must not be mistaken for Rowcall's.
    elsewhere.mkdir()
    for name in ("config.py", "tasks.py"):
        (elsewhere / name).write_text("raise SystemExit('the wrong module')")

    def rowcall(*arguments):
        return run(sys.executable, *arguments, cwd=elsewhere, PYTHONPATH=str(site))

    assert rowcall("-c", "import rowcall.tasks; print(rowcall.tasks.__file__)").startswith(str(site))
    counts = json.loads(rowcall("-m", "rowcall", "demo", "--json"))["counts"]
    assert (counts["delivered"], counts["failed"]) == (4999, 1)
    assert json.loads(rowcall("-m", "rowcall", "sql", "select count(*) from demo_orders", "--json")) == {"count": 4999}
