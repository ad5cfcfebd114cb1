"""Staging in a folder that the workers share. Neither service keeps many small files quickly or cheaply."""

import posixpath
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from ....context import Context
from ....files.filesystems import require_extra, translated_errors
from ...staging.folders import Folders, LocalFolders, S3Folders
from ...staging.run import unseen_folder


class DraftFolders:
    """As a run's folder goes, so do the drafts that its publishers left in the warehouse."""

    def __init__(self, path: str, context: Context, drop_drafts: Callable[[int], None]) -> None:
        self._folders: Folders
        if "://" in path:
            require_extra("s3")
            self.fs, self.parent = url_to_fs(path, use_listings_cache=False)
            self._folders = S3Folders(self.fs)
        else:
            self.fs = LocalFileSystem()
            self.parent = str(Path(context.sync.directory).absolute() / Path(path).expanduser())
            self._folders = LocalFolders(self.fs)
        self.when_lost = unseen_folder("in the destination's `staging`, which is by default the project's folder")
        self._drop_drafts = drop_drafts

    def make_folder(self, folder: str) -> None:
        self._folders.make_folder(folder)

    def put(self, path: str, data: bytes) -> None:
        self._folders.put(path, data)

    def remove_folder(self, folder: str) -> None:
        self._drop_drafts(int(posixpath.basename(folder)))
        self._folders.remove_folder(folder)

    def errors(self) -> AbstractContextManager[None]:
        return translated_errors("destination", "folder for staging", key="staging")
