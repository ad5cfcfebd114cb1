"""What a sync with `cdc` may be combined with, and what its key must be made of. The checks raise ValueError."""

from collections.abc import Sequence

from ..records.expressions import Expression
from .schedules import CONTINUOUS
from .sync import EndpointSettings, Sync


def check_capture(sync: Sync, destination: EndpointSettings) -> None:
    if sync.schedule == CONTINUOUS and not sync.cdc:
        raise ValueError("can have `schedule: continuous` only with `cdc: true` on its source")
    if sync.schedule == CONTINUOUS and (sync.after or sync.then):
        raise ValueError("cannot have `after` or `then` with `schedule: continuous`, which never comes to an end")
    if sync.schedule == CONTINUOUS and not destination.can_keep_up:
        raise ValueError(f"cannot have `schedule: continuous`, since {too_slow_to_follow(sync)}")
    if sync.verify and sync.verify.schedule == CONTINUOUS:
        raise ValueError("needs five cron fields for the `schedule` of `verify`, which cannot be continuous")
    if not sync.cdc:
        return
    is_log, is_history = sync.mode.appends, sync.mode.keeps_versions
    for is_set, what, why in (
        (sync.mode.replaces and not sync.table, "`mode: replace`", "Use `mode: mirror`"),
        (sync.incremental, "`incremental`", "The log already says what has changed"),
        (sync.changes_only, "`changes_only`", "The log already says what has changed"),
        (sync.unnest, "`unnest`", "The log does not say which elements a list has lost"),
        (sync.parameters, "`parameters`", "A sync has one place in the log"),
        (is_log and sync.verify, "`verify` in `append`", "A change log does not hold the source's rows"),
        (is_log and sync.keep_failed_rows == "source", "`keep_failed_rows: source` in `append`", "Leave it out"),
        (is_history and sync.keep_failed_rows == "source", "`keep_failed_rows: source` in `history`", "Leave it out"),
        (is_history and sync.within, "`within` in `history`", "Use `where`"),
    ):
        if is_set:
            raise ValueError(f"cannot have {what} with `cdc`. {why}")


def too_slow_to_follow(sync: Sync) -> str:
    return f"each commit to a `{sync.destination.type}` destination is slow and paid for. Give it a cron `schedule`"


def check_key_derives(sync: Sync, identity: Sequence[str]) -> None:
    """The log names a deleted row by its table's identity alone, so the key must be made of nothing else."""
    shaping = sync.shaping
    made = {shaping.name_of(name): text for name, text in shaping.columns or shaping.add}
    kept = set() if shaping.columns else {shaping.name_of(name) for name in identity if name not in shaping.drop}
    for name in sync.key or sync.delete_key:
        fields = {use.path[0] for use in Expression(made[name]).uses} if name in made else None
        if not (name in kept if fields is None else fields <= set(identity)):
            raise ValueError(
                f"has `{name}` in its key, but the log names a deleted row only by ({', '.join(identity)}). Make "
                "`key` of those columns and send them, or change the table's REPLICA IDENTITY"
            )
