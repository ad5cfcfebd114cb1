"""The few steps that staging and publishing need from the place that holds the file."""

from typing import IO, Protocol

from ....records.errors import TransientError


class Draft(Protocol):
    """The target's next content, out of sight. It is either committed or revoked, never both."""

    @property
    def handle(self) -> str:
        """What another process needs to revoke it."""

    @property
    def file(self) -> IO[bytes]: ...

    def complete(self) -> None:
        """Make all that was written durable."""

    def commit(self, *, onto: str | None) -> None:
        """Become the target in one step. `onto` is the version that an append began from, which must still stand."""


class Storage(Protocol):
    """What is missing raises FileNotFoundError."""

    @property
    def target(self) -> str: ...

    def version(self) -> str:
        """Changes whenever the target does, and is empty while there is none."""

    def make_folder(self, folder: str) -> None: ...

    def put(self, path: str, data: bytes) -> None:
        """Write a whole file, atomically and durably."""

    def remove_folder(self, folder: str) -> None:
        """Remove it, and its parent if that is then empty."""

    def start_draft(self, folder: str) -> Draft: ...

    def revoke(self, folder: str, handle: str) -> bool:
        """See that a draft can never be committed. False if it is too late: this run has been published."""


def changed_meanwhile() -> TransientError:
    return TransientError(
        "destination_unavailable",
        "The destination's file changed while rows were being appended to it. Stop whatever else writes to it.",
    )
