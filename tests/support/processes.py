"""Child processes that the tests start, watch and end."""

import os
import signal
import subprocess
import time
from contextlib import suppress

import psutil

from .forks import ForkedPopen

PATIENCE_SECONDS = 60


def wait_until(condition, what):
    """It looks less often as time passes, since a look may cost a new connection to Postgres."""
    started = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - started
        assert waited < PATIENCE_SECONDS, f"Gave up waiting for {what}."
        time.sleep(min(0.01 + waited / 20, 0.05))
    return result


def wait_until_still(pid):
    """SIGSTOP takes hold only once one thread is given the processor, and until then the others run on."""
    with suppress(psutil.NoSuchProcess):
        still = (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
        wait_until(lambda: psutil.Process(pid).status() in still, "a process to freeze")


def child_environment(variables=None):
    """This process's environment, less what would steer Rowcall, plus `variables`. A value of None unsets one."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("ROWCALL_")
        and not name.lower().endswith("_proxy")
        and name != "PYTHONDONTWRITEBYTECODE"  # Or every child compiles its libraries afresh.
    }
    return {name: value for name, value in (inherited | (variables or {})).items() if value is not None}


class Process:
    """A command in a process group of its own, with its output in a file. It can be started again once it has ended."""

    def __init__(self, command, log_file, *, variables=None, **popen_options):
        self._command = [str(word) for word in command]
        self._log_file = log_file
        self._options = {"env": child_environment(variables), "cwd": log_file.parent} | popen_options
        self._popen = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        with self._log_file.open("ab") as log:
            self._log_start = log.tell()
            self._popen = ForkedPopen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, **self._options
            )
        return self

    @property
    def pid(self):
        return self._popen.pid

    @property
    def running(self):
        return self._popen is not None and self._popen.poll() is None

    def log(self):
        """What was written since the last start."""
        return self._log_file.read_bytes()[self._log_start :].decode(errors="replace")

    def wait_until(self, condition, what):
        def met():
            assert self.running, f"{self._command[0]} exited before {what}:\n{self.log()}"
            return condition()

        return wait_until(met, what)

    def wait_for_log(self, text):
        self.wait_until(lambda: text in self.log(), f"{text!r} was logged")

    def signal_group(self, number):
        """After a SIGSTOP, it returns once the group is frozen."""
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)
        if number == signal.SIGSTOP:
            for pid in psutil.pids():
                with suppress(ProcessLookupError, PermissionError):
                    if os.getpgid(pid) == self.pid:
                        wait_until_still(pid)

    def stop(self, number=signal.SIGKILL):
        if self._popen is not None:
            self.signal_group(number)
            self._popen.wait(PATIENCE_SECONDS)
            self._popen = None
