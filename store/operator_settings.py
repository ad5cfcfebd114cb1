"""The operator's settings, one row for each that has been set."""

import msgspec
from psycopg import Connection

from ..config.operator import OperatorSettings, parse_setting


def read(conn: Connection) -> OperatorSettings:
    return msgspec.convert(
        dict(conn.execute("SELECT name, value FROM sync_operator_choices").fetchall()), OperatorSettings
    )


def change(conn: Connection, name: str, text: str) -> None:
    """Set one setting from its text. Raises UsageError for an unknown name or a bad value."""
    conn.execute(
        "INSERT INTO sync_operator_choices VALUES (%s, %s) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
        [name, msgspec.json.encode(parse_setting(name, text)).decode()],
    )
