"""A broker's certificate is checked."""

import ssl
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, TCPServer

import pytest
import trustme

from support.verdicts import assert_failed


@pytest.mark.parametrize("scheme", ["rediss", "amqps"])
def test_nothing_is_sent_to_a_broker_whose_certificate_is_not_trusted(project, scheme):
    tls, handshakes = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)

    class Handshake(BaseRequestHandler):
        def handle(self):
            with suppress(OSError), tls.wrap_socket(self.request, server_side=True):
                handshakes.append(self.client_address)

    with TCPServer(("127.0.0.1", 0), Handshake) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        project.define({"type": "queue", "url": f"{scheme}://127.0.0.1:{server.server_address[1]}", "queue": "orders"})
        receipt = project.run_to_any_end()
        server.shutdown()
    assert_failed(project, receipt, "source_unavailable")
    assert handshakes == []
