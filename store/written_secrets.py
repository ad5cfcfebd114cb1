"""Secrets that are written out in stored definitions: sealing them, opening them, and removing those not needed.

Syncs, runs and notifications each hold a definition. Beside it, the column `secrets` says how it holds them.
"""

from collections.abc import Callable
from typing import Literal

import msgspec
from msgspec.structs import replace
from psycopg import Connection

from ..config.environment import SECRET_KEY
from ..config.masking import Path, masked, unmasked
from ..config.sync import Masked, Sync
from ..records.errors import PermanentError
from . import sealing

Held = Literal["plain", "sealed"] | None

_ROWS_AT_ONCE = 500
# As `runs.successor` decides it.
_CANNOT_BE_RESUMED = """(status IN ('completed', 'completed_with_failures')
    OR EXISTS (SELECT FROM sync_runs later
                WHERE later.sync = t.sync AND later.id > t.id
                  AND (later.kind IN ('sync', t.kind) OR t.kind IN ('verify', 'repair')))
    OR kind <> 'sync' AND EXISTS (
           SELECT FROM sync_runs WHERE sync = t.sync AND id < t.id AND resumed_after >= t.id))"""


def stored_form(sync: Sync) -> tuple[str, Held]:
    """The definition as it is stored, sealed if this process has the key, and how it then holds secrets."""
    public, originals = masked(sync)
    if originals and (key := sealing.key_if_any()):
        sealed = [Masked(p, sealing.seal(key, msgspec.json.encode(v), _name(sync, p))) for p, v in originals.items()]
        sync, originals = replace(public, masked=(*sync.masked, *sealed)), {}
    held: Held = "plain" if originals else "sealed" if any(each.sealed for each in sync.masked) else None
    return msgspec.json.encode(sync).decode(), held


def opened(sync: Sync) -> Sync:
    """A stored definition as it was written. Only workers call this."""
    return unmasked(sync, {each.path: _open(sync, each) for each in sync.masked}) if sync.masked else sync


def for_notifying(sync: Sync) -> Sync:
    """The definition without its ends, whose secrets a notification does not need."""
    source, destination = (replace(end, settings={}) for end in (sync.source, sync.destination))
    kept = tuple(each for each in sync.masked if each.path[0] == "notify")
    return replace(sync, source=source, destination=destination, parent=None, then=(), masked=kept)


def remove_unneeded(conn: Connection, sync: str | None = None) -> int:
    """Remove the secrets of pruned syncs, and of runs that cannot be resumed. Returns how many definitions changed."""
    pruned = "pruned_at IS NOT NULL AND coalesce(name = %(sync)s, true)"
    ended = f"{_CANNOT_BE_RESUMED} AND coalesce(sync = %(sync)s, true)"
    return _rewrite(conn, "sync_definitions", pruned, _removed, sync) + _rewrite(
        conn, "sync_runs", ended, _removed, sync
    )


def tidy(conn: Connection) -> int:
    """Remove some unneeded secrets and, with a key, seal some plain ones. Returns how many definitions changed."""
    due = "secrets <> 'sealed'" if sealing.key_if_any() else "secrets = 'unknown'"
    changed = remove_unneeded(conn) + _rewrite(conn, "sync_notifications", due, for_notifying)
    needed = {"sync_definitions": "pruned_at IS NULL", "sync_runs": f"NOT {_CANNOT_BE_RESUMED}"}
    return changed + sum(_rewrite(conn, table, f"{due} AND {needed[table]}", lambda sync: sync) for table in needed)


def _rewrite(
    conn: Connection, table: str, condition: str, change: Callable[[Sync], Sync], sync: str | None = None
) -> int:
    """Store these rows' definitions anew. Locked rows are left for the next call, so nothing waits or deadlocks."""
    key = "name" if table == "sync_definitions" else "id"
    with conn.transaction():
        found = conn.execute(
            f"""
            SELECT {key}, definition FROM {table} t WHERE secrets IS NOT NULL AND {condition}
             LIMIT {_ROWS_AT_ONCE} FOR NO KEY UPDATE SKIP LOCKED
            """,
            {"sync": sync},
        ).fetchall()
        for row, definition in found:
            try:
                form = stored_form(change(msgspec.json.decode(definition, type=Sync)))
            except msgspec.MsgspecError:  # Its own runs report that. It must not hold up the others.
                form = definition, None
            conn.execute(f"UPDATE {table} SET (definition, secrets) = (%s, %s) WHERE {key} = %s", [*form, row])
    return len(found)


def _removed(sync: Sync) -> Sync:
    public, originals = masked(sync)
    return replace(
        public, masked=tuple(Masked(path, b"") for path in [*(each.path for each in sync.masked), *originals])
    )


def _open(sync: Sync, secret: Masked) -> object:
    if not secret.sealed:
        raise PermanentError(
            "auth_failed",
            "The secrets that were written in this sync's definition have been removed from the store, as they are "
            "when it is pruned. Put the sync back in the project file, and run it from there.",
        )
    value = sealing.unseal(sealing.workers_key("the sync's secrets are"), secret.sealed, _name(sync, secret.path))
    if value is None:
        raise PermanentError(
            "auth_failed",
            f"The secrets that are written in this sync's definition were sealed under another {SECRET_KEY}. "
            "Give commands and workers the same key, then `rowcall apply` and run the sync again.",
        )
    return msgspec.json.decode(value)


def _name(sync: Sync, path: Path) -> str:
    return msgspec.json.encode([sync.name, *path]).decode()
