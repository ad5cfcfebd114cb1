"""One exchange with a server: bounded in time and size, with its failures in Rowcall's own words."""

import re
import ssl
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http.client import HTTPException, LineTooLong
from typing import Any

import urllib3
from urllib3 import HTTPHeaderDict, exceptions
from urllib3.util import Url, parse_url

from ....records.errors import ErrorCode, PermanentError, SyncError, TransientError
from ....records.limits import MAX_REPLY_BYTES, MB
from ....records.rows import parse_input
from .waits import parse_date, requested_wait, spent_quota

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
    def clock(self) -> datetime | None:
        return parse_date(self.headers.get("date"))

    @property
    def is_utf8(self) -> bool:
        return self._charset() == "utf-8-sig"

    def json(self) -> Any:
        return parse_input(self.body, self._charset())

    def text(self) -> str:
        return self.body[:_MAX_ERROR_BYTES].decode(self._charset(), "replace").replace("\ufffd", "?")

    def _charset(self) -> str:
        named = re.search(r"charset=\"?((?!utf-?8)[\w-]+)", self.headers.get("content-type", "").lower())
        with suppress(LookupError, ValueError):
            if named and b"abcd".decode(named[1], "replace"):  # Raises unless it names a text encoding.
                return named[1]
        return "utf-8-sig"


class Wire:
    def __init__(self, where: str, unavailable: ErrorCode, timeout: float) -> None:
        self.where = where
        self._unavailable = unavailable
        self._timeout = timeout

    def to(self, where: str) -> "Wire":
        return Wire(where, self._unavailable, self._timeout)

    def send(
        self,
        pools: urllib3.PoolManager,
        method: str,
        url: str,
        body: bytes | Iterable[bytes] | None,
        headers: HTTPHeaderDict,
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
                timeout=urllib3.Timeout(total=self._timeout),
            )
            return Reply(response.status, response.headers, self._read(response), url)
        except (exceptions.HTTPError, OSError) as error:
            raise self._failure(error) from None

    def _read(self, response: urllib3.BaseHTTPResponse) -> bytes:
        """An error's status says all that matters, so its body is taken for as far as it goes, up to a limit."""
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
        """Our own words for it: the library's quote the URL, query and all."""
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in error.args):
            return PermanentError(
                self._unavailable,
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
                what = f"did not answer within {self._timeout:g}s. Raise `timeout` if it is just slow"
            case exceptions.SSLError():
                what = "could not set up TLS. Check that `url` has the right scheme and port"
            case _:
                what = "broke off the connection"
        return TransientError(self._unavailable, f"{self.where} {what}.")

    def check_availability(self, reply: Reply) -> None:
        """Raises for outages and throttling."""
        status, headers = reply.status, reply.headers
        wait = requested_wait(headers, datetime.now(UTC))
        if status == 429 or (status == 403 and ("retry-after" in headers or spent_quota(headers))):
            message = (
                f"{self.where} answered {status}: too many requests. A `rate_limit` keeps Rowcall under its limit."
            )
            raise TransientError("rate_limited", message, retry_after=wait)
        if status == 408 or status >= 500:
            raise TransientError(self._unavailable, f"{self.where} answered {status}.", retry_after=wait)


def valid_url(url: str, where: str) -> Url:
    with suppress(ValueError):
        parts = parse_url(url)
        if parts.scheme in ("http", "https") and parts.host:
            return parts
    raise PermanentError("bad_configuration", f"{where} is not a valid http:// or https:// address.")


def origin_of(url: Url) -> str:
    default_port = {"http": 80, "https": 443}.get(url.scheme or "")
    return f"{url.scheme}://{url.host}" + (f":{url.port}" if url.port not in (None, default_port) else "")


def describe(written: Mapping[str, Any]) -> str:
    url, path = (str(written.get(name, "")).partition("?")[0] for name in ("url", "path"))
    url = re.sub(r"://[^/]*@", "://", url)
    return f"{url.rstrip('/')}/{path.lstrip('/')}" if path else url
