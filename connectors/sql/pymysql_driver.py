"""Connecting through PyMySQL, which otherwise reads all the machine's certificates for each connection."""

from functools import cache
from ssl import SSLContext
from typing import Any

import pymysql


class Connection(pymysql.Connection):  # type: ignore[misc]
    def _create_ssl_ctx(self, sslp: Any) -> SSLContext:
        """Without TLS options it encrypts where the server can, and checks no certificate. One context serves all."""
        return super()._create_ssl_ctx(sslp) if sslp else _preferred_tls()


@cache
def _preferred_tls() -> SSLContext:
    context: SSLContext = pymysql.Connection(defer_connect=True).ctx
    return context
