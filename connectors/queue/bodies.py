"""Reading a message's body as a row. Its content type is never consulted, so nothing is ever unpickled."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable

from ...records.limits import MAX_ROW_BYTES, MB
from ...records.poison import Unreadable, row_from_envelope, row_from_json
from ...records.rows import Row

_READERS = {"envelopes": row_from_envelope, "json": row_from_json}
# No JSON object starts as these do, so no header is needed, and a dead letter can keep the bytes that came.
_ARCHIVES: dict[bytes, Callable[[io.BytesIO], io.BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    b"BZ": bz2.open,
    b"\xfd7": lzma.open,
}
_ZLIB_STARTS = (b"x\x01", b"x^", b"x\x9c", b"x\xda")


def row_from_body(body: bytes, format: str) -> Row:
    try:
        text = _decompressed(body)
    except (OSError, EOFError, zlib.error, lzma.LZMAError):
        raise Unreadable("malformed", "It is compressed, and damaged or cut short.") from None
    if len(text) > MAX_ROW_BYTES:
        raise Unreadable("malformed", f"It is larger than the {MAX_ROW_BYTES // MB} MB that a message may hold.")
    return _READERS[format](text)


def _decompressed(body: bytes) -> bytes:
    """Stops one byte past the limit."""
    start = body[:2]
    if start in _ARCHIVES:
        with _ARCHIVES[start](io.BytesIO(body)) as archive:
            return archive.read(MAX_ROW_BYTES + 1)
    if start in _ZLIB_STARTS:
        stream = zlib.decompressobj()
        text = stream.decompress(body, MAX_ROW_BYTES + 1)
        if len(text) <= MAX_ROW_BYTES and (not stream.eof or stream.unused_data):
            raise EOFError
        return text
    return body
