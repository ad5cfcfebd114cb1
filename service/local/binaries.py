"""Finding a Postgres that can open the home's data: an installed one, else one from conda-forge."""

import importlib.util
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from ...records.errors import Unavailable
from .account import Account, postgres_account
from .home import Home, take_lock

OLDEST_POSTGRES = 14

# Packagers keep the server's programs off PATH. These are patterns below the file system's root.
POSTGRES_FOLDERS = (
    "usr/lib/postgresql/*/bin",  # Debian and Ubuntu
    "usr/pgsql-*/bin",  # RHEL and Fedora
    "opt/homebrew/opt/postgresql*/bin",  # Homebrew on Apple silicon
    "usr/local/opt/postgresql*/bin",  # Homebrew on Intel
    "home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)
CONDA_CHANNEL = "conda-forge"
DEFAULT_POSTGRES = 17
DOWNLOAD_SECONDS = 900


def find_postgres(home: Home) -> Path:
    """The folder that holds `initdb` and `postgres`, of the same major version as the home's data if it has any."""
    needed = _data_version(home)
    account = postgres_account()
    for folder in _installed():
        if _fits(folder, needed, account):
            return folder
    if _can_download(needed):
        folder = _downloaded(home, needed)
        if _fits(folder, needed, account):
            return folder
    raise Unavailable(_how_to_get(home, needed))


def version_of(program: Path, account: Account) -> tuple[int, ...]:
    """What `program --version` says, or an empty tuple if the account cannot run it."""
    try:
        answer = subprocess.run([program, "--version"], capture_output=True, cwd="/", check=False, **account)
    except OSError:
        return ()
    found = re.search(rb"\d+(\.\d+)*", answer.stdout)
    return tuple(int(part) for part in found[0].split(b".")) if found else ()


def _data_version(home: Home) -> int | None:
    try:
        return int((home.cluster / "PG_VERSION").read_text())
    except FileNotFoundError:
        return None


def _installed() -> Iterator[Path]:
    for entry in os.get_exec_path():
        if os.access(Path(entry, "initdb"), os.X_OK):
            yield Path(entry, "initdb").resolve().parent
    for pattern in POSTGRES_FOLDERS:
        yield from sorted(Path("/").glob(pattern), reverse=True)


def _fits(folder: Path, needed: int | None, account: Account) -> bool:
    version = version_of(folder / "postgres", account)
    return bool(version) and (version[0] == needed if needed else version[0] >= OLDEST_POSTGRES)


def _how_to_get(home: Home, needed: int | None) -> str:
    extra = "Rowcall's `local` extra (`pip install '.[local]'` in its folder), which downloads it"
    if needed:
        return (
            f"The data in {home.cluster} was written by Postgres {needed}, which is no longer installed. Install it "
            f"(`apt-get install postgresql-{needed}` or `brew install postgresql@{needed}`), or {extra}. "
            "To start afresh without that data, move the folder away."
        )
    return (
        f"The local stack needs Postgres {OLDEST_POSTGRES} or later, and found none. Install it (`apt-get install "
        f"postgresql`, `dnf install postgresql-server` or `brew install postgresql@17`), or {extra}. "
        "To use servers of your own, set ROWCALL_DATABASE_URL and ROWCALL_BROKER_URL."
    )


def _can_download(major: int | None) -> bool:
    return _marker(_prefix(major)).exists() or importlib.util.find_spec("rattler") is not None


def _downloaded(home: Home, major: int | None) -> Path:
    """The folder of conda-forge's Postgres programs, which are downloaded once for each user."""
    prefix = _prefix(major)
    if not _marker(prefix).exists():
        print(f"No suitable Postgres is installed, so Rowcall is downloading one to {prefix}.", file=sys.stderr)
        _download(home, prefix, major or DEFAULT_POSTGRES)
    # The interpreter can crash as py-rattler unloads, so the marker is the verdict and not the exit status.
    if not _marker(prefix).exists():
        raise Unavailable(
            f"Postgres {major or DEFAULT_POSTGRES} could not be downloaded from conda-forge. Check the network, or "
            f"install it with the system's package manager. The log is {home.log('download')}."
        )
    return prefix / "bin"


def _download(home: Home, prefix: Path, major: int) -> None:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    prefix.parent.chmod(0o755)
    if lock := take_lock(prefix.with_suffix(".lock"), wait_seconds=DOWNLOAD_SECONDS):
        with lock, home.log("download").open("wb") as log:
            if not _marker(prefix).exists():  # Another home may have fetched it during the wait.
                arguments = [CONDA_CHANNEL, f"postgresql {major}.*", str(prefix), str(_marker(prefix))]
                subprocess.run(
                    [sys.executable, "-P", "-m", f"{__package__}.conda_install", *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock.fileno()],
                    umask=0o022,
                    check=False,
                )


def cache_folder() -> Path:
    # Root's home is closed to the account that runs Postgres.
    if os.geteuid() == 0:
        return Path("/var/cache/rowcall")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "rowcall"


def _prefix(major: int | None) -> Path:
    return cache_folder() / f"postgresql-{major or DEFAULT_POSTGRES}"


def _marker(prefix: Path) -> Path:
    return prefix / "complete"
