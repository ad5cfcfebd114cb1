"""Running a tap: its files, its output, and how it ended."""

import os
import re
import subprocess
import threading
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from ...records.errors import PermanentError, bad_configuration
from ...records.limits import MAX_REPLY_BYTES, MB
from ...records.redaction import redacted
from ...records.rows import to_json
from ..context import Context
from ..shared.programs import Group, how_it_ended, masker, program_environment, reap
from .settings import SingerSourceSettings

_MAX_LOGGED_LINE_BYTES = 2**16
_STDERR_WAIT_SECONDS = 5
_EXCEPTION = re.compile(rb"(?:\w{1,40}\.){0,8}([A-Z]\w{0,60}(?:Error|Exception))(?::|\s*$)")
_owner_only = partial(os.open, mode=0o600)


class TapFailed(PermanentError):
    """The tap ran, and did not exit with 0."""

    def __init__(self, returncode: int, message: str) -> None:
        super().__init__("source_refused", message)
        self.refused_its_arguments = returncode == 2


class Tap:
    def __init__(self, settings: SingerSourceSettings, context: Context, group: Group) -> None:
        self._settings = settings
        self._config = settings.config_with(context.parameters)
        self._group = group
        self._log = Path(context.sync.directory, settings.log) if settings.log else None
        self._exception = ""
        self.mask = masker(settings.config, context.secrets)
        self.name = f"The tap {Path(context.sync.source.settings['command'][0]).name}"

    def option(self, flag: str, content: object) -> list[str]:
        """Write `content` to a file that only this user can read, and return the flag with the file's path."""
        path = self._group.folder / f"{flag.strip('-')}.json"
        with open(path, "w", encoding="utf-8", opener=_owner_only) as file:
            file.write(to_json(content))
        return [flag, str(path)]

    def lines(self, *options: str) -> Generator[bytes, None, None]:
        """Run the tap and yield its output. Raises TapFailed unless it exits with 0."""
        process = self._start(options)
        assert process.stdout
        self._exception = ""
        listener = threading.Thread(target=self._listen, args=(process.stderr,), name="tap-stderr", daemon=True)
        listener.start()
        try:
            while line := process.stdout.readline(MAX_REPLY_BYTES):
                if len(line) == MAX_REPLY_BYTES:
                    raise PermanentError(
                        "limit_exceeded", f"{self.name} wrote a line of over {MAX_REPLY_BYTES // MB} MB."
                    )
                yield line
            returncode = process.wait()
        finally:
            reap(process)
        listener.join(_STDERR_WAIT_SECONDS)
        if returncode:
            raise TapFailed(returncode, f"{self.name} {how_it_ended(returncode)}{self._exception}. {self.advice}")

    @property
    def advice(self) -> str:
        if self._log:
            return f"Its own words are in {self._settings.log}, on the worker."
        return "Set `log: tap.log` on the source to keep its own words, and run again."

    def _start(self, options: tuple[str, ...]) -> subprocess.Popen[bytes]:
        settings = self._settings
        config = [] if settings.has_option("--config") else self.option("--config", self._config)
        environment = program_environment()
        try:
            if self._log:
                self._append_to_log("")
        except OSError as error:
            raise bad_configuration(f"The source's `log` cannot be written: {error.strerror}.") from None
        command = [*settings.command, *config, *options]
        try:
            return self._group.start(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, env=environment)
        except OSError as error:
            raise bad_configuration(
                f"{self.name} cannot be started: {error.strerror}. Install it where the workers run, or give its path."
            ) from None

    def _listen(self, stderr: IO[bytes]) -> None:
        """Copy stderr to the `log`. Only an exception's type is kept for messages, since a tap may print secrets."""
        starts_a_line = True
        with stderr:
            while piece := stderr.readline(_MAX_LOGGED_LINE_BYTES):
                is_cut = len(piece) == _MAX_LOGGED_LINE_BYTES and not piece.endswith(b"\n")
                if starts_a_line and (found := _EXCEPTION.match(piece)):
                    self._exception = f", after {found[1].decode()}"
                if starts_a_line and self._log:
                    with suppress(OSError):  # A full disk must not leave the tap waiting on its pipe.
                        self._append_to_log("(a line too long to keep)\n" if is_cut else piece.decode(errors="replace"))
                starts_a_line = not is_cut

    def _append_to_log(self, text: str) -> None:
        assert self._log
        with open(self._log, "a", encoding="utf-8", errors="replace", opener=_owner_only) as file:
            file.write(redacted(text, self.mask))
