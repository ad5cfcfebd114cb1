"""Replies that never end, however they go about it."""

import socketserver
import threading
import time
import zlib
from contextlib import contextmanager, suppress
from itertools import chain, repeat

import pytest

from rowcall.connectors.testing import LoopbackServer, Reply
from support.mischief import with_meta
from support.verdicts import assert_failed

OK = b"HTTP/1.1 200 OK\r\n"
GZIP = OK + b"Content-Encoding: gzip\r\n\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
SPACES = b" " * 2**20


@contextmanager
def sending(pieces, pause=0.0):
    """The URL of a server that answers with these bytes."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                self.request.recv(65536)
                for piece in pieces:
                    if closing.is_set():
                        return
                    self.request.sendall(piece)
                    time.sleep(pause)

    closing = threading.Event()
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            closing.set()
            server.shutdown()


def error_of(project, url, paginate=None, **keys):
    source = {"type": "http", "url": url, "records": "data", "paginate": paginate or {"type": "none"}}
    project.define(source | keys, retry={"attempts": 1})
    return project.run_to_failure()["error"]


def endless_gzip():
    packer = zlib.compressobj(wbits=31)
    first, later = (packer.compress(SPACES) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return chain([GZIP, first], repeat(later * 1000))  # Each piece is a gigabyte once decompressed.


@pytest.mark.parametrize("pieces", [lambda: chain([OK + b"\r\n"], repeat(SPACES)), endless_gzip], ids=["plain", "gzip"])
def test_an_endless_reply_is_refused_at_the_limit(project, pieces):
    with sending(pieces()) as url:
        error = error_of(project, url)
    assert error["code"] == "limit_exceeded" and "64 MB" in error["message"]


def test_an_endless_error_is_judged_by_its_status(project):
    with sending(chain([b"HTTP/1.1 503 No\r\n\r\n"], repeat(SPACES))) as url:
        assert "answered 503" in error_of(project, url)["message"]


@pytest.mark.parametrize("piece", [b"x" * 4096, b"X: x\r\n"], ids=["one", "many"])
def test_endless_headers_are_refused(project, piece):
    with sending(chain([OK], repeat(piece))) as url:
        error = error_of(project, url)
    assert error["code"] == "bad_reply" and "headers" in error["message"]


TRICKLES = {
    "body": (OK + b"\r\n", b" "),
    "headers": (OK + b"X: ", b"x"),
    "continues": (b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
    "chunk_size": (CHUNKED, b"0"),
    "trailers": (CHUNKED + b"0\r\n", b"X: x\r\n"),
    "gzip_of_nothing": (GZIP + b"\x1f\x8b\x08" + bytes(7), b"\0\0\0\xff\xff"),
}


@pytest.mark.timeout(90)
@pytest.mark.parametrize(("start", "drop"), TRICKLES.values(), ids=TRICKLES)
def test_a_reply_that_trickles_meets_the_timeout(project, start, drop):
    with sending(chain([start], repeat(drop)), pause=0.01) as url:
        assert "did not answer within 0.2s" in error_of(project, url, timeout="200ms")["message"]


@pytest.mark.parametrize("depth", [300, 10**6])
def test_a_reply_that_is_nested_too_deeply_is_refused(project, depth):
    with LoopbackServer(lambda request: Reply(b'{"data":' + b"[" * depth + b"]" * depth + b"}")) as server:
        assert error_of(project, server.url)["code"] == "limit_exceeded"


def test_numbered_pages_that_have_more_for_ever_fail(project, api):
    api.on_request(lambda request: with_meta(api.page(request), has_more=True))
    project.define(api.source("page", size=10, has_more="meta.has_more"))
    assert_failed(project, project.run_to_failure(), "no_progress")


def test_empty_pages_with_ever_new_tokens_end_the_run(project):
    with LoopbackServer(lambda request: Reply({"data": [], "next": f"token-{request.number}"})) as server:
        error = error_of(project, server.url, {"type": "cursor", "next": "next"})
    assert error["code"] == "no_progress" and "100 pages in a row" in error["message"]
