"""Where an incremental read begins, as a value to send to a server."""

import math
from datetime import datetime

from ....records.moments import from_epoch, iso, to_epoch
from ...context import Context


def as_parameter(context: Context) -> str | int | None:
    """`context.since` in `incremental.format`, or None to read everything.

    It is floored and one lower, because a server may drop fractions, or take it to mean "after" and not "from".
    """
    since, incremental = context.since, context.sync.incremental
    if since is None:
        return None
    if not isinstance(since, datetime):
        return math.floor(since) - 1
    seconds = to_epoch(since, "epoch") - 1
    match incremental.format if incremental else None:
        case "epoch":
            return seconds
        case "epoch_ms":
            return seconds * 1000
    try:
        return iso(from_epoch(seconds, "epoch"))
    except OverflowError:  # Nothing comes before the year 1.
        return None
