"""Where staging is kept: folders on a disk or in S3, or anything else that can act as folders."""

import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Protocol

from ....records.disk import sync_folder

STAGING_PREFIX = ".rowcall-"
_MOST_DELETIONS = 1000


class Folders(Protocol):
    """A method raises FileNotFoundError for whatever is missing."""

    @property
    def fs(self) -> Any:
        """For reading, and for removing one file: fsspec's `cat_file`, `info`, `isfile`, `ls` and `rm_file`."""

    def make_folder(self, folder: str) -> None: ...

    def put(self, path: str, data: bytes) -> None:
        """Write a whole file, atomically and durably."""

    def remove_folder(self, folder: str) -> None:
        """Remove it, and its parent if that is then empty."""


class LocalFolders:
    def __init__(self, fs: Any) -> None:
        self.fs = fs

    def make_folder(self, folder: str, mode: int = 0o777) -> None:
        path = Path(folder)
        made = [each for each in (path, *path.parents) if not each.exists()]
        path.mkdir(mode, parents=True, exist_ok=True)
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
            sync_file(file)
        unfinished.replace(final)
        sync_folder(final.parent)

    def remove_folder(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)
        with suppress(OSError):
            Path(folder).parent.rmdir()


class S3Folders:
    def __init__(self, fs: Any) -> None:
        self.fs = fs

    def make_folder(self, folder: str) -> None:
        """Does nothing: S3 has no folders, and a bucket is never made."""

    def put(self, path: str, data: bytes) -> None:
        self.fs.pipe_file(path, data)

    def remove_folder(self, folder: str) -> None:
        # `rm` would read the paths as patterns.
        keys = [{"Key": path.partition("/")[2]} for path in self.fs.find(folder)]
        for start in range(0, len(keys), _MOST_DELETIONS):
            doomed = {"Objects": keys[start : start + _MOST_DELETIONS], "Quiet": True}
            self.fs.call_s3("delete_objects", Bucket=folder.partition("/")[0], Delete=doomed)


def sync_file(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


def sync_path(path: str) -> None:
    """Make durable a local file that a library wrote and did not sync."""
    with Path(path).open("rb") as file:
        os.fsync(file.fileno())
    sync_folder(Path(path).parent)
