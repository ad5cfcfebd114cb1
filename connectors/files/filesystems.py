"""Finding the filesystem of a `path` setting, and translating its errors into transient and permanent ones."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from ...records.errors import REFUSED, UNAVAILABLE, PermanentError, Side, SyncError, TransientError, bad_configuration
from ..context import Context
from ..shared.arrow import prefer_system_allocator
from ..shared.http.templates import as_text
from ..shared.settings import PLACEHOLDER
from .settings import FileSettings

# For each feature: the module that it needs, its name in a message, and the extra that brings it.
_EXTRAS = {
    "parquet": ("pyarrow", "Parquet", "parquet"),
    "s3": ("s3fs", "S3", "s3"),
    "xlsx": ("openpyxl", "xlsx", "xlsx"),
    "xls": ("python_calamine", "xls", "xlsx"),
    "ods": ("python_calamine", "ods", "xlsx"),
}
_PERMANENT: dict[type[Exception], int] = {
    FileNotFoundError: errno.ENOENT,
    FileExistsError: errno.EEXIST,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
    PermissionError: errno.EACCES,
}
_PERMANENT_NUMBERS = {*_PERMANENT.values(), errno.EINVAL, errno.ELOOP, errno.ENAMETOOLONG, errno.EROFS, errno.EFBIG}
# Their errors are not OSErrors, and reach the caller through fsspec as they are.
_CLIENT_LIBRARIES = ("aiobotocore", "aiohttp", "botocore", "fsspec")


@dataclass(frozen=True, slots=True)
class Location:
    fs: Any  # An fsspec filesystem, which caches no listings.
    path: str
    shown: str  # For messages: as written, with the parameters filled in and no secret.

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)


def require_extra(needed_for: str) -> None:
    """Raise if this worker lacks the package for a format or filesystem."""
    if needed_for not in _EXTRAS:
        return
    module, feature, extra = _EXTRAS[needed_for]
    if find_spec(module) is None:
        raise bad_configuration(
            f"{feature} needs an extra that this worker lacks. Run `pip install 'rowcall[{extra}]'` for every worker, "
            "then resume the run."
        )
    if extra == "parquet":
        prefer_system_allocator()


def locate(settings: FileSettings, context: Context, side: Side) -> Location:
    """Fill in the `path`'s parameters and find its filesystem. A relative path starts at the project's folder."""
    try:
        settings.check_parameters(context.parameters)
    except ValueError as error:
        raise bad_configuration(f"{error}.") from None

    def filled(text: str) -> str:
        return PLACEHOLDER.sub(lambda match: as_text(context.parameters.get(match[1], match[0])), text)

    written = getattr(context.sync, side).settings["path"]
    shown = context.secrets.redact(filled(written.partition("?")[0] if "://" in written else written))
    if "://" not in settings.path:
        # The home directory is found first, so that a parameter cannot name one.
        path = filled(os.path.expanduser(settings.path))  # noqa: PTH111 - pathlib raises for an unknown user.
        return Location(LocalFileSystem(), str(Path(context.sync.directory).absolute() / path), shown)
    if settings.path.startswith(("s3://", "s3a://")):
        require_extra("s3")
    try:
        with translated_errors(side, shown):
            fs, path = url_to_fs(filled(settings.path), use_listings_cache=False)
    except (ImportError, ValueError):
        raise bad_configuration(
            f"This worker has no filesystem for the {side}'s `path`, {shown}. Check how the URL starts, and install "
            "the package that fsspec needs for it on every worker."
        ) from None
    return Location(fs, path, shown)


@contextmanager
def translated_errors(side: Side, shown: str, key: str = "path") -> Iterator[None]:
    """Raise a filesystem's errors as Rowcall's. Only the kind is passed on, since the text may quote a signed URL."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or type(error).__module__.startswith(_CLIENT_LIBRARIES):
            raise _translated(error, side, shown, key) from None
        raise


def _translated(error: Exception, side: Side, shown: str, key: str) -> SyncError:
    cannot = f"The {side} {shown} cannot be {'read' if side == 'source' else 'written'}"
    name = type(error).__name__
    if "Credential" in name:
        return PermanentError(
            "auth_failed", f"{cannot}: the worker has no usable credentials. Set them there, then resume the run."
        )
    if name == "ParamValidationError":
        return bad_configuration(f"{cannot}: its bucket or key is not valid. Check its `{key}`.")
    number = getattr(error, "errno", None) or _PERMANENT.get(type(error))
    cause = os.strerror(number).lower() if number in errno.errorcode and number else name
    if number in _PERMANENT_NUMBERS:
        return PermanentError(
            REFUSED[side], f"{cannot}: {cause}. Check its `{key}` and the worker's access to it, then resume the run."
        )
    return TransientError(UNAVAILABLE[side], f"{cannot}: {cause}. Check the disk or server that holds it.")
