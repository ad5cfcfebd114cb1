"""Calling a user's function in a process of its own.

There its modules are new on every run and apart from other projects', and nothing that it does can harm the worker.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any

from ...records.errors import REFUSED, UNAVAILABLE, PermanentError, Side, TransientError, bad_configuration
from ...records.limits import MAX_REPLY_BYTES, MB
from ...records.rows import parse_input, to_json
from ..shared.programs import Group, how_it_ended, reap

_EXIT_SECONDS = 10


class Host:
    """A process that runs users' functions, one call at a time."""

    def __init__(self, side: Side, directory: str) -> None:
        self._side: Side = side
        self._group = Group(directory)
        command = [sys.executable, "-P", "-m", f"{__package__}.host", directory]
        self._process = self._group.start(command, stdin=subprocess.PIPE)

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
                    raise PermanentError(REFUSED[self._side], f"{who} {body} Mend it, then resume the run.")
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
