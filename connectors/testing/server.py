"""A threaded HTTP/1.1 server on loopback that records what it is asked."""

import json
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from email.message import Message
from email.utils import formatdate
from functools import cached_property
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit


@dataclass(frozen=True, kw_only=True)
class Request:
    number: int  # From 1, in order of arrival.
    method: str
    target: str  # As it was sent, still percent-encoded.
    headers: Message
    body: bytes

    @cached_property
    def path(self) -> str:
        return urlsplit(self.target).path

    @cached_property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @cached_property
    def json(self) -> Any:
        return json.loads(self.body) if self.body else None

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """The query, and the top level of a JSON body."""
        return self.query | (self.json if isinstance(self.json, dict) else {})


@dataclass(slots=True)
class Reply:
    body: Any = b""  # Bytes go out as they are, anything else as JSON.
    status: int = 200
    headers: list[tuple[str, str]] = field(default_factory=list)
    delay: timedelta = timedelta(0)
    held_until: threading.Event | None = None  # An event that is never set makes the server hang.
    cut_short: bool = False  # Promise the whole body, send half, and hang up.

    def encoded_body(self) -> bytes:
        return self.body if isinstance(self.body, bytes) else json.dumps(self.body, separators=(",", ":")).encode()


_POLL_SECONDS = 0.01


class LoopbackServer:
    """Answers every request with `answer(request)`, from the start of a `with` block to its end.

    Calls to `answer` never overlap, so it may change shared state freely. It must not block: to be slow, it returns
    a reply with `delay` or `held_until`.
    """

    def __init__(self, answer: Callable[[Request], Reply], *, port: int = 0, tls: ssl.SSLContext | None = None) -> None:
        self.requests: list[Request] = []
        self.in_flight = 0
        self.peak_in_flight = 0
        self._answer = answer
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._listener = _Listener(port, self._exchange, tls)
        self.port: int = self._listener.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._listener.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._listener.shutdown()
        self._listener.server_close()

    def break_down(self, *, after: int = 1, lasting: bool = False) -> None:
        """Let `after` more requests through, answer one with 503 and cut the next reply short. Or 503 for ever."""
        answer, first = self._answer, len(self.requests) + after + 1

        def broken(request: Request) -> Reply:
            if request.number == first or (lasting and request.number > first):
                # It echoes the request, as careless servers do, so that a message which quotes it is caught.
                return Reply({"error": f"{request.target} {request.headers} {request.body!r}"}, status=503)
            return replace(answer(request), cut_short=True) if request.number == first + 1 else answer(request)

        self._answer = broken

    def _exchange(self, method: str, target: str, headers: Message, body: bytes) -> Reply:
        with self._lock:
            request = Request(number=len(self.requests) + 1, method=method, target=target, headers=headers, body=body)
            self.requests.append(request)
            reply = self._answer(request)
            self.in_flight += 1
            self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        self._closing.wait(reply.delay.total_seconds())
        while reply.held_until and not self._closing.is_set() and not reply.held_until.wait(_POLL_SECONDS):
            pass
        # Counted out before it is sent: afterwards, the client's next request could overtake the count.
        with self._lock:
            self.in_flight -= 1
        return reply


class _Listener(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self, port: int, exchange: Callable[[str, str, Message, bytes], Reply], tls: ssl.SSLContext | None
    ) -> None:
        self.exchange = exchange
        self._connections: set[socket.socket] = set()
        self._tls = tls
        super().__init__(("127.0.0.1", port), _Handler)

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = super().get_request()
        if self._tls:
            # The handshake waits for the first read, so that it happens in the connection's own thread.
            connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        self._connections.add(connection)
        return connection, address

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def server_close(self) -> None:
        # A kept-alive connection would otherwise go on answering for a server that has closed.
        for connection in self._connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        super().server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # A client may hang up at any time.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Listener

    def _handle(self) -> None:
        body = self.rfile.read(size := int(self.headers.get("Content-Length", 0)))
        if len(body) < size:  # Its sender died, and no real server would act on half a request.
            raise ConnectionResetError
        self._send(self.server.exchange(self.command, self.path, self.headers, body))

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _handle

    def _send(self, reply: Reply) -> None:
        body = reply.encoded_body()
        usual = {"Date": formatdate(usegmt=True), "Content-Type": "application/json", "Content-Length": str(len(body))}
        given = {name.lower() for name, _ in reply.headers}
        self.send_response_only(reply.status)
        for name, value in [*(header for header in usual.items() if header[0].lower() not in given), *reply.headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if reply.cut_short else body)
        if reply.cut_short:
            self.close_connection = True

    def log_message(self, format: str, *args: Any) -> None:
        """Say nothing: requests are recorded instead."""
