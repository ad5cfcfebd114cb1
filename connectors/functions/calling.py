"""Calling a user's function in a process of its own.

There its modules are new on every run and apart from other projects', and nothing that it does can harm the worker.
"""

import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import IO, Any

from ...records.errors import (
    REFUSED,
    UNAVAILABLE,
    FunctionFailed,
    PermanentError,
    Side,
    TransientError,
    bad_configuration,
)
from ...records.limits import MAX_REPLY_BYTES, MB
from ...records.rows import parse_input, to_json
from ..shared.programs import Group, how_it_ended, reap

_EXIT_SECONDS = 10
_LAST_OUTPUT_SECONDS = 1  # A process that left the group may hold the pipe open.
_MAX_LOGGED_LINE_BYTES = MB


class Host:
    """A process that runs users' functions, one call at a time."""

    def __init__(self, side: Side, directory: str, mask: Callable[[str], str]) -> None:
        self._side: Side = side
        self._mask = mask
        self._group = Group(directory)
        command = [sys.executable, "-P", "-m", f"{__package__}.host", directory]
        self._process = self._group.start(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
        self._listener = threading.Thread(target=_copy_to_log, args=(self._process.stderr, mask), daemon=True)
        self._listener.start()

    def call(self, function: str, **request: Any) -> Iterator[tuple[str, Any, int]]:
        """Call a function, and yield each answer's tag, body and size. Raises unless the function finishes."""
        process, who = self._process, f"The {self._side}'s function {function}"
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            process.stdin.write(to_json(request | {"function": function}).encode() + b"\n")
            process.stdin.flush()
        while (line := process.stdout.readline(MAX_REPLY_BYTES)).endswith(b"\n"):
            tag, _, text = line.partition(b" ")
            try:
                body = parse_input(text)
            except RecursionError:
                raise PermanentError("limit_exceeded", f"{who} gave a row that is nested too deeply.") from None
            match tag:
                case b"done":
                    return
                case b"again":
                    wait = timedelta(seconds=float(body)) if body else None
                    raise TransientError(UNAVAILABLE[self._side], f"{who} raised TryAgain.", retry_after=wait)
                case b"misused":
                    raise bad_configuration(f"{who} {body}")
                case b"failed":
                    message = f"{who} {body[0]} Mend it, then resume the run."
                    raise FunctionFailed(REFUSED[self._side], message, self._mask(body[1]))
            yield tag.decode(), body, len(line)
        if len(line) == MAX_REPLY_BYTES:
            raise PermanentError("limit_exceeded", f"{who} gave a row of over {MAX_REPLY_BYTES // MB} MB. Split it.")
        raise PermanentError(
            REFUSED[self._side],
            f"{who} did not finish: its process {how_it_ended(process.wait())}. The worker's log has its output.",
        )

    def interrupt(self) -> None:
        self._group.close()

    def finish(self) -> None:
        """Between calls: let the process flush its files and run its exit handlers."""
        assert self._process.stdin
        with suppress(subprocess.TimeoutExpired, OSError):
            self._process.stdin.close()
            self._process.wait(_EXIT_SECONDS)

    def close(self) -> None:
        self._group.close()
        reap(self._process)
        self._listener.join(_LAST_OUTPUT_SECONDS)


def _copy_to_log(output: IO[bytes], mask: Callable[[str], str]) -> None:
    """Copy what a function prints to the worker's log, with the sync's secrets masked."""
    starts_a_line = True
    with output:
        while piece := output.readline(_MAX_LOGGED_LINE_BYTES):
            # A cut could fall inside a secret, so no part of such a line is kept.
            is_cut = len(piece) == _MAX_LOGGED_LINE_BYTES and not piece.endswith(b"\n")
            if starts_a_line:
                text = "(a line too long to keep)\n" if is_cut else mask(piece.decode(errors="replace"))
                with suppress(OSError), open(2, "wb", closefd=False) as log:  # A full disk must not block the function.
                    log.write(text.encode())
            starts_a_line = not is_cut
