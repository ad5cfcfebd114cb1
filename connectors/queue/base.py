"""What Redis and RabbitMQ queues share: connecting, errors, and reading a message's body as a row."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from typing import Any

import kombu

from ...records.errors import PermanentError, TransientError, bad_configuration
from ...records.limits import MAX_ROW_BYTES, MB
from ...records.poison import ROW_PARSERS, Unreadable
from ...records.rows import Row
from ..context import Context
from ..shared.brokers import with_checked_tls
from .settings import QueueSourceSettings

TIMEOUT_SECONDS = 30
# No JSON object starts as these do, so no header is needed, and a dead letter can keep the bytes that came.
_ARCHIVES: dict[bytes, Callable[[io.BytesIO], io.BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    b"BZ": bz2.open,
    b"\xfd7": lzma.open,
}
_ZLIB_STARTS = (b"x\x01", b"x^", b"x\x9c", b"x\xda")


class Queue:
    """The base of both queues. Its errors give only a library error's type, whose text may quote the URL."""

    def __init__(self, settings: QueueSourceSettings, context: Context) -> None:
        self._settings = settings
        self._where = f"the queue `{context.sync.source.settings['queue']}`"

    def reread(self, body: bytes, reading: bytes) -> Row:
        return row_from_body(body, self._settings.format)

    def _kombu(self, **options: Any) -> Any:
        try:
            url, tls = with_checked_tls(self._settings.url)
            return kombu.Connection(url, ssl=tls, connect_timeout=TIMEOUT_SECONDS, **options)
        except (ValueError, TypeError, KeyError):
            raise self._bad_url() from None

    def _bad_url(self) -> PermanentError:
        return bad_configuration("The source's `url` is not one that kombu can read.")

    def _unavailable(self, error: Exception) -> TransientError:
        return TransientError(
            "source_unavailable",
            f"The broker of {self._where} is not available ({type(error).__name__}). "
            "Check that it is running, and the source's `url`.",
        )

    def _denied(self, needs: str) -> PermanentError:
        return PermanentError(
            "auth_failed",
            f"The broker of {self._where} refused access. Check the user and password in `url`, and that it {needs}.",
        )


def row_from_body(body: bytes, format: str) -> Row:
    """Decompress and parse a body. Its content type is never consulted, so nothing is ever unpickled."""
    try:
        text = _decompressed(body)
    except (OSError, EOFError, zlib.error, lzma.LZMAError):
        raise Unreadable("malformed", "It is compressed, and damaged or cut short.") from None
    if len(text) > MAX_ROW_BYTES:
        raise Unreadable("malformed", f"It is larger than the {MAX_ROW_BYTES // MB} MB that a message may hold.")
    return ROW_PARSERS[format](text)


def _decompressed(body: bytes) -> bytes:
    """Decompress a body if it is compressed, stopping one byte past the size limit."""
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
