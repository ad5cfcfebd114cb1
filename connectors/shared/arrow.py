"""What the connectors that use pyarrow share. This module does not import it."""

import os
from typing import Any

TYPE_KEY = b"rowcall.type"  # In a field's metadata: the Postgres type that the column was written from.
UNTYPED = "untyped"  # In its place: each cell is one value as JSON, and the column has no type of its own.


def types_by_name(schema: Any) -> dict[str, Any]:
    """For looking up many names. Arrow builds a schema's `names` afresh each time that it is asked."""
    return dict(zip(schema.names, schema.types, strict=True))


def declared_type(field: Any) -> str:
    return str((field.metadata or {}).get(TYPE_KEY, b"").decode())


def prefer_system_allocator() -> None:
    """Have pyarrow use malloc, since its own allocator hoards memory. Call this before pyarrow is first imported."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
