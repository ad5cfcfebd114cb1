"""Talking to a database through SQLAlchemy: sending statements straight to the driver, and sorting its errors."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, CursorResult, Engine, NullPool, create_engine, event
from sqlalchemy.exc import ArgumentError, DBAPIError, NoSuchModuleError

from ...records.errors import REFUSED, UNAVAILABLE, PermanentError, Side, SyncError, TransientError, bad_configuration
from ..shared.queries import Query

_PLACEHOLDERS = {"qmark": "?", "numeric": ":{}", "numeric_dollar": "${}", "named": ":p{}"}
ROWS_A_FETCH = 20  # Few, since nothing tells how wide the next rows are.
_ADVICE: dict[Side, str] = {
    "source": "Check its `url` and its `table` or `query`, and run again.",
    "destination": "Check its `url` and `table`, the user's privileges, and any index, view or foreign key that "
    "depends on the table. Then resume the run.",
}
# The error numbers of MariaDB's and MySQL's server and client.
_LOGIN_REFUSED = (1044, 1045, 1130, 1698)
_TRANSIENT = (1040, 1053, 1205, 1213, 1317, 1927, 2002, 2003, 2006, 2013)


@dataclass(frozen=True, slots=True)
class Statement:
    """SQL that goes straight to the driver, since SQLAlchemy's own types would change values.

    `texts` has one more entry than `values`, which stand between them.
    """

    texts: list[str]
    values: list[Any] = field(default_factory=list)

    @classmethod
    def from_quoted(cls, conn: Connection, sql: str) -> "Statement":
        """A statement of names that SQLAlchemy has quoted. It doubles each % for some drivers, which is undone."""
        return cls([sql if conn.dialect.paramstyle in _PLACEHOLDERS else sql.replace("%%", "%")])

    def within(self, before: str, after: str) -> "Statement":
        texts = [before + self.texts[0], *self.texts[1:]]
        return Statement([*texts[:-1], texts[-1] + after], self.values)

    def with_value(self, before: str, value: Any, after: str) -> "Statement":
        return Statement([*self.within("", before).texts, after], [*self.values, value])

    def execute(self, conn: Connection) -> CursorResult[Any]:
        values = {f"p{number}": value for number, value in enumerate(self.values, 1)}
        style = conn.dialect.paramstyle
        gaps = [_PLACEHOLDERS.get(style, "%s").format(number) for number in range(1, len(values) + 1)]
        doubles_percents = bool(values) and style not in _PLACEHOLDERS
        sql = Query(self.texts, list(values)).joined(
            gaps, lambda text: text.replace("%", "%%") if doubles_percents else text
        )
        options = {"stream_results": True, "max_row_buffer": ROWS_A_FETCH, "no_parameters": not values}
        return conn.exec_driver_sql(sql, values if style == "named" else tuple(values.values()), options)


def server_engine(url: URL, **options: Any) -> Engine:
    """An engine that keeps no connection open."""
    engine = create_engine(url, poolclass=NullPool, **options)
    if engine.driver == "pymysql":
        from . import pymysql_driver

        event.listen(engine, "do_connect", lambda _, __, words, keys: pymysql_driver.Connection(*words, **keys))
    return engine


def cancel(engine: Engine, driver: Any) -> None:
    """Cancels the running statement. It is called from another thread, with the driver's own connection."""
    if engine.dialect.name in ("duckdb", "sqlite"):
        driver.interrupt()
    elif engine.dialect.name in ("mariadb", "mysql"):
        with engine.connect() as conn:
            conn.exec_driver_sql(f"KILL {int(driver.thread_id())}")
    elif hasattr(driver, "cancel"):
        driver.cancel()


def file_of(url: URL, directory: str) -> Path:
    return Path(directory, (url.database or "").removeprefix("file:")).absolute()


@contextmanager
def url_errors(side: str) -> Iterator[None]:
    """Translates errors in making an engine, since SQLAlchemy's own words may quote the URL."""
    try:
        yield
        return
    except ImportError as error:
        problem = (
            f"needs the driver `{error.name}`. Install it where the workers run, "
            "or name one that is installed, as in mysql+pymysql://"
        )
    except NoSuchModuleError:
        problem = (
            "names a database or driver that SQLAlchemy does not know. "
            "Check it, or install that dialect (for DuckDB, `rowcall[duckdb]`)."
        )
    except (ArgumentError, ValueError):
        problem = "is not a valid SQLAlchemy URL, such as sqlite:///shop.db or mysql+pymysql://user@host/shop."
    raise bad_configuration(f"The {side}'s `url` {problem}")


def bad_option(side: Side) -> PermanentError:
    return bad_configuration(f"The {side}'s `url` has an option its driver refuses.")


def refused(side: Side, what: str) -> PermanentError:
    return PermanentError(REFUSED[side], f"The {side}'s {what}. {_ADVICE[side]}")


def driver_error(side: Side, error: DBAPIError, *, connected: bool) -> SyncError:
    """Sorts any driver's error. Only its kind is given, since its words may quote a row or the URL."""
    kind = type(error.orig).__name__
    if error.connection_invalidated or not connected:
        return TransientError(UNAVAILABLE[side], f"The {side}'s database cannot be reached ({kind}). Check its `url`.")
    return refused(side, f"database refused the {'read' if side == 'source' else 'write'} ({kind})")


def sqlite_is_locked(error: BaseException | None) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)


def mysql_parts(error: DBAPIError) -> tuple[int | None, str]:
    """The number and the words of an error from MariaDB or MySQL."""
    number, words, *_ = (error.orig.args if error.orig else ()) + (None, None)
    return (number, str(words)) if isinstance(number, int) else (None, "")


def mysql_error(side: Side, number: int, error: DBAPIError, what: str) -> SyncError:
    """Sorts an error from MariaDB or MySQL. `what` describes it, should the statement itself have been refused."""
    if number in _LOGIN_REFUSED:
        return PermanentError(
            "auth_failed", f"The {side}'s database refused the user or password ({number}). Check its `url`."
        )
    if number in _TRANSIENT or error.connection_invalidated:
        otherwise = "cut the read short" if side == "source" else "is busy"
        return TransientError(
            UNAVAILABLE[side], f"The {side}'s database cannot be reached, or {otherwise} ({number}). Check its `url`."
        )
    return refused(side, what)
