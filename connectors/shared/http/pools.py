"""Connection pools, with the proxies and CA bundles that the usual environment variables name."""

import http.client
import io
import os
import socket
import ssl
import time
from base64 import b64encode
from functools import cache
from typing import Any
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util import Url, create_urllib3_context, parse_url

from ....records.errors import bad_configuration

_CONNECTIONS_A_HOST = 256


def basic_credentials(username: str, password: str) -> str:
    return "Basic " + b64encode(f"{username}:{password}".encode("utf-8", "surrogateescape")).decode()


def credentials_in(url: Url) -> str | None:
    return basic_credentials(*map(unquote, url.auth.partition(":")[::2])) if url.auth else None


def pools_for(url: Url, *, kept: bool = True) -> urllib3.PoolManager:
    """The pools that reach `url`: the process's own, or new ones where `kept` is false."""
    proxies = getproxies()
    proxy = None if proxy_bypass(url.netloc or "") else proxies.get(url.scheme or "") or proxies.get("all")
    pools = (_pools if kept else _pools.__wrapped__)(os.getpid(), proxy, url.scheme == "https")
    pools.pool_classes_by_scheme = {"http": _Pool, "https": _SecurePool}
    return pools


@cache
def _pools(process_id: int, proxy: str | None, secure: bool) -> urllib3.PoolManager:
    """Make a pool manager. It is kept for the life of the process, so that a new turn finds its connections open."""
    context = _tls_context() if secure else None
    if not proxy:
        return urllib3.PoolManager(maxsize=_CONNECTIONS_A_HOST, ssl_context=context)
    try:
        url = parse_url(proxy if "://" in proxy else f"http://{proxy}")
        credentials = credentials_in(url)
        return urllib3.ProxyManager(
            url._replace(auth=None).url,
            proxy_headers={"Proxy-Authorization": credentials} if credentials else None,
            proxy_ssl_context=_tls_context() if url.scheme == "https" else None,
            maxsize=_CONNECTIONS_A_HOST,
            ssl_context=context,
        )
    except ValueError:
        raise bad_configuration("HTTP_PROXY, HTTPS_PROXY or ALL_PROXY is not an http:// or https:// address.") from None


def _tls_context() -> ssl.SSLContext:
    context = create_urllib3_context()
    context.load_default_certs()  # OpenSSL itself reads SSL_CERT_FILE and SSL_CERT_DIR.
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if bundle := os.environ.get(name):
            try:
                context.load_verify_locations(**{"capath" if os.path.isdir(bundle) else "cafile": bundle})  # noqa: PTH112
            except OSError:
                raise bad_configuration(f"{name} does not name a readable CA bundle.") from None
    return context


class _TimedStream(io.RawIOBase):
    """Applies one deadline to a whole reply. A socket's timeout covers one read, so a trickle would never meet it."""

    def __init__(self, stream: Any, seconds: float) -> None:
        self._stream = stream
        self._deadline = time.monotonic() + seconds

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> Any:
        if time.monotonic() > self._deadline:
            raise TimeoutError
        return self._stream.readinto(buffer)

    def close(self) -> None:
        self._stream.close()
        super().close()


class _TimedResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **options: Any) -> None:
        super().__init__(sock, *args, **options)
        if seconds := sock.gettimeout():  # urllib3 has set it to what is left of the request's total.
            self.fp = io.BufferedReader(_TimedStream(self.fp.detach(), seconds))


class _Connection(HTTPConnection):
    response_class = _TimedResponse


class _SecureConnection(HTTPSConnection):
    response_class = _TimedResponse


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Connection


class _SecurePool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _SecureConnection
