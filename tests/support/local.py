"""A project whose commands name no cluster, and ways to look at the stack that they start."""

import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import yaml

from rowcall.connectors.testing import PagedApi, numbered_rows
from rowcall.service.local import attach, binaries
from rowcall.service.local.home import Home

from .postgres import Database
from .processes import child_environment, wait_until
from .project import Command

ROWS = numbered_rows(100)

HOLDER = """
import sys
from pathlib import Path
from rowcall.service.local import attach

with attach(Path(sys.argv[1]), worker=sys.argv[2] == "True") as stack:
    print(stack.warehouse_url, flush=True)
    sys.stdin.read()
"""


class LocalProject:
    """One sync, `orders`, from an API that wants ${SHOP_TOKEN} into the local warehouse."""

    def __init__(self, directory, api):
        self.directory = directory
        self.home = directory / ".rowcall"
        self.api = api
        self._started = []
        source = api.source("offset", size=20) | {"auth": {"type": "bearer", "token": "${SHOP_TOKEN}"}}
        syncs = {
            name: {
                "source": source,
                "destination": {"type": "postgres", "url": "${ROWCALL_LOCAL_URL}", "table": name},
                "mode": "append",
            }
            for name in ("orders", "refunds")
        }
        (directory / "rowcall.yaml").write_text(yaml.safe_dump({"syncs": syncs}))

    def start(self, *arguments, **variables):
        command = Command(arguments, self.directory, {"SHOP_TOKEN": "first-secret"} | variables)
        self._started.append(command)
        return command

    def command(self, *arguments, **variables):
        return self.start(*arguments, **variables).finish()

    def popen(self, command, variables=None, **options):
        environment = child_environment({"SHOP_TOKEN": "first-secret"} | (variables or {}))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(command, cwd=self.directory, env=environment, text=True, **pipes, **options)
        self._started.append(process)
        return process

    def hold(self, *, worker=False, **options):
        """Start a process that prints the warehouse's URL once attached, and leaves when its input closes."""
        return self.popen([sys.executable, "-c", HOLDER, self.home, str(worker)], **options)

    def stall_api(self):
        """Hold back every page after the first. Returns events: one has been asked for, and they may go."""
        reached, released = threading.Event(), threading.Event()

        def stall(request):
            if self.api.start_of(request) == 0:
                return None
            reached.set()
            return replace(self.api.page(request), held_until=released)

        self.api.on_request(stall)
        return reached, released

    def has_every_row(self, table="orders"):
        with attach(self.home, worker=False) as stack:
            return Database(stack.warehouse_url).rows(table) == ROWS

    def processes(self, word=""):
        """The stack's processes, known by having one of its logs or locks open, whose command holds `word`."""
        stack, found = str(self.home.resolve() / "stack"), []
        commands = {os.getpid(), *(process.pid for process in self._started)}
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if (
                    process.pid not in commands
                    and word in " ".join(process.cmdline())
                    and any(file.path.startswith(stack) for file in process.open_files())
                ):
                    found.append(process)
        return found

    def supervisor(self):
        (process,) = self.processes("-m rowcall.service.local")
        return process

    def server(self, word):
        """The supervisor's own child whose command holds `word`, or None."""
        supervisor = self.supervisor().pid
        with suppress(psutil.NoSuchProcess):
            return next((process for process in self.processes(word) if process.ppid() == supervisor), None)

    def socket_folder(self):
        return Path((self.home / "stack" / "sockets.path").read_text())

    def wait_until_stopped(self):
        wait_until(lambda: not self.processes(), "the stack to stop")

    def close(self):
        for process in self._started:
            with process:
                process.kill()
        for supervisor in self.processes("-m rowcall.service.local"):
            with suppress(psutil.NoSuchProcess):
                supervisor.terminate()
        self.wait_until_stopped()
        with suppress(FileNotFoundError):
            shutil.rmtree(self.socket_folder())  # A killed supervisor leaves it for the next one.


@contextmanager
def local_project(directory):
    directory.mkdir(parents=True, exist_ok=True)
    with PagedApi(ROWS) as api:
        project = LocalProject(directory, api)
        yield project
        project.close()


def programs_without_redis(folder):
    """A PATH on which the stack finds Postgres, and so takes the file transport."""
    programs = folder / "bin"
    programs.mkdir()
    (programs / "initdb").symlink_to(binaries.find_postgres(Home(folder / ".rowcall")) / "initdb")
    return str(programs)
