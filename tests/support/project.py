"""A project file, the ways to run it, and the table that it fills."""

import json
import os
import pty
import subprocess
import uuid
from contextlib import chdir, contextmanager, suppress
from unittest import mock

import pytest
import yaml

import rowcall

from .cluster import ROWCALL
from .forks import ForkedPopen
from .processes import PATIENCE_SECONDS, child_environment

QUICK_RETRY = {"attempts": 3, "max_wait": "50ms"}


class Project:
    def __init__(self, directory, cluster, warehouse):
        self.file = directory / "rowcall.yaml"
        self.cluster = cluster
        self.warehouse = warehouse
        self._commands = []
        self.rename()

    def rename(self):
        """Take a sync name and a table name that nothing has used."""
        unique = uuid.uuid4().hex[:12]
        self.sync, self.table = f"sync_{unique}", f"table_{unique}"

    def define(self, source, *, mode="append", destination=None, **sync_keys):
        """Write a project of one sync. `destination` adds to the usual block, and a sync key of None is left out."""
        destination = {"type": "postgres", "url": self.warehouse.url, "table": self.table} | (destination or {})
        sync = {"source": source, "destination": destination, "mode": mode, "retry": QUICK_RETRY} | sync_keys
        self.write({"syncs": {self.sync: {name: value for name, value in sync.items() if value is not None}}})

    def write(self, content):
        """Write the whole file, from text or from a dict."""
        self.file.write_text(content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False))

    def run(self, sync=None, **options):
        """Call `rowcall.run` in this process, and return the receipt."""
        with mock.patch.dict(os.environ, child_environment(self.cluster.variables), clear=True):
            return rowcall.run(sync or self.sync, file=self.file, **options)

    def sync_rows(self, source, destination=None, **sync_keys):
        """Call `rowcall.sync` in this process and the project's directory. By default it appends to the usual table."""
        destination = destination or {"type": "postgres", "url": self.warehouse.url, "table": self.table}
        with (
            mock.patch.dict(os.environ, child_environment(self.cluster.variables), clear=True),
            chdir(self.file.parent),
        ):
            return rowcall.sync(source, destination, **{"mode": "append", "retry": QUICK_RETRY} | sync_keys)

    def verify(self, sync=None, **options):
        """Call `rowcall.verify` in this process, with `keys`, and return its result even if it failed."""
        with mock.patch.dict(os.environ, child_environment(self.cluster.variables), clear=True):
            try:
                return rowcall.verify(sync or self.sync, file=self.file, keys=True, **options)
            except rowcall.RunFailed as failure:
                return failure.receipt["verification"]

    def run_to_failure(self, sync=None, **options):
        """The receipt of a run that must not succeed."""
        with pytest.raises(rowcall.RunFailed) as failure:
            self.run(sync, **options)
        return failure.value.receipt

    def run_to_any_end(self, sync=None, **options):
        try:
            return self.run(sync, **options)
        except rowcall.RunFailed as failure:
            return failure.receipt

    def start_command(self, *arguments, variables=None):
        """Start `rowcall` in the project's directory, and return at once."""
        command = Command(arguments, self.file.parent, self.cluster.variables | (variables or {}))
        self._commands.append(command)
        return command

    def command(self, *arguments, variables=None):
        """Run `rowcall` in the project's directory to its end."""
        return self.start_command(*arguments, variables=variables).finish()

    @contextmanager
    def start_on_a_terminal(self, *arguments, variables=None):
        """Start `rowcall` on a terminal. Gives the process, and the descriptor from which to read what it shows."""
        screen, terminal = pty.openpty()
        environment = child_environment(self.cluster.variables | (variables or {}))
        options = {"cwd": self.file.parent, "env": environment, "stdout": terminal, "stderr": terminal}
        with subprocess.Popen([*ROWCALL, *map(str, arguments)], **options) as command:
            os.close(terminal)
            yield command, screen
        os.close(screen)

    def on_a_terminal(self, *arguments, variables=None):
        """Run `rowcall` to its end on a terminal. Returns its exit code and all that it showed."""
        shown = b""
        with self.start_on_a_terminal(*arguments, variables=variables) as (command, screen), suppress(OSError):
            while chunk := os.read(screen, 65536):  # Linux raises at the end.
                shown += chunk
        return command.returncode, shown.decode()

    def rows(self, order_by="id"):
        """The destination table as dicts, or None if it does not exist."""
        return self.warehouse.rows(self.table, order_by)

    def close(self):
        for command in self._commands:
            with command:
                command.kill()


class Command(ForkedPopen):
    """After `finish`, it has `returncode`, `out`, `err` and, if it was given `--json`, `receipt`."""

    def __init__(self, arguments, directory, variables):
        super().__init__(
            [*ROWCALL, *map(str, arguments)],
            cwd=directory,
            env=child_environment(variables),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self):
        self.out, self.err = self.communicate(timeout=PATIENCE_SECONDS)
        return self

    @property
    def receipt(self):
        assert self.out, f"The command exited {self.returncode} and printed no receipt:\n{self.err}"
        return json.loads(self.out)
