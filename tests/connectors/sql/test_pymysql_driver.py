import ssl

from rowcall.connectors.sql.pymysql_driver import Connection


def test_connections_share_a_tls_context_only_where_they_have_no_tls_options():
    first, second = (Connection(defer_connect=True) for _ in range(2))
    checking = Connection(defer_connect=True, ssl_verify_cert=True)

    assert first.ssl
    assert first.ctx is second.ctx
    assert (first.ctx.verify_mode, checking.ctx.verify_mode) == (ssl.CERT_NONE, ssl.CERT_REQUIRED)
