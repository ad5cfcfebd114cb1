"""A file on a disk. A draft is committed by one rename and revoked by another, so only one of them can succeed."""

import os
import shutil
import stat
import uuid
from contextlib import suppress
from pathlib import Path
from typing import IO

from ....records.disk import sync_folder
from ....records.errors import LeaseLost, PermanentError
from .storage import changed_meanwhile


class LocalStorage:
    def __init__(self, path: str) -> None:
        self.target = os.path.realpath(path)  # A symbolic link stays one.

    def version(self) -> str:
        found = _status(self.target)
        if found and not stat.S_ISREG(found.st_mode):
            raise PermanentError("bad_configuration", "The destination's `path` names a folder or device, not a file.")
        return f"{found.st_ino} {found.st_size} {found.st_mtime_ns}" if found else ""

    def make_folder(self, folder: str) -> None:
        """Those who may not read the target may not read its staged rows either."""
        found, path = _status(self.target), Path(folder)
        closed = sum(0o7 << shift for shift in (0, 3) if found and not found.st_mode >> shift & 0o4)
        made = [each for each in (path, *path.parents) if not each.exists()]
        path.mkdir(0o777 & ~closed, parents=True, exist_ok=True)
        for each in made:
            sync_folder(each.parent)

    def put(self, path: str, data: bytes) -> None:
        final = Path(path)
        with suppress(FileExistsError):
            final.parent.mkdir()  # Never its parents: a late writer must not bring removed staging back.
            sync_folder(final.parent.parent)
        unfinished = final.with_name(f"{uuid.uuid4().hex}.tmp")
        with unfinished.open("xb") as file:
            file.write(data)
            _sync(file)
        unfinished.replace(final)
        sync_folder(final.parent)

    def remove_folder(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)
        with suppress(OSError):
            Path(folder).parent.rmdir()

    def start_draft(self, folder: str) -> "_Draft":
        return _Draft(self, Path(folder, f"{uuid.uuid4().hex}.draft"))

    def revoke(self, folder: str, handle: str) -> bool:
        revoked = Path(folder, f"{handle}.revoked")
        with suppress(FileNotFoundError):
            Path(folder, handle).rename(revoked)
            os.truncate(revoked, 0)
        sync_folder(Path(self.target).parent)  # Its publisher may have died just after the rename.
        return revoked.exists()


class _Draft:
    def __init__(self, storage: LocalStorage, path: Path) -> None:
        self._storage = storage
        self._path = path
        self.handle = path.name
        self.file: IO[bytes] = path.open("xb")
        sync_folder(path.parent)

    def complete(self) -> None:
        if old := _status(self._storage.target):
            for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(OSError):  # Only root may give a file away.
                    os.fchown(self.file.fileno(), owner, group)
            os.fchmod(self.file.fileno(), stat.S_IMODE(old.st_mode))
        _sync(self.file)

    def commit(self, *, onto: str | None) -> None:
        if onto is not None and self._path.exists() and self._storage.version() != onto:
            raise changed_meanwhile()
        try:
            target = self._path.replace(self._storage.target)
        except FileNotFoundError:
            raise LeaseLost from None
        sync_folder(target.parent)


def _status(path: str) -> os.stat_result | None:
    try:
        return Path(path).stat()
    except FileNotFoundError:
        return None


def _sync(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())
