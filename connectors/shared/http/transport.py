"""Sends one request and reads its reply, within limits of time and size.

Failures are put in Rowcall's own words, since urllib3's quote the URL, which may hold a secret.
"""

import re
import ssl
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.client import HTTPException, LineTooLong
from typing import Any

import urllib3
from urllib3 import HTTPHeaderDict, exceptions
from urllib3.util import Url, parse_url

from ....records.errors import ErrorCode, PermanentError, SyncError, TransientError, bad_configuration
from ....records.limits import MAX_REPLY_BYTES, MB
from ....records.rows import parse_input
from .headers import parse_date, requested_wait, spent_quota

USUAL_HEADERS = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "rowcall"}
_READ_BYTES = 2**20
_MAX_ERROR_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: HTTPHeaderDict
    body: bytes
    url: str  # The one that answered, after any redirect.

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def retry_after(self) -> timedelta | None:
        return requested_wait(self.headers, datetime.now(UTC))

    @property
    def clock(self) -> datetime | None:
        return parse_date(self.headers.get("date"))

    @property
    def is_utf8(self) -> bool:
        return self.charset == "utf-8-sig"

    def json(self) -> Any:
        return parse_input(self.body, self.charset)

    def json_or_none(self) -> Any:
        """The body's JSON, or None where it has none, as is common in an error."""
        try:
            return self.json()
        except (ValueError, RecursionError):
            return None

    def text(self) -> str:
        return self.body[:_MAX_ERROR_BYTES].decode(self.charset, "replace").replace("\ufffd", "?")

    @property
    def charset(self) -> str:
        named = re.search(r"charset=\"?((?!utf-?8)[\w-]+)", self.headers.get("content-type", "").lower())
        with suppress(LookupError, ValueError):
            if named and b"abcd".decode(named[1], "replace"):  # Raises unless it names a text encoding.
                return named[1]
        return "utf-8-sig"


@dataclass(frozen=True, slots=True)
class Transport:
    where: str  # The server's name in messages.
    unavailable: ErrorCode
    timeout: float

    def send(
        self,
        pools: urllib3.PoolManager,
        method: str,
        url: str,
        body: bytes | Iterable[bytes] | None,
        headers: Mapping[str, str],
    ) -> Reply:
        try:
            response = pools.urlopen(
                method,
                url,
                body=body,
                headers=headers,
                redirect=False,
                retries=False,
                preload_content=False,
                timeout=urllib3.Timeout(total=self.timeout),
            )
            return Reply(response.status, response.headers, self._read(response), url)
        except (exceptions.HTTPError, OSError) as error:
            raise self._failure(error) from None

    def _read(self, response: urllib3.BaseHTTPResponse) -> bytes:
        """Read the body. An error's may be cut short or too long without harm, since its status says what matters."""
        is_error, body = response.status >= 400, bytearray()
        try:
            while chunk := response.read1(_READ_BYTES, decode_content=True):
                body += chunk
                if len(body) > (_MAX_ERROR_BYTES if is_error else MAX_REPLY_BYTES):
                    raise PermanentError(
                        "limit_exceeded",
                        f"{self.where} sent over the limit of {MAX_REPLY_BYTES // MB} MB. Ask for smaller pages.",
                    )
        except (PermanentError, exceptions.HTTPError, OSError):
            response.close()
            if not is_error:
                raise
        finally:
            response.release_conn()
        return bytes(body)

    def _failure(self, error: Exception) -> SyncError:
        """The error to raise for one of urllib3's or the socket's."""
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in error.args):
            return PermanentError(
                self.unavailable,
                f"The certificate of {self.where} is not trusted for that host. "
                "If a private authority signed it, name its bundle in SSL_CERT_FILE or REQUESTS_CA_BUNDLE.",
            )
        match error:
            case exceptions.DecodeError() | exceptions.ProtocolError(args=(_, exceptions.IncompleteRead())):
                return TransientError("bad_reply", f"{self.where} sent a reply that was cut short or garbled.")
            case exceptions.ProtocolError(args=(_, cause)) if type(cause) in (LineTooLong, HTTPException):
                return TransientError("bad_reply", f"{self.where} sent over 100 headers, or one of over 64 KB.")
            case exceptions.ProxyError():
                what = "could not be reached through the proxy. Check HTTP_PROXY, HTTPS_PROXY and NO_PROXY"
            case exceptions.NameResolutionError():
                what = "names a host that cannot be found. Check `url`"
            case exceptions.NewConnectionError():
                what = "took no connection. Check `url`, and that the server is up"
            case exceptions.TimeoutError() | TimeoutError():
                what = f"did not answer within {self.timeout:g}s. Raise `timeout` if it is just slow"
            case exceptions.SSLError():
                what = "could not set up TLS. Check that `url` has the right scheme and port"
            case _:
                what = "broke off the connection"
        return TransientError(self.unavailable, f"{self.where} {what}.")

    def check_availability(self, reply: Reply) -> None:
        """Raises for outages and throttling."""
        status, headers, wait = reply.status, reply.headers, reply.retry_after
        if status == 429 or (status == 403 and ("retry-after" in headers or spent_quota(headers))):
            message = (
                f"{self.where} answered {status}: too many requests. A `rate_limit` keeps Rowcall under its limit."
            )
            raise TransientError("rate_limited", message, retry_after=wait)
        if status == 408 or status >= 500:
            raise TransientError(self.unavailable, f"{self.where} answered {status}.", retry_after=wait)


def valid_url(url: str, where: str) -> Url:
    with suppress(ValueError):
        parts = parse_url(url)
        if parts.scheme in ("http", "https") and parts.host:
            return parts
    raise bad_configuration(f"{where} is not a valid http:// or https:// address.")


def origin_of(url: Url) -> str:
    default_port = {"http": 80, "https": 443}.get(url.scheme or "")
    return f"{url.scheme}://{url.host}" + (f":{url.port}" if url.port not in (None, default_port) else "")


def describe(written: Mapping[str, Any]) -> str:
    """The `url` and `path` of these settings for use in messages, with no query or credentials."""
    url, path = (str(written.get(name, "")).partition("?")[0] for name in ("url", "path"))
    url = re.sub(r"://[^/]*@", "://", url)
    return f"{url.rstrip('/')}/{path.lstrip('/')}" if path else url
