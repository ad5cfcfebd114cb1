"""One spelling for each address, so that writing it another way does not make it another source or destination."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

_URL = re.compile(
    r"(?s)(?P<scheme>\w+)(\+\w+)?://((?P<user>[^/]*)@)?(?P<server>[^/?#]*)(?P<path>[^?#]*)\??(?P<query>[^#]*)"
)
_SCHEMES = {"https": "http", "postgres": "postgresql", "mariadb": "mysql", "rediss": "redis", "amqps": "amqp"}
_PORTS = {"http": "80", "https": "443", "postgresql": "5432", "mysql": "3306", "redis": "6379", "amqp": "5672"}
_LOOPBACK = ("", "127.0.0.1", "[::1]", "::1")
_FILE_DATABASES = ("sqlite", "duckdb")
# The options of a URL that say how to connect, and not what to.
_CONNECTION_OPTION = re.compile(
    r"(?i)ssl|tls|gss|krb|keepalives|tcp_|user|pass|pwd|uid|.*timeout|.*application_name|charset|client_encoding"
    r"|channel_binding|require|target_session_attrs|load_balance|compress"
)


def web_address(url: str, path: str = "") -> tuple[str, dict[str, Any]]:
    """An HTTP address without its credentials and query, and the query's parameters. `path` is joined to the URL's."""
    parts = _URL.match(url.strip())
    if parts is None:
        return url + path, {}
    path, _, query = path.partition("?")
    steps = [unquote(step) for step in f"{parts['path']}/{path}".split("/") if step]
    parameters: dict[str, list[str]] = {}
    for name, value in parse_qsl(f"{parts['query']}&{query}", keep_blank_values=True):
        parameters.setdefault(name, []).append(value)
    server = _server(parts["scheme"].lower(), parts["server"])
    return "/".join([server, *steps]), {name: each[0] if len(each) == 1 else each for name, each in parameters.items()}


def database_address(url: str, directory: str) -> str:
    """A database's server and name, from a URL or from Postgres' `host=... dbname=...`."""
    parts = _URL.match(url)
    if parts and parts["scheme"] in _FILE_DATABASES:
        return f"{parts['scheme']}:{file_address(parts['path'][1:].removeprefix('file:'), directory)}"
    if parts:
        scheme, server, name = parts["scheme"], parts["server"], unquote(parts["path"].strip("/"))
        options = {"user": unquote((parts["user"] or "").partition(":")[0])} | dict(parse_qsl(parts["query"]))
    elif "=" in url:
        scheme, server, name = "postgresql", "", ""
        options = {name: text.strip("'") for name, text in re.findall(r"(\w+) ?= ?('(?:\\.|[^'])*'|\S*)", url)}
    else:
        return url
    if "host" in options or "port" in options:
        host, port = _host_and_port(server)
        server = f"{options.pop('host', host)}:{options.pop('port', port)}"
    name = options.pop("dbname", name) or options.get("user", "") * scheme.startswith("postgres")
    others = sorted(f"{option}={text}" for option, text in options.items() if not _CONNECTION_OPTION.match(option))
    return f"{_server(scheme, server)}/{name}?{'&'.join(others)}"


def file_address(path: str, directory: str) -> str:
    """A file's path: relative if it is in the project's folder, so that the two can move together."""
    if "://" in path.removeprefix("file://"):
        return path
    whole = os.path.normpath(Path(directory, path.removeprefix("file://")))
    return whole.removeprefix(os.path.normpath(directory) + os.sep)


def user_in(url: str) -> str:
    """The user name and password that a URL holds."""
    parts = _URL.match(url.strip())
    return unquote(parts["user"] or "") if parts else ""


def _host_and_port(server: str) -> tuple[str, str]:
    parts = re.fullmatch(r"(?s)(.*?)(?::(\d*))?", server)
    assert parts
    return unquote(parts[1]), parts[2] or ""


def _server(scheme: str, server: str) -> str:
    kind, (host, port) = _SCHEMES.get(scheme, scheme), _host_and_port(server)
    host = host if host.startswith("/") else host.lower().removesuffix(".")  # A socket's folder keeps its case.
    is_usual = port == _PORTS.get(scheme, _PORTS.get(kind))
    return f"{kind}://{'localhost' if host in _LOOPBACK else host}:{'' if is_usual else port}"
