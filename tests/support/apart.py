"""Programs and libraries that are installed in environments of their own."""

import fcntl
import subprocess

from .paths import ROOT


def installed_apart(name):
    """The environment's folder, once it is installed."""
    (ROOT / "build").mkdir(exist_ok=True)
    with (ROOT / "build" / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run([ROOT / "scripts/install-missing.sh", name], check=True)
    return ROOT / "build" / name


def with_frame_libraries():
    """The variable with which Rowcall's own Python finds pandas and Polars."""
    [packages] = installed_apart("frames").glob("lib/*/site-packages")
    return {"PYTHONPATH": str(packages)}
