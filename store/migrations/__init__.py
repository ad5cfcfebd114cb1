"""Numbered SQL files, applied in order. Nodes that migrate at once take turns on an advisory lock."""

from pathlib import Path

from psycopg import Connection, errors

from ...records.errors import UsageError

_LOCK = (0x524F5743, 1)
_FILES = sorted(Path(__file__).parent.glob("*.sql"))
LATEST = len(_FILES)


def migrate(conn: Connection) -> int:
    """Apply the migrations that the store lacks, and return how many."""
    try:
        with conn.transaction():
            conn.execute("SELECT pg_advisory_xact_lock(%s, %s)", _LOCK)
            conn.execute(
                "CREATE TABLE IF NOT EXISTS sync_migrations"
                " (version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())"
            )
            current = _version(conn)
            for version, file in enumerate(_FILES[current:], start=current + 1):
                conn.execute(file.read_bytes())
                conn.execute("INSERT INTO sync_migrations (version) VALUES (%s)", [version])
    except errors.ProgrammingError as error:
        raise UsageError(
            f"Cannot migrate the store: {error.diag.message_primary}. Give Rowcall a database of its own."
        ) from None
    return LATEST - current


def ensure_current(conn: Connection) -> None:
    """Set up an empty store. An older one waits for `rowcall migrate`, since older workers may still use it."""
    exists = conn.execute("SELECT 1 WHERE to_regclass('sync_migrations') IS NOT NULL").fetchone()
    if not exists:
        migrate(conn)
    elif _version(conn) < LATEST:
        # A migration may be under way: the local stack starts its worker while the command migrates.
        conn.execute("SELECT pg_advisory_xact_lock_shared(%s, %s)", _LOCK)
        if _version(conn) < LATEST:
            raise UsageError("The store was made by an older Rowcall. Stop its workers, then run `rowcall migrate`.")


def _version(conn: Connection) -> int:
    [(version,)] = conn.execute("SELECT coalesce(max(version), 0) FROM sync_migrations")
    if version > LATEST:
        raise UsageError("The store was made by a newer Rowcall. Upgrade this installation.")
    return int(version)
