"""Full disks. Where nothing may be mounted, a limit on the size of files makes the kernel refuse writes instead."""

import resource
import subprocess
from contextlib import contextmanager, suppress


class Disk:
    def __init__(self, folder, *, will_fill):
        self.folder = folder
        folder.mkdir()
        self.is_mounted = will_fill and _mount(folder)

    @contextmanager
    def full(self, writers):
        with self._ballast() if self.is_mounted else _limited(writers):
            yield

    def close(self):
        if self.is_mounted:
            subprocess.run(["umount", "--lazy", self.folder], check=True)

    @contextmanager
    def _ballast(self):
        ballast = self.folder / "ballast"
        with suppress(OSError), ballast.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(2**20))
        try:
            yield
        finally:
            ballast.unlink()


def _mount(folder):
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "rowcall-chaos", folder]
    return subprocess.run(mount, capture_output=True).returncode == 0


@contextmanager
def _limited(processes):
    def limit(size):
        for process in processes:
            if process.is_running():
                with suppress(ProcessLookupError):
                    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, usual[1]))

    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    limit(0)
    try:
        yield
    finally:
        limit(usual[0])


def refuse_writes(server, backends):
    """A backend that cannot write its log takes the whole server through crash recovery, as on a full disk."""
    for pid in backends:
        subprocess.run(["prlimit", f"--pid={pid}", "--fsize=0", "--core=0"], capture_output=True, **server.owner)
