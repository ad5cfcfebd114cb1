"""Starting `rowcall` as a real process without paying for its imports, which are most of a short command's time."""

import atexit
import json
import os
import select
import socket
import subprocess
import sys
import threading
from functools import cache
from pathlib import Path

ROWCALL = [sys.executable, "-m", "rowcall"]
READ_AT_START = ("PYTHON", "LD_", "MALLOC_", "LANG", "LC_", "TZ", "OPENSSL_", "PSYCOPG_", "COVERAGE_")


class ForkedPopen(subprocess.Popen):
    """A `Popen` whose process is forked by `fork_server.py`, if it is `rowcall` and a fork would behave the same.

    It needs `cwd`, `env` and all three streams. Set FRESH_PROCESSES=1 to start a new interpreter every time.
    """

    def __init__(self, command, *, cwd, env, start_new_session=False, **options):
        self._request = self._report = None
        self._waiting = threading.Lock()
        if _can_fork(command, env, options):
            self._request = {
                "arguments": command[len(ROWCALL) :],
                "directory": str(Path(cwd).absolute()),
                "environment": {name: os.fspath(value) for name, value in env.items()},
                "new_session": start_new_session,
            }
        super().__init__(command, cwd=cwd, env=env, start_new_session=start_new_session, **options)

    def _execute_child(self, *arguments):
        if not self._request:
            return super()._execute_child(*arguments)
        pipes = arguments[10:16]
        stdin, _, _, stdout, _, stderr = pipes
        self._report, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            socket.send_fds(_server(), [json.dumps(self._request).encode()], [theirs.fileno(), stdin, stdout, stderr])
        self._close_pipe_fds(*pipes)
        self.pid = self._next_report()
        return None

    def poll(self):
        return self._exit_code(0) if self._request else super().poll()

    def wait(self, timeout=None):
        if not self._request:
            return super().wait(timeout)
        if self._exit_code(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def _exit_code(self, timeout):
        if self.returncode is None:
            poller = select.poll()
            poller.register(self._report, select.POLLIN)
            if poller.poll(None if timeout is None else max(timeout, 0) * 1000):
                with self._waiting:
                    if self.returncode is None:
                        self.returncode = self._next_report()
        return self.returncode

    def _next_report(self):
        report = self._report.recv(32)
        assert report, "The fork server has ended. Its error is in the output of the first test that used it."
        return int(report)

    def __del__(self):
        if self._report:
            self._report.close()
        super().__del__()


def _can_fork(command, environment, options):
    return (
        sys.platform == "linux"
        and not os.environ.get("FRESH_PROCESSES")
        and command[: len(ROWCALL)] == ROWCALL
        and options.keys() <= {"stdin", "stdout", "stderr", "text"}
        and _read_at_start(environment) == _read_at_start(_SERVER_ENVIRONMENT)
    )


def _read_at_start(environment):
    return {name: value for name, value in environment.items() if name.startswith(READ_AT_START)}


_SERVER_ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


@cache
def _server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, "-P", Path(__file__).with_name("fork_server.py")]
        server = subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, env=_SERVER_ENVIRONMENT, cwd="/")
    atexit.register(server.communicate)
    atexit.register(ours.close)
    return ours
