"""One POST to a webhook. Its URL is a secret and its reply may echo it, so errors quote neither."""

from datetime import UTC, datetime, timedelta

import urllib3

from ....records.errors import TransientError
from .headers import requested_wait
from .pools import credentials_in, pools_for
from .transport import valid_url


def post(url: str, body: bytes, *, timeout: timedelta) -> None:
    """Send `body` as JSON. Raises unless the answer is a 2xx."""
    parts = valid_url(url, "`notify.url`")
    headers = {"Content-Type": "application/json", "User-Agent": "rowcall"}
    if credentials := credentials_in(parts):
        headers["Authorization"] = credentials
    try:
        reply = pools_for(parts).urlopen(
            "POST",
            parts._replace(auth=None, fragment=None).url,
            body=body,
            headers=headers,
            redirect=False,
            retries=False,
            preload_content=False,
            timeout=urllib3.Timeout(total=timeout.total_seconds()),
        )
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        raise TransientError(
            "destination_unavailable", f"`notify.url` gave no answer ({type(error).__name__})."
        ) from None
    reply.close()  # Unread, since it could be of any length.
    reply.release_conn()
    if not 200 <= reply.status < 300:
        hint = ", and redirects are not followed" if 300 <= reply.status < 400 else ""
        raise TransientError(
            "destination_refused",
            f"`notify.url` answered {reply.status}{hint}.",
            retry_after=requested_wait(reply.headers, datetime.now(UTC)),
        )
