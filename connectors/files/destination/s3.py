"""An object in S3. A draft is a multipart upload, which is either completed or aborted.

An upload that has gone does not say which, so the object's metadata names the last run of each sync that wrote it.
"""

import io
from contextlib import suppress
from typing import IO, Any, cast

from ....records.errors import PermanentError
from ...context import Context
from .storage import changed_meanwhile

_PART_BYTES = 8 * 2**20  # S3 allows 10,000 parts.
_MOST_DELETIONS = 1000
_MARK = "rowcall-"
_MOST_MARKS = 32  # S3 allows 2 KB of metadata.


class S3Storage:
    def __init__(self, fs: Any, path: str, context: Context) -> None:
        self._fs = fs
        self.target = path
        self._bucket, _, self._key = path.partition("/")
        if not self._key:
            raise PermanentError("bad_configuration", "The destination's `path` names a bucket, not a file in it.")
        self._mark, self._generation = f"{_MARK}{context.staging_id}", str(context.generation)

    def call(self, method: str, **arguments: Any) -> Any:
        return self._fs.call_s3(method, Bucket=self._bucket, Key=self._key, **arguments)

    def version(self) -> str:
        return str(self._head().get("ETag", ""))

    def make_folder(self, folder: str) -> None:
        """S3 has no folders, and a bucket is never made."""

    def put(self, path: str, data: bytes) -> None:
        self._fs.pipe_file(path, data)

    def remove_folder(self, folder: str) -> None:
        # `rm` would read the paths as patterns.
        keys = [{"Key": path.partition("/")[2]} for path in self._fs.find(folder)]
        for start in range(0, len(keys), _MOST_DELETIONS):
            doomed = {"Objects": keys[start : start + _MOST_DELETIONS], "Quiet": True}
            self._fs.call_s3("delete_objects", Bucket=self._bucket, Delete=doomed)

    def start_draft(self, folder: str) -> "_Draft":
        marks = sorted(self._marks().items(), key=lambda mark: mark[1].zfill(20))[-_MOST_MARKS:]
        upload = self.call("create_multipart_upload", Metadata={**dict(marks), self._mark: self._generation})
        return _Draft(self, upload["UploadId"])

    def revoke(self, folder: str, handle: str) -> bool:
        with suppress(FileNotFoundError):
            self.call("abort_multipart_upload", UploadId=handle)
        return self._marks().get(self._mark) != self._generation

    def _marks(self) -> dict[str, str]:
        metadata = self._head().get("Metadata", {})
        return {name.lower(): value for name, value in metadata.items() if name.lower().startswith(_MARK)}

    def _head(self) -> Any:
        try:
            return self.call("head_object")
        except FileNotFoundError:
            return {}


class _Draft(io.RawIOBase):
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
        self._check_version(onto)  # For servers that ignore the condition.
        condition = {} if onto is None else {"IfMatch": onto} if onto else {"IfNoneMatch": "*"}
        try:
            self._storage.call(
                "complete_multipart_upload", UploadId=self.handle, MultipartUpload={"Parts": self._parts}, **condition
            )
        except OSError:
            self._check_version(onto)
            raise

    def _check_version(self, onto: str | None) -> None:
        if onto is not None and self._storage.version() != onto:
            raise changed_meanwhile()

    def _send(self) -> None:
        number, body = len(self._parts) + 1, bytes(memoryview(self._unsent)[:_PART_BYTES])
        del self._unsent[:_PART_BYTES]
        reply = self._storage.call("upload_part", UploadId=self.handle, PartNumber=number, Body=body)
        self._parts.append({"PartNumber": number, "ETag": reply["ETag"]})
