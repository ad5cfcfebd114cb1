"""One sentence on what held a run back, and the setting that would help."""

from ...records.timing import Timesheet, by_part, part_of
from ...store.runs import Run

_WORTH_A_LOOK_SECONDS = 1
_ENDS = {"reading": "source", "writing": "destination"}
_WAITS = {
    "rate_limit": "waiting for the {end}'s `rate_limit`, so raise that if the API allows more",
    "pause": "in pauses that the {end} asked for, so set its `rate_limit` just under the API's own limit",
    "backoff": "waiting to try the {end} again after errors, so lower `concurrency` if it is overloaded, "
    "or raise its `timeout` if it is slow",
}


def bottleneck(run: Run, sheet: Timesheet) -> str:
    seconds = sheet.seconds(run.effort_of_tables)
    total = sum(seconds.values())
    if total < _WORTH_A_LOOK_SECONDS:
        return "Nothing has held it back so far." if run.is_live else "Nothing held it back: it took under a second."
    part, spent = max(by_part(seconds).items(), key=lambda it: it[1])
    cause = max((name for name in seconds if part_of(name) == part), key=seconds.__getitem__)
    has_requests = sheet.count(f"requests.{cause}", run.effort_of_tables) > 0
    return f"It {'has ' * run.is_live}spent {spent / total:.0%} of its time {_advice(run, cause, has_requests)}."


def _advice(run: Run, cause: str, has_requests: bool) -> str:
    side, _, wait = cause.partition(".")
    if wait:
        return _WAITS[wait].format(end=_ENDS[side])
    if cause == "queued" and run.held_for:
        return "waiting for the syncs in its `after`"
    if cause == "queued":
        return "waiting for a worker, so start another, or give one more `--processes`"
    if cause == "steps":
        return "in the steps of `then`, so only quicker steps would help"
    if run.kind.compares and cause == "reading":
        return "reading both ends, so more workers and a higher `concurrency` would help"
    sync = run.snapshot
    may_do_less = run.kind.reads_source and not (sync.incremental or sync.cdc or sync.is_pushed_to)
    reads_less = ", as would `incremental`, which reads only new rows" * may_do_less
    if cause == "publishing":
        help_ = "`incremental` would leave fewer rows to publish" if may_do_less else "no setting would shorten that"
        return f"publishing in the destination, and {help_}"
    if not has_requests:
        end = "reading the source" if cause == "reading" else "writing to the destination"
        return f"{end}, so more workers, up to its `concurrency`, may help{reads_less}"
    if cause == "writing":
        sends_less = ", as would `changes_only`" * (may_do_less and sync.mode.upserts and not sync.changes_only)
        return f"waiting for the destination's replies, so a higher `concurrency` or `batch_size` may help{sends_less}"
    paginate = sync.source.settings.get("paginate")
    is_chain = isinstance(paginate, dict) and paginate.get("type") in ("cursor", "link")
    if is_chain and not (sync.for_each or sync.source.settings.get("windows")):
        return "reading pages that each name the next, so larger pages would help, or `windows` to read many at once"
    return f"waiting for the source's replies, so a higher `concurrency` may help{reads_less}"
