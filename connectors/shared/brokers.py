"""Checking a Redis or AMQP server's certificate. Left to itself, kombu checks none for Redis, and no name for AMQP."""

import ssl
from typing import Any, Literal
from urllib.parse import parse_qsl, urlencode, urlsplit

_NO = ("", "0", "false", "none", "cert_none")


def with_checked_tls(url: str) -> tuple[str, dict[str, Any] | Literal[False]]:
    """A kombu URL without its TLS options, and kombu's `ssl` argument for it. The URL may list servers with `;`.

    The options are taken out because kombu would use them in place of the argument, and takes a misspelt
    `ssl_cert_reqs` for none.
    """
    servers, options = [], dict[str, Any]()
    for server in url.split(";"):
        address, _, query = server.partition("?")
        pairs = parse_qsl(query)
        own = {name: value for name, value in pairs if name.startswith("ssl")}
        rest = urlencode([pair for pair in pairs if pair[0] not in own])
        servers.append(f"{address}{'?' * bool(rest)}{rest}" if own else server)
        options |= own
    is_asked_for = options.pop("ssl", "").lower() not in _NO or bool(options)
    url = ";".join(servers)
    if not (is_asked_for or any(server.lower().startswith(("rediss:", "amqps:")) for server in servers)):
        return url, False
    is_checked = options.pop("ssl_cert_reqs", "required").lower() not in _NO
    checks_name = options.pop("ssl_check_hostname", "true").lower() not in _NO and is_checked
    options["ssl_cert_reqs"] = ssl.CERT_REQUIRED if is_checked else ssl.CERT_NONE
    if "amqp" not in url.partition(":")[0].lower():
        return url, options | {"ssl_check_hostname": checks_name}
    # Given None, kombu fills in the host. But it makes `localhost` an address first, which a certificate may lack.
    name = {"server_hostname": urlsplit(url).hostname if len(servers) == 1 else None} if checks_name else {}
    return url, {option.removeprefix("ssl_"): value for option, value in options.items()} | name
