"""What the `sql` source and destination share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL
from sqlalchemy.exc import ArgumentError, DBAPIError, NoSuchModuleError

from ...config.project import Side
from ...records.errors import ErrorCode, PermanentError, SyncError, TransientError

# The error numbers of MariaDB's and MySQL's server and client.
_LOGIN_REFUSED = (1044, 1045, 1130, 1698)
_PASSING = (1040, 1053, 1205, 1213, 1317, 1927, 2002, 2003, 2006, 2013)
_UNAVAILABLE: dict[Side, tuple[ErrorCode, str]] = {
    "source": ("source_unavailable", "cut the read short"),
    "destination": ("destination_unavailable", "is busy"),
}


def file_of(url: URL, directory: str) -> Path:
    return Path(directory, (url.database or "").removeprefix("file:")).absolute()


@contextmanager
def url_errors(side: str) -> Iterator[None]:
    """Around the making of an engine. SQLAlchemy's own words may quote the URL."""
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
    raise PermanentError("bad_configuration", f"The {side}'s `url` {problem}")


def mysql_access_error(side: Side, number: int, error: DBAPIError) -> SyncError | None:
    """None where the server was reached, and refused the statement itself."""
    if number in _LOGIN_REFUSED:
        return PermanentError(
            "auth_failed", f"The {side}'s database refused the user or password ({number}). Check its `url`."
        )
    if number in _PASSING or error.connection_invalidated:
        code, otherwise = _UNAVAILABLE[side]
        return TransientError(
            code, f"The {side}'s database cannot be reached, or {otherwise} ({number}). Check its `url`."
        )
    return None
