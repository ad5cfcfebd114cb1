"""The checkpoint of a paged read."""

from collections.abc import Sequence
from typing import Self

import msgspec

from ....records.identity import contents
from ....records.receipt import EndedBy


def fingerprint(content: Sequence[object]) -> int:
    """A hash of a page's rows or keys, by which it is known if it comes again."""
    return contents([list(content)], 0)[0] % 2**62


class Checkpoint(msgspec.Struct, kw_only=True, omit_defaults=True):
    position: int = 0  # The next offset or page number.
    stop: int | None = None  # Where the next slice begins. Only the last slice has none, so only it can meet the end.
    token: str | None = None  # The next cursor or URL of a chain.
    previous_token: str | None = None
    token_is_position: bool = False
    had_positions: bool = False  # Any link of the chain so far.
    is_stuck: bool = False  # The chain has named its present cursor as its next.
    end_keys: list[int] = []  # Of the chain's last page.
    same_keys: int = 0  # How many pages before it had those too.
    was_promised_more: bool = False  # By the last page's `has_more`.
    caught_up_at: int | None = None  # The total, when a short page last ended just there.
    echoes: int = 0  # Pages that began with the very row that ended the one before.
    is_first: bool = True  # Whether this slice began at the source's first row.
    is_last_stretch: bool = False  # No longer than the other slices, so not worth cutting again.
    pages: int = 0
    rows: int = 0
    empty_pages: int = 0  # How many in a row, up to here.
    stride: int = 0  # How many rows a page has lately held.
    asked: int | None = None  # The position that the last page was fetched at.
    last_page: int | None = None  # Its fingerprint.
    last_page_rows: int = 0
    head: int | None = None  # The identity of the row just before this slice, as this slice saw it.
    tail: list[int] = []  # The identities of the last rows read, oldest first.
    passed: list[int] = []  # Those that were read, but lie ahead again after a step back.
    total: int | None = None
    smallest_total: int | None = None
    ended_by: EndedBy | None = None

    @property
    def is_done(self) -> bool:
        return self.ended_by is not None or self.position == self.stop

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def decode(cls, checkpoint: bytes) -> Self:
        return msgspec.json.decode(checkpoint, type=cls)
