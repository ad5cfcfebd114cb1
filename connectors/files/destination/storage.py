"""Replacing the target file atomically, on a disk or in S3."""

import io
import os
import stat
import uuid
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Protocol, cast

from ....records.disk import sync_folder
from ....records.errors import LeaseLost, TransientError, bad_configuration
from ....records.identity import digest
from ...context import Context
from ...shared.staging.folders import STAGING_PREFIX, Folders, LocalFolders, S3Folders, sync_file

_PART_BYTES = 8 * 2**20  # S3 allows 10,000 parts.
_WRITER_PREFIX = "rowcall-"
_MOST_WRITERS = 32  # S3 allows 2 KB of metadata.
_COPY = "made-by-rowcall-copy"


class Draft(Protocol):
    """The target's next content, out of sight. It is either committed or revoked, never both."""

    handle: str  # What another process needs to revoke it.

    @property
    def file(self) -> IO[bytes]: ...

    def complete(self) -> None:
        """Make all that was written durable."""

    def commit(self, *, onto: str | None) -> None:
        """Become the target in one step. `onto` is the version that must still stand, as for an append."""


class Storage(Folders, Protocol):
    """Holds the target file and its staging. A method raises FileNotFoundError for whatever is missing."""

    target: str

    def version(self) -> str:
        """A text that changes whenever the target does, and is empty while there is none."""

    def is_copy(self) -> bool:
        """Whether `rowcall copy` made the target, and nothing else has written to it since."""

    def start_draft(self, folder: str, *, is_copy: bool) -> Draft: ...

    def revoke(self, folder: str, handle: str) -> bool:
        """See that a draft can never be committed. False if it is too late: this run has been published."""


def _check_version(storage: Storage, onto: str | None) -> None:
    if onto is not None and storage.version() != onto:
        raise _changed()


def _changed() -> TransientError:
    return TransientError(
        "destination_unavailable",
        "The destination's file changed while rows were being written to it. Stop whatever else writes to it.",
    )


class LocalStorage(LocalFolders):
    """A file on a disk. A draft is committed by one rename and revoked by another, so only one can succeed."""

    def __init__(self, fs: Any, path: str) -> None:
        super().__init__(fs)
        self.target = os.path.realpath(path)  # A symbolic link stays one.
        self._copies = Path(self.target).with_name(f".{Path(self.target).name}.rowcall")

    def version(self) -> str:
        found = _status(self.target)
        if found and not stat.S_ISREG(found.st_mode):
            raise bad_configuration("The destination's `path` names a folder or device, not a file.")
        return f"{found.st_ino} {found.st_size} {found.st_mtime_ns}" if found else ""

    def is_copy(self) -> bool:
        found = _status(self.target)
        return bool(found and _status(str(self._copies)) and _size_and_time(found) in self._copies.read_bytes().split())

    def note_copy(self, draft: Path) -> None:
        """Note beside the target that this draft is a copy. An old copy stays one, in case the draft is revoked."""
        files = [draft, Path(self.target)] if self.is_copy() else [draft]
        note = Path(f"{draft}.note")
        self.put(str(note), b"\n".join(_size_and_time(file.stat()) for file in files))
        note.replace(self._copies)

    def make_folder(self, folder: str, mode: int = 0o777) -> None:
        """Make a folder that is closed to those who may not read the target, since it will hold the same rows."""
        found = _status(self.target)
        closed = sum(0o7 << shift for shift in (0, 3) if found and not found.st_mode >> shift & 0o4)
        super().make_folder(folder, mode & ~closed)

    def start_draft(self, folder: str, *, is_copy: bool) -> "_LocalDraft":
        return _LocalDraft(self, Path(folder, f"{uuid.uuid4().hex}.draft"), is_copy=is_copy)

    def revoke(self, folder: str, handle: str) -> bool:
        revoked = Path(folder, f"{handle}.revoked")
        with suppress(FileNotFoundError):
            Path(folder, handle).rename(revoked)
            os.truncate(revoked, 0)
        sync_folder(Path(self.target).parent)  # Its publisher may have died just after the rename.
        return revoked.exists() or Path(folder, f"{handle}.overtaken").exists()


class _LocalDraft:
    def __init__(self, storage: LocalStorage, path: Path, *, is_copy: bool) -> None:
        self._is_copy = is_copy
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
        sync_file(self.file)

    def commit(self, *, onto: str | None) -> None:
        try:
            self._path.stat()  # A revoked draft must disturb no other.
            self._overtake_rivals()
            _check_version(self._storage, onto)
            if self._is_copy:
                self._storage.note_copy(self._path)
            target = self._path.replace(self._storage.target)
        except FileNotFoundError:
            raise _changed() if Path(f"{self._path}.overtaken").exists() else LeaseLost from None
        sync_folder(target.parent)

    def _overtake_rivals(self) -> None:
        """Keep other runs from committing between this draft's look at the target's version and its rename.

        Each draft marks itself before it looks for marked ones. So of any two, one sees the other, and either finds
        it committed or takes it away. A lock would do too, but a frozen worker would keep it.
        """
        target = Path(self._storage.target)
        mark = f".next-{digest(ascii(target.name.casefold())):x}"
        Path(f"{self._path}{mark}").touch()
        for marked in target.parent.glob(f"{STAGING_PREFIX}*/*/*{mark}"):
            if marked.parent != self._path.parent:
                rival = marked.with_suffix("")
                try:
                    rival.rename(f"{rival}.overtaken")
                except FileNotFoundError:
                    pass
                except PermissionError:  # It is another user's, so this one gives way.
                    if rival.exists():
                        raise _changed() from None


def _status(path: str) -> os.stat_result | None:
    try:
        return Path(path).stat()
    except FileNotFoundError:
        return None


def _size_and_time(status: os.stat_result) -> bytes:
    return f"{status.st_size}@{status.st_mtime_ns}".encode()


class S3Storage(S3Folders):
    """An object in S3. A draft is a multipart upload, which is either completed or aborted.

    An upload that has gone does not say which, so the object's metadata names the last run of each sync that wrote it.
    """

    def __init__(self, fs: Any, path: str, context: Context) -> None:
        super().__init__(fs)
        self.target = path
        self._bucket, _, self._key = path.partition("/")
        if not self._key:
            raise bad_configuration("The destination's `path` names a bucket, not a file in it.")
        self._writer, self._generation = f"{_WRITER_PREFIX}{context.staging_id}", str(context.generation)

    def call(self, method: str, **arguments: Any) -> Any:
        return self.fs.call_s3(method, Bucket=self._bucket, Key=self._key, **arguments)

    def version(self) -> str:
        return str(self._head().get("ETag", ""))

    def is_copy(self) -> bool:
        return _COPY in map(str.lower, self._head().get("Metadata", {}))

    def start_draft(self, folder: str, *, is_copy: bool) -> "_S3Draft":
        writers = sorted(self._writers().items(), key=lambda writer: writer[1].zfill(20))[-_MOST_WRITERS:]
        metadata = {**dict(writers), self._writer: self._generation} | ({_COPY: "true"} if is_copy else {})
        upload = self.call("create_multipart_upload", Metadata=metadata)
        return _S3Draft(self, upload["UploadId"])

    def revoke(self, folder: str, handle: str) -> bool:
        with suppress(FileNotFoundError):
            self.call("abort_multipart_upload", UploadId=handle)
        return self._writers().get(self._writer) != self._generation

    def _writers(self) -> dict[str, str]:
        metadata = self._head().get("Metadata", {})
        return {name.lower(): value for name, value in metadata.items() if name.lower().startswith(_WRITER_PREFIX)}

    def _head(self) -> Any:
        try:
            return self.call("head_object")
        except FileNotFoundError:
            return {}


class _S3Draft(io.RawIOBase):
    def __init__(self, storage: S3Storage, upload: str) -> None:
        self._storage = storage
        self.handle = upload
        self._unsent = bytearray()
        self._parts: list[dict[str, Any]] = []

    @property
    def file(self) -> IO[bytes]:
        return cast(IO[bytes], self)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._unsent += data
        while len(self._unsent) > _PART_BYTES:
            self._send()
        return len(data)

    def complete(self) -> None:
        self._send()

    def commit(self, *, onto: str | None) -> None:
        _check_version(self._storage, onto)  # For servers that ignore the condition.
        condition = {} if onto is None else {"IfMatch": onto} if onto else {"IfNoneMatch": "*"}
        try:
            self._storage.call(
                "complete_multipart_upload", UploadId=self.handle, MultipartUpload={"Parts": self._parts}, **condition
            )
        except OSError:
            _check_version(self._storage, onto)
            raise

    def _send(self) -> None:
        number, body = len(self._parts) + 1, bytes(memoryview(self._unsent)[:_PART_BYTES])
        del self._unsent[:_PART_BYTES]
        reply = self._storage.call("upload_part", UploadId=self.handle, PartNumber=number, Body=body)
        self._parts.append({"PartNumber": number, "ETag": reply["ETag"]})
