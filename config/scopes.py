"""Telling from the project file whether the `within` of two syncs can name the same rows."""

import re
from typing import Any

from .sync import Range, Sync

_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def may_be_apart(one: Sync, other: Sync) -> bool:
    """Whether some field of both scopes keeps their rows apart, or may do so once parameters are filled in."""
    return not all(_overlap(one.within[name], other.within[name]) for name in one.within.keys() & other.within.keys())


def _overlap(one: Any, other: Any) -> bool:
    """Whether two values or ranges surely share a value. Only the database knows how other text is ordered."""
    (start, end), (other_start, other_end) = _bounds(one), _bounds(other)
    given = [bound for bound in (start, end, other_start, other_end) if bound is not None]
    if any("{" in str(bound) for bound in given):
        return False
    are_numbers = all(isinstance(bound, int | float) for bound in given)
    if not (are_numbers or all(_DATE.fullmatch(str(bound)) for bound in given)):
        return bool(one == other)
    return _starts_before_the_end(start, other) and _starts_before_the_end(other_start, one)


def _bounds(scope: Any) -> tuple[Any, Any]:
    return (scope.start, scope.end) if isinstance(scope, Range) else (scope, scope)


def _starts_before_the_end(start: Any, scope: Any) -> bool:
    if not isinstance(scope, Range):
        return start is None or start <= scope
    return start is None or scope.end is None or start < scope.end
