"""Refusing a copy that would write over its own source, however the two are spelt."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from fnmatch import fnmatchcase
from glob import iglob
from pathlib import PurePosixPath
from typing import Any

from ...connectors.sql import require
from ...records.errors import Side, SyncError, UsageError
from ...records.tables import Table, matcher, split_pattern
from .addresses import Address


def check_apart(source: Address, destination: Address, patterns: Sequence[str]) -> None:
    """`patterns` pick the tables of a source that is a database."""
    if source.is_local and destination.is_local:
        overlap = _overlap_on_disk(source.text, destination.text)
    elif source.kind.type != destination.kind.type or source.is_local or destination.is_local:
        overlap = False
    elif source.is_database:
        overlap = _overlap_on_a_server(source, destination, patterns)
    else:
        overlap = _matches(*(it.text.partition("://")[2].partition("?")[0] for it in (destination, source)))
    if overlap:
        raise UsageError("The destination is the source, or part of it, so nothing was copied. Choose another.")


def _overlap_on_disk(source: str, destination: str) -> bool:
    """The source may be a glob, which must not match the destination even once that exists."""
    return _matches(os.path.realpath(destination), os.path.realpath(source)) or not set(
        _inodes(destination.replace("{table}", "*").replace("{schema}", "*"), destination)
    ).isdisjoint(_inodes(source, source))


def _inodes(pattern: str, literal: str) -> Iterator[tuple[int, int]]:
    for path in (literal, *iglob(pattern, recursive=True)):  # noqa: PTH207 - pathlib takes no absolute pattern.
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116
            yield status.st_dev, status.st_ino


def _matches(path: str, pattern: str) -> bool:
    if "**" in pattern:
        return fnmatchcase(path, re.sub(r"\*\*/?", "*", pattern))
    return path == pattern or PurePosixPath("/", path).match(str(PurePosixPath("/", pattern)))


def _overlap_on_a_server(source: Address, destination: Address, patterns: Sequence[str]) -> bool:
    """Asks each server who it is, since a socket, an alias and a pooler can all lead to one."""
    ask = _ask_postgres if source.kind.type == "postgres" else _ask_mysql
    try:
        (database, *server), (other, *other_server) = ask(source.text, "source"), ask(destination.text, "destination")
    except SyncError as error:
        raise UsageError(f"Cannot check that the destination is not the source. {error.message}") from None
    if server != other_server or source.kind.type == "postgres":
        return (database, server) == (other, other_server)
    # In MariaDB, a pattern's schema is any database of the server.
    there = Table(schema=other or "", name="any", is_default=database == other)
    schemas = (split_pattern(pattern)[0] for pattern in patterns)
    return any(matcher(f"{it}.*" if it else "*", {}, in_any_schema=False)(there) for it in schemas)


def _ask_postgres(url: str, side: Side) -> Sequence[Any]:
    """The database's name, and what tells its server from any other."""
    from ...connectors.postgres.client import connect, translated_errors

    with closing(connect(url, side)) as conn, translated_errors(side):
        return conn.execute("SELECT current_database(), extract(epoch FROM pg_postmaster_start_time())").fetchall()[0]


def _ask_mysql(url: str, side: Side) -> Sequence[Any]:
    require(side, "sql", "SQLAlchemy")
    import sqlalchemy as sa

    from ...connectors.sql.client import bad_option, mysql_error, mysql_parts, url_errors

    with url_errors(side):
        engine = sa.create_engine(url, poolclass=sa.NullPool)
    try:
        with engine.connect() as conn:
            return conn.exec_driver_sql("SELECT database(), @@hostname, @@port, @@datadir").one()
    except sa.exc.DBAPIError as error:
        number = mysql_parts(error)[0] or 0
        raise mysql_error(side, number, error, f"database refused the connection ({number})") from None
    except (TypeError, ValueError):
        raise bad_option(side) from None
