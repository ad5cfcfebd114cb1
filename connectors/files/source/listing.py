"""The files that a `path` names: listing them, opening them, and noticing when they change."""

import glob
import gzip
import os
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO, Any, cast

from ....records.errors import PermanentError, SyncError, Unproven, bad_file
from ..filesystems import Location, translated_errors
from ..settings import is_gzipped
from .checkpoints import File

_UP_TO_A_WILDCARD = re.compile(r"[^*?[]*")
_COARSE_CLOCK_SECONDS = 60  # A file's time may be rounded, and come from another machine.
_HIDDEN = (".", "~$")  # The second marks the lock file beside an open workbook.
_MODIFIED_KEYS = ("mtime", "LastModified", "last_modified")
_VERSION_KEYS = ("ino", "ETag", "etag", "generation")


class FileSet:
    """The files of one `path`. Names are relative to the project or the pattern's folder, so they hold no address."""

    def __init__(self, location: Location, project_directory: str) -> None:
        self._location = location
        self.is_local = location.is_local
        self._root = str(Path(project_directory).absolute()).rstrip("/") + "/"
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
                if found := [file for file in self._matches(pattern) if not Path(file.name).name.startswith(_HIDDEN)]:
                    return sorted(found, key=lambda file: file.name)
        return []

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
        if now != file:
            how = "vanished" if now is None else "was replaced" if now.version != file.version else "changed"
            advice = "Wait until nothing writes to it, then resume the run to read it anew."
            raise Unproven("source_changed", f"The file {file.name} {how} during the run. {advice}")

    @contextmanager
    def open(self, file: File) -> Iterator[IO[bytes]]:
        """Open the file, unzipped. Raises, on entry or on exit, if it is no longer as it was listed."""
        self.check_unchanged(file)
        try:
            with translated_errors("source", file.name), _gzip_errors(file), ExitStack() as stack:
                stream = stack.enter_context(self._location.fs.open(self._path(file.name), "rb"))
                if is_gzipped(file.name):
                    if not file.size:
                        raise EOFError
                    stream = stack.enter_context(gzip.GzipFile(fileobj=stream, mode="rb"))
                yield cast(IO[bytes], stream)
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


@contextmanager
def _gzip_errors(file: File) -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise bad_file(file.name, "is cut short: its gzip data stops before its end. Fetch it again.") from None
    except (gzip.BadGzipFile, zlib.error):
        raise bad_file(file.name, "is damaged, or is not gzip as its name says. Fetch it again.") from None
