"""A `command` step: a program that runs with no shell, and cannot outlive its worker."""

import re
import subprocess
import threading
from contextlib import closing, suppress
from functools import partial
from io import BufferedReader
from typing import cast

from ...config.steps import Step
from ...records.errors import StepFailed
from ..context import Context
from .databases import Interrupter
from .http.templates import as_text
from .programs import Group, how_it_ended, masker, program_environment

_KEPT_BYTES = 2**17
_LONGEST_SECRET = 2**15
_GRACE_SECONDS = 3
_LAST_OUTPUT_SECONDS = 1  # A process that left the group may hold the pipe open.
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def run_command(step: Step, context: Context, interrupter: Interrupter) -> None:
    parameters = {f"{{{name}}}": as_text(value) for name, value in context.parameters.items()}

    def filled(text: str) -> str:
        return parameters[text] if text in parameters else str(context.secrets.resolve({"text": text})["text"])

    words, variables = list(map(filled, step.words)), {name: filled(text) for name, text in step.env.items()}
    with closing(Group(context.sync.directory)) as group:
        try:
            process = group.start(
                words, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, env=program_environment() | variables
            )
        except OSError as error:
            raise StepFailed(
                f"cannot be started: {error.strerror}. Install it where the workers run, or give its path"
            ) from None
        output = _Tail(cast(BufferedReader, process.stdout))
        try:
            with interrupter.armed(partial(_stop, process)):
                process.wait()
        finally:
            process.kill()
            process.wait()
    if process.returncode:
        mask = masker(variables, context.secrets)
        raise StepFailed(how_it_ended(process.returncode), mask(output.text()))


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Ask the program to end, and kill it if it does not do so soon."""
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)
    process.kill()


class _Tail:
    """Reads a pipe to its end on a thread, and keeps only the last of what came."""

    def __init__(self, pipe: BufferedReader) -> None:
        self._kept = b""
        self._reader = threading.Thread(target=self._read, args=(pipe,), name="step-output", daemon=True)
        self._reader.start()

    def _read(self, pipe: BufferedReader) -> None:
        with pipe:
            while piece := pipe.read1(_KEPT_BYTES):
                self._kept = (self._kept + piece)[-_KEPT_BYTES:]

    def text(self) -> str:
        self._reader.join(_LAST_OUTPUT_SECONDS)
        kept = self._kept
        if len(kept) == _KEPT_BYTES:  # The cut may have split a secret, which could then not be masked.
            kept = kept.partition(b"\n")[2].strip() or kept[_LONGEST_SECRET:]
        return _COLOUR.sub("", kept.decode(errors="surrogateescape")).strip()
