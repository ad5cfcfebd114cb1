"""Reading an address, which is a database's URL or a path. No error quotes one, since it may hold a password."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from ...config.addresses import file_address
from ...connectors.files.settings import extension_of
from ...records.errors import Side, UsageError


class Kind(NamedTuple):
    """What a scheme stands for."""

    type: str  # The connector's.
    scheme: str  # As the connector takes it.
    is_file: bool = False  # For a database: whether it is one file.
    default_schema: str | None = None  # For a database that has schemas.


_POSTGRES = Kind("postgres", "postgresql", default_schema="public")
_FILE = Kind("file", "file")
_DELTA = Kind("delta", "file")
_ONLY_DESTINATIONS = ("clickhouse", "delta")
KINDS = {
    "postgres": _POSTGRES,
    "postgresql": _POSTGRES,
    "mysql": Kind("sql", "mysql+pymysql"),
    "mariadb": Kind("sql", "mariadb+pymysql"),
    "sqlite": Kind("sql", "sqlite", is_file=True),
    "duckdb": Kind("sql", "duckdb", is_file=True, default_schema="main"),
    "clickhouse": Kind("clickhouse", "clickhouse"),
    "delta": _DELTA,
    "delta+s3": Kind("delta", "s3"),
    "s3": Kind("file", "s3"),
    "https": Kind("file", "https"),
    "http": Kind("file", "http"),
    "file": _FILE,
}
_EXTENSIONS = {".duckdb": "duckdb", ".sqlite": "sqlite", ".sqlite3": "sqlite", ".db": "sqlite"}
_URL = re.compile(r"(?s)(?P<scheme>\w+)(?P<driver>\+\w+)?://(?P<rest>.*)")
_SERVER = re.compile(
    r"(?s)(?:(?P<user>[^:/?#]*)(?::(?P<password>[^/?#]*))?@)?"
    r"(?P<place>(?:(?:\[[^]@]*\]|[^][:/?#@,]*)(?::\d*)?,?)(?:,[^/?#@]*)?(?:/[^?@]*)?)(?P<options>\?.*)?"
)
_MISTYPED_URL = re.compile(r"(?i)^[\w+]{2,}:/|:[^/]*@|\b(password|pwd) ?=")


@dataclass(frozen=True, slots=True)
class Address:
    kind: Kind
    text: str  # A URL, or the absolute path of what is on this machine's disk.
    options: str = ""  # For a database that is a file: the query of its URL.

    @property
    def is_database(self) -> bool:
        return self.kind.type not in ("file", "delta")

    @property
    def is_local(self) -> bool:
        return self.kind.is_file or self.kind in (_FILE, _DELTA)

    @property
    def has_types(self) -> bool:
        return self.kind.type != "file" or extension_of(self.text) == ".parquet"

    @property
    def in_a_folder(self) -> str:
        """What each table is called, where this is a folder."""
        return "{table}.csv" if self.kind.type == "file" else "{table}"

    @property
    def is_folder(self) -> bool:
        return not self.is_database and self.text.endswith("/")

    def settings(self, directory: str) -> dict[str, str]:
        """The start of its block, in a project file that is in `directory`."""
        text = file_address(self.text, directory) if self.is_local else self.text
        if self.kind.is_file:
            text = f"{self.kind.scheme}:///{text}{self.options}"
        return {"type": self.kind.type, "url" if self.is_database else "path": text}


def read_address(text: str, side: Side) -> Address:
    if not (url := _URL.fullmatch(text)):
        if not text or (_MISTYPED_URL.search(text) and not os.path.lexists(text)):
            raise UsageError(f"The {side} is neither a path nor a URL such as postgres://user@host/database.")
        return _on_disk(text, _kind_of_file(text), side)
    name, driver = url["scheme"].lower(), (url["driver"] or "").lower()
    if not (kind := KINDS.get(name + driver) or (None if name in _ONLY_DESTINATIONS and driver else KINDS.get(name))):
        raise UsageError(f"The {side} must be a path, or start with one of {', '.join(f'{it}://' for it in KINDS)}.")
    if side == "source" and kind.type in _ONLY_DESTINATIONS:
        raise UsageError(f"Rowcall can write to {name}://, but cannot read from it.")
    if kind == _DELTA:
        if not url["rest"]:
            raise UsageError(f"The {side} needs a folder, as in delta://lake/orders.")
        return _on_disk(url["rest"], kind, side)
    if kind == _FILE:
        return _on_disk(url["rest"], _kind_of_file(url["rest"]), side)
    if kind.is_file:
        path, mark, options = url["rest"].partition("?")
        if not re.match(r"/(?!:memory:).", path):
            raise UsageError(f"The {side} needs three slashes and a file, as in {kind.scheme}:///shop.db.")
        return _on_disk(path[1:], kind, side, mark + options)
    scheme = url["scheme"].lower() + url["driver"] if url["driver"] and kind.type == "sql" else kind.scheme
    return Address(kind, f"{scheme}://{url['rest'] if kind.type in ('file', 'delta') else _server(url['rest'], side)}")


def _server(rest: str, side: Side) -> str:
    """A server's URL after its scheme. Where a password could be cut short, the rest would be taken for a host."""
    if not (parts := _SERVER.fullmatch(rest)):
        raise UsageError(
            f"The {side}'s URL must have the form user:password@host:port/database. In a password, write / as %2F, "
            "? as %3F and # as %23."
        )
    credentials = (
        quote(it, safe="%", errors="surrogateescape") for it in parts.group("user", "password") if it is not None
    )
    return ":".join(credentials) + "@" * (parts["user"] is not None) + parts["place"] + (parts["options"] or "")


def _on_disk(text: str, kind: Kind, side: Side, options: str = "") -> Address:
    path = Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 - pathlib raises for an unknown user.
    if ".." in path.parts:  # It may follow a link, so it cannot just be cancelled against the step before it.
        path = path.parent.resolve() / path.name if path.name != ".." else path.resolve()
    if kind.is_file and re.search(r"[?#*{]|%[0-9A-Fa-f]{2}", path.name):
        raise UsageError(f"The {side} is one database, so its name cannot hold any of ? # * {{ or a % escape.")
    # A Delta table is a folder itself, so only a final slash makes one that holds many.
    exists = kind == _FILE and os.path.isdir(path)  # noqa: PTH112 - pathlib may raise.
    is_folder = not kind.is_file and (text.endswith("/") or exists)
    return Address(kind, str(path).rstrip("/") + "/" * is_folder, options)


def _kind_of_file(path: str) -> Kind:
    """Goes by the extension. Both databases use `.db`, so there the file's first bytes decide."""
    scheme = "file" if path.endswith("/") else _EXTENSIONS.get(Path(path).suffix.lower(), "file")
    if scheme == "sqlite":
        with suppress(OSError, RuntimeError), Path(path).expanduser().open("rb") as file:
            scheme = "duckdb" if file.read(12)[8:] == b"DUCK" else scheme
    return KINDS[scheme]
