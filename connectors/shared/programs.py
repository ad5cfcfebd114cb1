"""Running a user's program so that it cannot outlive its worker, and reading rows from one."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Any, Generic, TypeVar

from ...config.references import strings_in
from ...config.secrets import MASK, Secrets
from ...records.poison import Poison
from ...records.rows import Row
from ...records.sources import Chunk
from ..context import Context
from .databases import Interrupter, gathered

Item = tuple[Row | Poison, int]  # With its size in bytes.
Settings = TypeVar("Settings")

_GUARD = 'read _; /bin/rm -rf -- "$0"; kill -s KILL 0'


class Group:
    """A process group and a private folder, which both go when this is closed or the worker dies, however it dies.

    The group's leader is a shell that does nothing but wait on a pipe from the worker.
    """

    def __init__(self, directory: str) -> None:
        # A cluster's workers need no copy of the project's folder, where all that they run is installed.
        self._directory = directory if Path(directory).is_dir() else None
        self.folder = Path(tempfile.mkdtemp(prefix="rowcall-"))
        self._leader = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, self.folder], stdin=subprocess.PIPE, env={}, process_group=0
        )

    def start(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, cwd=self._directory, process_group=self._leader.pid, **options
        )

    def close(self) -> None:
        """Kill the group and remove the folder. Any thread may call this, and more than once."""
        assert self._leader.stdin
        self._leader.stdin.close()
        self._leader.wait()


def program_environment() -> dict[str, str]:
    """The worker's environment less Rowcall's own variables, with the programs installed beside Rowcall on the PATH."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ROWCALL_")}
    return environment | {"PATH": os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])}


def masker(config: dict[str, Any], secrets: Secrets) -> Callable[[str], str]:
    """A function that masks the sync's secrets in one line of a program's output.

    A secret of several lines, such as a private key, would never match whole, so each of its lines is masked.
    """
    lines = [line for text in strings_in(config) if "\n" in text for line in text.split() if len(line) > 8]

    def mask(text: str) -> str:
        text = secrets.redact(text)
        for line in lines:
            text = text.replace(line, MASK)
        return text

    return mask


def reap(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError):
            pipe.close()


def how_it_ended(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-returncode).name}"
    return f"was killed by signal {-returncode}"


class ProgramSource(Generic[Settings]):
    """A source that reads a program's output. That is one slice, which can only start over."""

    def __init__(self, settings: Settings, context: Context) -> None:
        self._settings = settings
        self._context = context
        self._interrupter = Interrupter()

    def plan(self, lanes: int) -> list[bytes]:
        return [b"start"]

    def close(self) -> None:
        self._interrupter.interrupt()


def chunks_of(items: Iterable[Item], chunk_rows: int) -> Iterator[Chunk]:
    """Gather a program's rows and poison into chunks. `items` must raise unless it has met its end."""
    for some, size, done in gathered(items, chunk_rows, itemgetter(1)):
        rows = [item for item, _ in some if isinstance(item, dict)]
        poison = [item for item, _ in some if isinstance(item, Poison)]
        yield Chunk(rows=rows, poison=poison, size=size, checkpoint=None, done=done)
