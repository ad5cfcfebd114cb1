"""Telling the commands that wait on the local stack what a user's function raised. Nothing stores or logs it.

Each such command listens on a socket of its own, in the stack's private folder. A cluster's worker has no such folder.
"""

import os
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...config.environment import LOCAL_SOCKETS
from ...config.sync import Sync
from ...records.error_text import envelope, prepare
from ...store import database, operator_settings

_MAX_TEXT_BYTES = 1024
_MAX_MESSAGE_BYTES = 2048


def tell(sync: Sync, job_run_id: str, text: str, redact: Callable[[str], str]) -> None:
    """Send the text, redacted and clipped, unless the operator's blocklists bar it."""
    if not (text and (folder := os.environ.get(LOCAL_SOCKETS))):
        return
    with database.connection() as conn:
        settings = operator_settings.read(conn)
    if sync.connection in settings.blocked_connections or sync.workspace in settings.blocked_workspaces:
        return
    message = f"{job_run_id} {prepare(envelope(text), redact, _MAX_TEXT_BYTES)}".encode()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.setblocking(False)
        for listener in Path(folder).glob("terminal-*"):
            with suppress(OSError):  # Its command has gone, or has yet to read what came before.
                sender.sendto(message, str(listener))


@contextmanager
def listening(folder: Path) -> Iterator[Callable[[], dict[str, str]]]:
    """Lend a function that gives all that has been told so far, by job_run_id."""
    path, told = folder / f"terminal-{secrets.token_hex(3)}", dict[str, str]()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(path))
        listener.setblocking(False)

        def heard() -> dict[str, str]:
            with suppress(BlockingIOError):
                while True:
                    job_run_id, _, text = listener.recv(_MAX_MESSAGE_BYTES).decode().partition(" ")
                    told[job_run_id] = text
            return told

        try:
            yield heard
        finally:
            path.unlink(missing_ok=True)
