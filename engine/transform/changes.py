"""Telling which rows differ from what was last delivered for their key."""

from collections.abc import Sequence

from ...connectors.registry import is_staged
from ...records.contents import contents
from ...records.rows import Row
from ...store import database, keys
from ..runs.memory import content_salt
from ..worker.execution import Stint

_MORE_THAN_CAN_BE_IN_FLIGHT = 100_000


class Changes:
    def __init__(self, stint: Stint) -> None:
        self._stint, self._memory = stint, stint.memory
        self._salt = content_salt(stint)
        self._is_staged = is_staged(stint.sync.destination)
        # Committing a key's earlier version must not make a later one look unchanged while others are on their way.
        self._sent: set[int] = set()
        self._sent_earlier: set[int] = set()

    def judge(self, rows: Sequence[Row], identities: list[int]) -> tuple[list[bool], list[int]]:
        """Whether each row is to be sent, and its content."""
        hashes = contents(rows, self._salt)
        with database.connection() as conn:
            changed = keys.differing(conn, self._memory, identities, hashes)
        if changed and not self._memory.is_preview:
            with self._stint.remembering() as conn:
                keys.doubt(conn, self._memory, list(changed))
        if not self._is_staged:
            self._remember(changed)
            changed = changed | self._sent.intersection(identities) | self._sent_earlier.intersection(identities)
        # Where one version of a key is sent all are, so that the last one stands.
        return list(map(changed.__contains__, identities)), hashes

    def _remember(self, identities: set[int]) -> None:
        if len(self._sent) > _MORE_THAN_CAN_BE_IN_FLIGHT:
            self._sent, self._sent_earlier = set(), self._sent
        self._sent |= identities
