"""Keeping database connections from slice to slice within a task, since a new one costs more than a small table."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

_MOST_KEPT = 2  # For each address.


class _Closeable(Protocol):
    def close(self) -> None: ...


_lock = threading.Lock()
_kept: dict[str, list[Any]] | None = None


@contextmanager
def keeping_connections() -> Iterator[None]:
    """Within this, a connection that is given back may be taken again. All are closed at its end."""
    global _kept
    _kept = {}
    try:
        yield
    finally:
        with _lock:
            kept, _kept = _kept, None
        for connections in kept.values():
            for connection in connections:
                connection.close()


def take(address: str) -> Any:
    """A kept connection to this address, or None."""
    with _lock:
        return _kept[address].pop() if _kept and _kept.get(address) else None


def give_back(address: str, connection: _Closeable) -> None:
    """Keep an idle connection if there is room, and close it if not."""
    with _lock:
        if _kept is not None and len(_kept.setdefault(address, [])) < _MOST_KEPT:
            _kept[address].append(connection)
            return
    connection.close()
