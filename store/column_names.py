"""The column names that `flatten` and `names` have given to a sync's fields. A field keeps its name for good."""

import json
from collections.abc import Mapping

from psycopg import Connection

from ..records.identity import digest

Path = tuple[str, ...]


def lock(conn: Connection, sync: str) -> None:
    """Keep other workers from naming this sync's fields until the transaction ends."""
    conn.execute("SELECT pg_advisory_xact_lock(%s)", [digest(f"column names {sync}")])


def of_sync(conn: Connection, sync: str, style: str, *, used_in: int | None = None) -> dict[Path, str]:
    """All the names, or those of the fields that one generation has met."""
    query = """SELECT field, name FROM sync_column_names
                WHERE sync = %s AND style = %s AND coalesce(used_in = %s::bigint, true) ORDER BY name"""
    return {tuple(json.loads(field)): json.loads(name) for field, name in conn.execute(query, [sync, style, used_in])}


def note_used(conn: Connection, sync: str, style: str, generation: int, names: Mapping[Path, str]) -> None:
    fields = list(map(json.dumps, names))
    conn.execute(
        """
        INSERT INTO sync_column_names SELECT %s, %s, *, %s FROM unnest(%s::bigint[], %s::text[], %s::text[])
            ON CONFLICT (sync, style, field_hash)
            DO UPDATE SET used_in = greatest(sync_column_names.used_in, excluded.used_in)
        """,
        [sync, style, generation, list(map(digest, fields)), fields, list(map(json.dumps, names.values()))],
    )
