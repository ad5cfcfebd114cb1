"""Has a worker's process signal itself at the point that a file in the project's folder names."""

import os
from contextlib import suppress
from pathlib import Path

from rowcall.connectors.shared.tables import PUBLISHING
from rowcall.connectors.sql.destination import linking
from rowcall.connectors.sql.destination.staging import Ledger, Staging

_folder = None


def reach(point):
    with suppress(FileNotFoundError):
        sprung = (_folder / point).rename(_folder / f"sprung.{os.getpid()}")
        os.kill(os.getpid(), int(sprung.read_text()))


def after(owner, name):
    def install(hook):
        real = getattr(owner, name)

        def wrapper(*args):
            real(*args)
            hook(*args)

        setattr(owner, name, wrapper)

    return install


@after(Staging, "__init__")
def _opened(staging, dialect):
    global _folder
    _folder = Path(dialect.context.sync.directory)


@after(Ledger, "save")
def _saved(ledger, conn, line, saved):
    reach("before_commit" if line == PUBLISHING else "writing")


@after(linking._Group, "publish")
def _committed(*_):
    reach("after_commit")
