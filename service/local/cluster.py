"""Making the Postgres data directory, whole or not at all."""

import locale
import os
import shutil
from contextlib import suppress
from pathlib import Path

from ...records.disk import sync_folder
from ...records.errors import Unavailable
from .account import lend, postgres_account
from .child import Child, outlast_predecessor
from .home import Home

ROLE = "rowcall"
STORE = "rowcall"
WAREHOUSE = "warehouse"

_SETTINGS = """
# Rowcall's settings, for bulk loads on a machine that has other work too.
max_connections = 200
shared_buffers = 256MB
work_mem = 16MB
maintenance_work_mem = 256MB
wal_level = minimal
max_wal_senders = 0
max_wal_size = 2GB
checkpoint_timeout = 15min
jit = off

# The text of an error or a statement can quote a user's rows, so neither is logged.
log_min_messages = log
log_min_error_statement = panic
log_error_verbosity = terse
log_checkpoints = off
logging_collector = off
"""


def postgres_environment() -> dict[str, str]:
    """None of the user's secrets or PG* settings reach Postgres."""
    inherited = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    return {**inherited, "LC_ALL": "C", "TZ": "UTC"}


def create_cluster(home: Home, programs: Path) -> None:
    """Build the cluster aside without syncing, sync it once, and only then give it its name."""
    draft = home.cluster.with_suffix(".new")
    with outlast_predecessor(home, "postgres"), suppress(FileNotFoundError):
        shutil.rmtree(draft)
    account = postgres_account()
    with lend(draft, account) as (data, descriptor):

        def run(program: str, *arguments: str, script: str = "") -> None:
            child = Child(
                home,
                "postgres",
                [programs / program, *arguments],
                environment=postgres_environment(),
                account=account,
                descriptors=[descriptor],
                script=script.encode(),
            )
            if not child.finish():
                raise Unavailable(
                    f"Postgres could not create its data in {home.stack}. Check that the disk is local and has room, "
                    f"or set ROWCALL_HOME to another folder. The log is {home.log('postgres')}."
                )

        # Trust is safe: there is no TCP port, and the socket is in a folder that only this user can enter.
        access = (f"--username={ROLE}", "--auth-local=trust", "--auth-host=reject")
        text = ("--encoding=UTF8", "--locale=C", f"--lc-ctype={_utf8_locale()}")
        run("initdb", "--no-sync", "-D", data, *access, *text)
        databases = f"CREATE DATABASE {STORE}\nCREATE DATABASE {WAREHOUSE}\n"
        run("postgres", "--single", "-F", "-c", "exit_on_error=on", "-D", data, "postgres", script=databases)
        with (draft / "postgresql.conf").open("a") as configuration:
            configuration.write(_SETTINGS)
        run("initdb", "--sync-only", "-D", data)
    draft.rename(home.cluster)
    sync_folder(home.stack)


def _utf8_locale() -> str:
    """A locale in which `upper`, `lower` and ILIKE know letters beyond ASCII, if the machine has one."""
    for name in ("C.UTF-8", "en_US.UTF-8"):
        with suppress(locale.Error):
            locale.setlocale(locale.LC_CTYPE, name)
            return name
    return "C"
