"""`chdb_server.py FOLDER USER:PASSWORD` serves ClickHouse's own engine on loopback, over HTTP."""

import re
import sys
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from chdb import session

FOLDER, CREDENTIALS = Path(sys.argv[1]), sys.argv[2]
_NAME = rb"(?:`(?:[^`\\]|\\.)*`|[^`\n])*?"
_INSERT = re.compile(rb"(?is)\s*(INSERT INTO " + _NAME + rb")\s+FORMAT (\w+)\s*?(?:\n|\Z)")
_SETTINGS = ("input_format_", "output_format_", "insert_", "async_insert", "date_time_")
_engine, _lock = session.Session(str(FOLDER / "data")), threading.Lock()
_engine.query("SET max_threads = 1, session_timezone = 'Asia/Kolkata'")


def execute(request, settings):
    """One session serves all requests, so each one's settings are taken back."""
    if insert := _INSERT.match(request):
        (FOLDER / "insert").write_bytes(request[insert.end() :])
        request = b"%s FROM INFILE '%s' FORMAT %s" % (insert[1], bytes(FOLDER / "insert"), insert[2])
    query, output = re.fullmatch(r"(?s)(.*?)(?:\n FORMAT (\w+))?", request.decode()).groups()
    if settings:
        _engine.query("SET " + ", ".join(f"{name} = '{value}'" for name, value in settings.items()))
    try:
        return _engine.query(query, output or "TabSeparated").bytes()
    finally:
        if settings:
            _engine.query("SET " + ", ".join(f"{name} = DEFAULT" for name in settings))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        options, body = dict(parse_qsl(urlsplit(self.path).query)), self._body()
        if self.headers["Authorization"] != f"Basic {b64encode(CREDENTIALS.encode()).decode()}":
            return self._reply(403, b"Code: 516. DB::Exception: Authentication failed. (AUTHENTICATION_FAILED)")
        request = options["query"].encode() + b"\n" + body if "query" in options else body
        try:
            with _lock:
                reply = execute(request, {name: it for name, it in options.items() if name.startswith(_SETTINGS)})
        except RuntimeError as error:
            print(request[:200], error, flush=True)
            return self._reply(500, str(error).encode())
        return self._reply(200, reply)

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append(self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2])
        return b"".join(chunks)

    def _reply(self, status, body):
        self.send_response(status)
        if status != 200 and (code := re.search(rb"Code: (\d+)", body)):
            self.send_header("X-ClickHouse-Exception-Code", code[1].decode())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
    print(f"Listening on {server.server_port}.", flush=True)
    server.serve_forever()
