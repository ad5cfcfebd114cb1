"""What the store can tell, before a retry is made, about which owed rows it could send.

Only a worker can fill in variables. So a change of source or destination is known here once a run has noticed it.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from ....config.sync import Shaping, Sync
from ....records.errors import NothingOwed, NothingToSend
from ....records.rows import Scalar
from ....records.wording import counted
from ....store.owed_groups import OwedGroup

Obstacle = Literal["not_kept", "outdated", "other_ends", "other_parameters"]

_WHY: dict[Obstacle, str] = {
    "not_kept": "{} cannot be resent, since `keep_failed_rows` was false. A run that reads the source again can.",
    "outdated": "{} cannot be resent, since the shaping has changed. A run that reads the source again can.",
    "other_ends": "{} came from another source, or went to another destination.",
    "other_parameters": "{} went to other parameters. Retry with those, or from the run that failed them.",
}


def obstacle(group: OwedGroup, sync: Sync, parameters: Mapping[str, Scalar]) -> Obstacle | None:
    """What keeps a retry under this definition and these parameters from sending the group, if anything is known to."""
    if any(parameters.get(name) != value for name, value in group.parameters.items()):
        return "other_parameters"
    if not group.is_kept:
        return "not_kept"
    if group.shaping and not sync.has_tables:  # A table's shaping follows from the source's catalog.
        then = msgspec.structs.replace(msgspec.json.decode(group.shaping, type=Shaping), variables="")
        return "outdated" if then.text != sync.for_retry().shaping.text else None
    return None


def explained(groups: Sequence[tuple[OwedGroup, Obstacle | None]]) -> list[str]:
    """A sentence for each obstacle."""
    rows = {why: sum(group.rows for group, its_own in groups if its_own == why) for why in _WHY}
    return [_WHY[why].format(counted(number, "row")) for why, number in rows.items() if number]


def check_any_can_be_sent(
    groups: Sequence[OwedGroup], sync: Sync, parameters: Mapping[str, Scalar], owner: str
) -> None:
    if not groups:
        raise NothingOwed(f"{owner} owes nothing, so no retry was made.")
    judged = [(group, obstacle(group, sync, parameters)) for group in groups]
    if all(why for _, why in judged):
        raise NothingToSend(" ".join(["No retry was made, as it could send nothing.", *explained(judged)]))
