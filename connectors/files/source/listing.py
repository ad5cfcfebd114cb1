"""The files that a `path` names: listing them, opening them, and noticing when they change."""

import glob
import hashlib
import io
import os
import re
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote
from zipfile import BadZipFile, ZipFile

from msgspec.structs import replace

from ....records.errors import PermanentError, SyncError, Unproven, bad_file
from ..filesystems import Location, translated_errors
from . import compression
from .checkpoints import File

_UP_TO_A_WILDCARD = re.compile(r"[^*?[]*")
_COARSE_CLOCK_SECONDS = 60  # A file's time may be rounded, and come from another machine.
_HIDDEN = (".", "~$")  # The second marks the lock file beside an open workbook.
# What Spark, Hadoop and Hive leave beside their data.
_BOOKKEEPING = re.compile(
    r"(?:^|/)(?:_(?:SUCCESS|started_\d+|committed_\w+|(?:common_)?metadata)$|_(?:temporary|spark_metadata)/)|_\$folder\$$"
)
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_BY_CONTENTS = "contents "
_MODIFIED_KEYS = ("mtime", "LastModified", "last_modified")
_VERSION_KEYS = ("ino", "ETag", "etag", "generation")


class FileSet:
    """The files of one `path`. Names are relative to the project or the pattern's folder, so they hold no address."""

    def __init__(self, location: Location, project_directory: str) -> None:
        self._location = location
        self.is_local = location.is_local
        self._project = self._root = str(Path(project_directory).absolute()).rstrip("/") + "/"
        if not (self.is_local and location.path.startswith(self._root)):
            self._root = "".join(_UP_TO_A_WILDCARD.findall(location.path)[0].rpartition("/")[:2])
        self._pattern = location.path.removeprefix(self._root)
        # A web address may have a query, which is no wildcard and may be a secret.
        self._is_web_address = "://" in self._root
        self._literal_name = self._pattern.partition("?")[0] if self._is_web_address else self._pattern

    def listing(self) -> list[File]:
        """List the files by name. Brackets in the pattern are taken literally first, and then as wildcards."""
        with translated_errors("source", self._location.shown):
            if literal := self._look_up(self._literal_name):
                return [literal]
            if self._is_web_address:
                return []
            for pattern in dict.fromkeys([self._pattern.replace("[", "[[]"), self._pattern]):
                if found := [file for file in self._matches(pattern) if not self._is_skipped(file.name)]:
                    return sorted(found, key=lambda file: file.name)
        return []

    def _is_skipped(self, name: str) -> bool:
        found = _BOOKKEEPING.search(name)
        return Path(name).name.startswith(_HIDDEN) or bool(found and found[0].strip("/") not in self._pattern)

    def may_be_empty(self) -> bool:
        """Whether `path` is a pattern in a folder that exists. In a store such as S3, an empty folder does not."""
        fixed = _UP_TO_A_WILDCARD.findall(self._pattern)[0]
        is_pattern = fixed != self._pattern and not self._is_web_address
        return is_pattern and (not self.is_local or Path(self._root + fixed.rpartition("/")[0]).is_dir())

    def folder_columns(self, file: File) -> dict[str, str | None]:
        """The columns that folders such as `region=eu` give to a file's rows.

        The project's own folders give none, and nor does a web address, which may hold a password or a signature.
        """
        if self._is_web_address:
            return {}
        folders = (self._root + file.name).removeprefix(self._project).split("/")[:-1]
        pairs = (folder.split("=", 1) for folder in folders if "=" in folder[1:] and not folder.startswith("="))
        return {unquote(name): None if value in ("", _NULL_FOLDER) else unquote(value) for name, value in pairs}

    def name_inside(self, file: File) -> str:
        """The name of the file in a zip archive."""
        with translated_errors("source", file.name), self._open_packed(file) as stream:
            try:
                return compression.only_member(ZipFile(stream), file.name).filename
            except BadZipFile:
                raise bad_file(file.name, "is damaged, or is not zip as its name says. Fetch it again.") from None

    @property
    def is_downloaded(self) -> bool:
        """Whether the file is read from a copy, which each new FileSet must fetch again."""
        return self._is_web_address and self._download is not None

    @cached_property
    def _download(self) -> IO[bytes] | None:
        """A temporary copy of the file at a web address. None if its server takes `Range`, and so none is needed."""
        fs, path = self._location.fs, self._location.path
        try:
            with fs.open(path, "rb", cache_type="none") as probe:
                probe.seek(1)
                probe.read(1)
            return None
        except ValueError:
            copy = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as this object.
        weakref.finalize(self, copy.close)
        with fs.open(path, "rb", block_size=0) as stream:
            shutil.copyfileobj(stream, copy)
        copy.flush()
        return copy

    def pinned(self, file: File) -> File:
        """The file, with its contents' digest as its version if it is downloaded and its server gives no ETag.

        Nothing else would show that another download, in which a read goes on, is of other contents.
        """
        with translated_errors("source", file.name):
            return file if file.version or not self.is_downloaded else replace(file, version=self._download_digest)

    @cached_property
    def _download_digest(self) -> str:
        assert self._download
        return _BY_CONTENTS + hashlib.file_digest(io.BufferedReader(_OwnPosition(self._download)), "sha256").hexdigest()

    def _open_packed(self, file: File) -> Any:
        if self._is_web_address and self._download:
            return io.BufferedReader(_OwnPosition(self._download))
        return self._location.fs.open(self._path(file.name), "rb")

    def nothing_found(self) -> PermanentError:
        return PermanentError(
            "bad_file",
            f"No file matches {self._location.shown} where the worker runs. Check `path`, which is relative to the "
            "project file; for the files in a directory, end it with a pattern such as /*.csv.",
        )

    def stamp(self, file: File) -> str | None:
        """A text that differs after any change to the file, or None where a change could leave it the same."""
        changed_at = file.modified
        if self.is_local:
            # Unlike the time of modification, this one cannot be set back.
            with translated_errors("source", file.name):
                self.check_unchanged(file)
                changed_at = Path(self._path(file.name)).stat().st_ctime
        has_tag = bool(file.version) and not self.is_local
        is_sure = has_tag or 0 < changed_at < time.time() - _COARSE_CLOCK_SECONDS
        return f"{file.size} {file.modified} {changed_at} {file.version}" if is_sure else None

    def check_unchanged(self, file: File) -> None:
        with translated_errors("source", file.name):
            now = self._look_up(file.name)
            if now and file.version.startswith(_BY_CONTENTS):
                now = self.pinned(now)
        if now != file:
            how = "vanished" if now is None else "was replaced" if now.version != file.version else "changed"
            advice = "Wait until nothing writes to it, then resume the run to read it anew."
            raise Unproven("source_changed", f"The file {file.name} {how} during the run. {advice}")

    @contextmanager
    def open(self, file: File) -> Iterator[IO[bytes]]:
        """Open the file, unpacked. Raises, on entry or on exit, if it is no longer as it was listed."""
        self.check_unchanged(file)
        try:
            with (
                translated_errors("source", file.name),
                self._open_packed(file) as packed,
                compression.unpacked(packed, file) as stream,
            ):
                yield stream
        except SyncError:
            self.check_unchanged(file)  # A change is the better explanation of whatever went wrong.
            raise
        self.check_unchanged(file)

    def _path(self, name: str) -> str:
        return self._location.path if name == self._literal_name else self._root + name

    def _matches(self, pattern: str) -> list[File]:
        if self.is_local:
            names = set(glob.glob(pattern, root_dir=self._root, recursive=True))  # noqa: PTH207 - pathlib shows dotfiles.
            return [file for name in names if (file := self._look_up(name))]
        found = self._location.fs.glob(self._root + pattern, detail=True)
        return [file for path, info in found.items() if (file := _file(path.removeprefix(self._root), info))]

    def _look_up(self, name: str) -> File | None:
        try:
            path = self._path(name)
            return _file(name, self._location.fs.info(os.path.realpath(path) if self.is_local else path))
        except (FileNotFoundError, NotADirectoryError):
            return None


def _file(name: str, info: dict[str, Any]) -> File | None:
    if info["type"] != "file":
        return None
    if re.search("[\ud800-\udfff]", name):
        raise bad_file(ascii(name), "has a name that is not UTF-8. Rename it.")
    modified = next((info[key] for key in _MODIFIED_KEYS if key in info), 0)
    if isinstance(modified, datetime):
        modified = int(modified.timestamp())  # A store's listings are more precise than its look-ups.
    version = next((str(info[key]) for key in _VERSION_KEYS if key in info), "")
    return File(name, info.get("size") or 0, float(modified) if isinstance(modified, int | float) else 0.0, version)


class _OwnPosition(io.RawIOBase):
    """Reads an open file from a position of its own, so that several reads can share the file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._at = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, os.fstat(self._file.fileno()).st_size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        data = os.pread(self._file.fileno(), len(buffer), self._at)
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
