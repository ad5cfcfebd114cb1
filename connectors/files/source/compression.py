"""Compressed files and zip archives, which are unpacked as they are read and never held whole."""

import bz2
import gzip
import lzma
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO, Any

from ....records.errors import Unproven, bad_file
from ....records.limits import MB
from .checkpoints import File

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MAX_WINDOW_BYTES = 128 * MB  # What zstd allows by default, and twice what `xz -9` uses.
_DAMAGE = (gzip.BadGzipFile, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)
_ENCRYPTED = 0x1
_NAMES_SHOWN = 5


def only_member(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    """The one file in an archive, not counting the hidden ones that a Mac adds."""
    members = [it for it in archive.infolist() if not (it.is_dir() or PurePosixPath(it.filename).name.startswith("."))]
    if len(members) != 1:
        shown = "".join(f", {member.filename!r}" for member in members[:_NAMES_SHOWN]).replace(",", ":", 1)
        raise bad_file(name, f"must hold one file, but holds {len(members):,}{shown}. Unpack it, or zip each alone.")
    # The zipfile module would unpack the other methods with no bound on memory.
    if members[0].flag_bits & _ENCRYPTED or members[0].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise bad_file(name, "is locked with a password, or is packed by a method other than Deflate. Unpack it.")
    return members[0]


@contextmanager
def _open_zip(stream: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(stream) as archive, archive.open(only_member(archive, name)) as member:
        yield member


def _open_xz(stream: IO[bytes], name: str) -> lzma.LZMAFile:
    try:  # LZMAFile takes no limit, so the header is tried first.
        lzma.LZMADecompressor(memlimit=_MAX_WINDOW_BYTES).decompress(stream.read(4096), 1)
    except lzma.LZMAError as error:
        if "limit" not in str(error):
            raise
        limit = f"over {_MAX_WINDOW_BYTES // MB} MB of memory to unpack, which is the limit"
        raise Unproven("limit_exceeded", f"The file {name} needs {limit}. Pack it with `xz -9` or less.") from None
    stream.seek(0)
    return lzma.LZMAFile(stream)


_CODECS: dict[str, tuple[str, Callable[[IO[bytes], str], Any]]] = {
    ".gz": ("gzip", lambda stream, _: gzip.GzipFile(fileobj=stream, mode="rb")),
    ".bz2": ("bzip2", lambda stream, _: bz2.BZ2File(stream)),
    ".xz": ("xz", _open_xz),
    ".zst": ("Zstandard", lambda stream, _: zstd.ZstdFile(stream)),
    ".zip": ("zip", _open_zip),
}


def suffix_of(name: str) -> str:
    """The end of the name that shows its compression, or empty text if it has none."""
    return next((suffix for suffix in _CODECS if name.lower().endswith(suffix)), "")


@contextmanager
def unpacked(stream: IO[bytes], file: File) -> Iterator[IO[bytes]]:
    """The file's contents, unpacked as its name says. Damage that shows while they are read is raised as `bad_file`."""
    if not (suffix := suffix_of(file.name)):
        yield stream
        return
    codec, opener = _CODECS[suffix]
    try:
        if not stream.read(1):
            raise EOFError
        stream.seek(0)
        with opener(stream, file.name) as contents:
            yield contents
    except EOFError:
        raise bad_file(file.name, f"is cut short: its {codec} data stops before its end. Fetch it again.") from None
    except (*_DAMAGE, OSError) as error:
        # The bz2 module reports damage as a bare OSError.
        if not (isinstance(error, _DAMAGE) or str(error) == "Invalid data stream"):
            raise
        raise bad_file(file.name, f"is damaged, or is not {codec} as its name says. Fetch it again.") from None
