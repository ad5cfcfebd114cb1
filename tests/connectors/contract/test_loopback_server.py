"""The server that connectors' tests answer from."""

import socket
from urllib.parse import urlsplit

from rowcall.connectors.testing import LoopbackServer, Reply


def test_a_request_whose_sender_died_halfway_is_not_taken():
    with LoopbackServer(lambda request: Reply({})) as server:
        address = urlsplit(server.url)
        with socket.create_connection((address.hostname, address.port)) as sender:
            sender.sendall(b"POST / HTTP/1.1\r\nContent-Length: 100\r\n\r\n[")
            sender.shutdown(socket.SHUT_WR)

            assert sender.recv(100) == b""
        assert not server.requests
