"""What queues share, whichever broker holds them."""

from typing import Any

import kombu

from ...records.errors import PermanentError, TransientError
from ...records.rows import Row
from ..context import Context
from .bodies import row_from_body
from .settings import QueueSourceSettings

TIMEOUT_SECONDS = 30


class Queue:
    """A library's own words may quote the URL or a message, so errors give only their kind."""

    def __init__(self, settings: QueueSourceSettings, context: Context) -> None:
        self._settings = settings
        self._where = f"the queue `{context.sync.source.settings['queue']}`"

    def reread(self, body: bytes, reading: bytes) -> Row:
        return row_from_body(body, self._settings.format)

    def _kombu(self, *, tls: dict[str, Any], **options: Any) -> Any:
        """`tls` serves the schemes that ask for it, since kombu on its own checks no certificate."""
        url = self._settings.url
        secure = url.startswith(("rediss:", "amqps:"))
        try:
            return kombu.Connection(url, ssl=secure and tls, connect_timeout=TIMEOUT_SECONDS, **options)
        except (ValueError, TypeError, KeyError):
            raise self._bad_url() from None

    def _bad_url(self) -> PermanentError:
        return PermanentError("bad_configuration", "The source's `url` is not one that kombu can read.")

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
