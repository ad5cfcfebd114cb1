"""Links and cursors that are only an offset or a page number in disguise: finding the number, and changing it."""

import re

from ...records.sources import Number

_OFFSET = r"\$?(?:offset|skip|start(?:[_-]?(?:at|index))?|page(?:\[|%5B)offset(?:\]|%5D))"
_PAGE = r"p|page(?:[_-]?(?:no|num|number|index)|(?:\[|%5B)number(?:\]|%5D))?"
_NUMBER = re.compile(rf"(?i)(?:[?&](?:(?P<offset>{_OFFSET})|{_PAGE})=|/page/)(?P<value>\d{{1,15}})(?=[&/?]|$)")
_SIZES = r"per[_-]?page|page[_-]?size|limit|size|page(?:\[|%5B)size(?:\]|%5D)"
_SIZE = re.compile(rf"(?i)[?&](?:{_SIZES})=(?P<value>\d+)(?=&|$)")


def number_in(link: str) -> Number | None:
    found = _NUMBER.search(link)
    if not found:
        return None
    if found["offset"]:
        return Number("offset", int(found["value"]), can_overlap=True)
    return Number("page", int(found["value"]), can_overlap=bool(_SIZE.search(link)))


def renumbered(link: str, number: int, size: int | None) -> str:
    """The link with another number and, if given, another page size. All else stays as the server spelt it."""
    for pattern, value in ((_NUMBER, number), (_SIZE, size)):
        if value is not None and (found := pattern.search(link)):
            link = f"{link[: found.start('value')]}{value}{link[found.end('value') :]}"
    return link
