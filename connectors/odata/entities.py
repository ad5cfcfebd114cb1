"""Entities as plain rows, with each expanded collection read to its end."""

from collections.abc import Callable
from typing import Any

from ...records.errors import PermanentError, TransientError
from ..shared.http.client import MAX_REPLY_BYTES
from .feeds import Feed, base_in, expanded, from_v2_date, properties

_MAX_FURTHER_PAGES = 10_000
_APART = "Take the collection out of `$expand`, and read it with a sync of its own."


class Entities:
    """Serves one page. `follow` fetches the page that a feed links to, and gives its size in bytes."""

    def __init__(self, where: str, version: int, follow: Callable[[Feed], tuple[Feed, int]]) -> None:
        self._where = where
        self._version = version
        self._follow = follow
        self.further_bytes = 0

    def of(self, feed: Feed) -> list[Any]:
        return [self._plain(item, feed.base, feed.url) for item in feed.items]

    def _plain(self, value: Any, base: str, url: str) -> Any:
        if not isinstance(value, dict):
            return from_v2_date(value) if self._version == 2 and isinstance(value, str) else value
        base, row = base_in(value, base), {}
        for name in properties(value):
            # A version 4 object may have a list named `results` of its own.
            may_be_feed = isinstance(value.get(name, []), list if self._version == 4 else list | dict)
            feed = expanded(value, name, base, url) if may_be_feed else None
            row[name] = self._whole(feed) if feed else self._plain(value[name], base, url)
        return row

    def _whole(self, feed: Feed) -> list[Any]:
        items, count, followed = self.of(feed), feed.count, set[tuple[str, str]]()
        while feed.link:
            if feed.next_url in followed or len(followed) >= _MAX_FURTHER_PAGES:
                raise PermanentError(
                    "no_progress", f"{self._where} links on for ever inside an expanded collection. {_APART}"
                )
            followed.add(feed.next_url)
            feed, size = self._follow(feed)
            self.further_bytes += size
            if self.further_bytes > MAX_REPLY_BYTES:
                raise PermanentError(
                    "limit_exceeded",
                    f"{self._where} has over {MAX_REPLY_BYTES // 2**20} MB of expanded collections in one page. "
                    f"Lower `page_size`. {_APART}",
                )
            items += self.of(feed)
        if count is not None and len(items) < count:
            raise TransientError(
                "count_mismatch",
                f"{self._where} gave {len(items):,} of the {count:,} rows of an expanded collection. {_APART}",
            )
        return items
