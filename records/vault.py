"""Where workers share the tokens that they are granted."""

from contextlib import AbstractContextManager
from datetime import timedelta
from typing import Protocol


class Entry(Protocol):
    @property
    def value(self) -> bytes | None: ...

    def write(self, value: bytes, *, irreplaceable: bool) -> None:
        """Store the value durably. Raises TransientError where another holder has written since `value` was read.

        Under another secret key, an irreplaceable value is an error to read, and any other reads as None.
        """


class Vault(Protocol):
    def read(self, name: str) -> bytes | None: ...

    def hold(self, name: str, longest: timedelta) -> AbstractContextManager[Entry]:
        """Lock an entry across all workers. A holder that takes more than `longest` is no longer waited for."""
