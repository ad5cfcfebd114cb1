"""A throwaway PgBouncer in front of one database."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from .postgres import Database
from .processes import Process


@contextmanager
def running_pgbouncer(postgres, database, *settings, mode="transaction"):
    """Yields the database as its clients reach it through the pooler."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    assert program, "These tests need `pgbouncer`. `make test-services` installs it."
    server = conninfo_to_dict(database.url)
    with tempfile.TemporaryDirectory(prefix="rowcall-pgbouncer-") as name:
        directory = Path(name)
        directory.chmod(0o777)  # Like Postgres, it refuses to run as root.
        lines = ["[databases]", f"pooled = host={server['host']} dbname={server['dbname']} user={server['user']}"]
        lines += ["[pgbouncer]", f"unix_socket_dir = {name}", "listen_port = 5432", "auth_type = any"]
        (directory / "ini").write_text("\n".join([*lines, f"pool_mode = {mode}", *settings, ""]))
        with Process([program, "ini"], directory / "log", **postgres.owner) as process:
            process.wait_for_log("process up")
            yield Database(f"postgresql://{server['user']}@/pooled?host={name}")
