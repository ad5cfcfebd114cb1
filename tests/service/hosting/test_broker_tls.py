"""A worker checks its broker's certificate."""

import ssl
import threading
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, TCPServer

import pytest
import trustme

from support.cluster import ROWCALL
from support.processes import Process


@contextmanager
def tls_server(certificate):
    """Yields its port, and a list that tells for each connection whether the client went on to say anything."""
    tls, spoke = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    certificate.configure_cert(tls)

    class Listener(BaseRequestHandler):
        def handle(self):
            said = b""
            with suppress(OSError), tls.wrap_socket(self.request, server_side=True) as secure:
                said = secure.recv(1)
            spoke.append(bool(said))

    with TCPServer(("127.0.0.1", 0), Listener) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1], spoke
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("url", "certified", "is_known", "speaks"),
    [
        ("rediss://{server}/0", "127.0.0.1", False, False),
        ("rediss://{server}/0", "127.0.0.2", True, False),
        ("rediss://{server}/0", "127.0.0.1", True, True),
        ("rediss://{server}/0?ssl_cert_reqs=requierd", "127.0.0.1", False, False),
        ("rediss://{server}/0?ssl_ca_certs={bundle}", "127.0.0.1", False, True),
        ("rediss://{server}/0?ssl_cert_reqs=none", "127.0.0.1", False, True),
        ("amqps://{server}", "127.0.0.2", True, False),
        ("amqp://{server}?ssl=1", "127.0.0.2", True, False),
        ("amqps://{server}", "127.0.0.1", True, True),
    ],
)
def test_a_worker_speaks_only_to_a_broker_that_it_trusts(postgres, tmp_path, url, certified, is_known, speaks):
    authority, bundle = trustme.CA(), tmp_path / "authority.pem"
    authority.cert_pem.write_to_path(bundle)
    with tls_server(authority.issue_cert(certified)) as (port, spoke):
        variables = {
            "ROWCALL_DATABASE_URL": postgres.create_database("store").url,
            "ROWCALL_BROKER_URL": url.format(server=f"127.0.0.1:{port}", bundle=bundle),
            "SSL_CERT_FILE": str(bundle) if is_known else None,
        }
        with Process([*ROWCALL, "worker", "--processes", 1], tmp_path / "log", variables=variables) as worker:
            worker.wait_until(lambda: spoke, "the worker to connect")
    assert spoke[0] == speaks
