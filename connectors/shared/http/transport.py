"""Connection pools, with the proxies and CA bundles that the usual environment variables name."""

import os
import ssl
from base64 import b64encode
from functools import cache
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.util import Url, create_urllib3_context, parse_url

from ....records.errors import PermanentError
from .deadlines import with_deadlines

_CONNECTIONS_A_HOST = 256


def basic_credentials(username: str, password: str) -> str:
    return "Basic " + b64encode(f"{username}:{password}".encode("utf-8", "surrogateescape")).decode()


def credentials_in(url: Url) -> str | None:
    return basic_credentials(*map(unquote, url.auth.partition(":")[::2])) if url.auth else None


def pools_for(url: Url, *, kept: bool = True) -> urllib3.PoolManager:
    proxies = getproxies()
    proxy = None if proxy_bypass(url.netloc or "") else proxies.get(url.scheme or "") or proxies.get("all")
    return with_deadlines((_pools if kept else _pools.__wrapped__)(os.getpid(), proxy, url.scheme == "https"))


@cache
def _pools(process_id: int, proxy: str | None, secure: bool) -> urllib3.PoolManager:
    """Kept for the life of the process, so that a new turn finds its connections open."""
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
        raise PermanentError(
            "bad_configuration", "HTTP_PROXY, HTTPS_PROXY or ALL_PROXY is not an http:// or https:// address."
        ) from None


def _tls_context() -> ssl.SSLContext:
    context = create_urllib3_context()
    context.load_default_certs()  # OpenSSL itself reads SSL_CERT_FILE and SSL_CERT_DIR.
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if bundle := os.environ.get(name):
            try:
                context.load_verify_locations(**{"capath" if os.path.isdir(bundle) else "cafile": bundle})  # noqa: PTH112
            except OSError:
                raise PermanentError("bad_configuration", f"{name} does not name a readable CA bundle.") from None
    return context
