"""Keeping database connections from slice to slice within a task, since a new one costs more than a small table."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

_MOST_KEPT = 2  # For each address.
_IDLE_SECONDS = 0.3
_LONGEST_HOLD_SECONDS = 3
_PAUSE_SECONDS = 0.12  # Long enough for a process that polls for a file's lock to take it.


class _Closeable(Protocol):
    def close(self) -> None: ...


class _Hold(NamedTuple):
    """An idle connection that keeps a file open, and so locked against other processes."""

    connection: _Closeable
    since: float
    timer: threading.Timer


_lock = threading.Lock()
_holds: dict[str, _Hold] = {}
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
        let_go()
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


def hold_open(file: str, connect: Callable[[], _Closeable]) -> None:
    """Keep a file open while its connections come and go. It is let go once none has come for a moment."""
    with _lock:
        if _kept is not None:
            timer = threading.Timer(_IDLE_SECONDS, let_go, [file])
            if held := _holds.get(file):
                held.timer.cancel()
            _holds[file] = held._replace(timer=timer) if held else _Hold(connect(), time.monotonic(), timer)
            timer.daemon = True
            timer.start()


def give_way(file: str) -> None:
    """If a file has been held for long, let it go and pause, so that other processes get their turn."""
    if (held := _holds.get(file)) and time.monotonic() > held.since + _LONGEST_HOLD_SECONDS:
        let_go(file)
        time.sleep(_PAUSE_SECONDS)


def holds_a_file() -> bool:
    with _lock:  # Which waits for one that is being closed.
        return bool(_holds)


def let_go(file: str | None = None) -> None:
    """Close this file if it is held open, or all that are."""
    with _lock:
        for name in [name for name in _holds if file in (None, name)]:
            held = _holds.pop(name)
            held.timer.cancel()
            held.connection.close()
