"""The ways to settle owed rows and dead letters."""

from collections import Counter
from collections.abc import Iterator

from ....records.advice import Action, Problem
from ....records.rows import Scalar
from ....store import operator_settings, owed_groups, runs, table_runs
from ....store.owed_groups import OwedGroup
from ....store.runs import Run
from .. import health
from . import sendable
from .offers import Offers
from .sendable import Obstacle

_MOST_PARAMETER_SETS = 5
_Parameters = tuple[tuple[str, Scalar], ...]


def for_owed(offers: Offers, run: Run | None, message: str) -> Iterator[Problem]:
    """The problem of what the run left owed or, where that is nothing, of all that the sync owes."""
    groups = _groups(offers, run) if run else []
    if not groups:
        run, groups = None, _groups(offers, None)
    if not groups:
        return
    if (rows := sum(group.rows for group in groups)) < offers.summary.owed:
        message += f" Of those, {rows:,} came from {'this run' if run else 'these tables'}."
    judged = [(group, _obstacle(offers, group)) for group in groups]
    message = " ".join([message, *sendable.explained(judged)])
    yield Problem(kind="owed", message=message, actions=list(_actions(offers, run, judged)))


def _groups(offers: Offers, run: Run | None) -> list[OwedGroup]:
    name, run_id = offers.sync.name, run.id if run else None
    tables = [(it.sync, it.run_id) for it in table_runs.standings(offers.conn, name, run_id) if it.has_failures]
    places = [place for place in [(name, run_id), *tables] if offers.only is None or place[0] in offers.only.syncs]
    return [group for place in places for group in owed_groups.of(offers.conn, *place)]


def _obstacle(offers: Offers, group: OwedGroup) -> Obstacle | None:
    """As `sendable.obstacle`, with what the last run found out about the sync's two ends."""
    if found := sendable.obstacle(group, offers.sync, group.parameters):
        return found
    last = runs.last(offers.conn, group.sync)
    if last is None or "other_ends" not in last.notices or (offers.last and offers.is_edited_since(offers.last)):
        return None
    has_same_destination = group.scope.partition(" ")[0] == last.scope.partition(" ")[0]
    return None if has_same_destination and group.source_end == last.source_end else "other_ends"


def _actions(offers: Offers, run: Run | None, judged: list[tuple[OwedGroup, Obstacle | None]]) -> Iterator[Action]:
    tables = list(offers.only.patterns) if offers.only else []
    rows = [group for group, why in judged if not (why or group.is_letter)]
    letters = [group for group, why in judged if group.is_letter and not why]
    elsewhere = [group for group, why in judged if why == "other_ends"]
    unread = [it for it, why in judged if why == "not_kept" or (why == "outdated" and not _was_sought(offers))]

    def retries(groups: list[OwedGroup], purpose: str, **options: bool) -> Iterator[Action]:
        for parameters, amount in _by_parameters(offers, groups) if offers.may_retry else ():
            which = amount + "".join(f" for {name}={value}" for name, value in parameters.items())
            given = {} if run else parameters  # A run's retry takes that run's own.
            yield offers.action("retry", purpose.format(which), run, parameters=given, tables=tables, **options)

    def rereads(groups: list[OwedGroup], purpose: str) -> Iterator[Action]:
        last = offers.summary.last
        if offers.may_run and not (offers.sync.is_pushed_to or (last and last.error_code and last.kind == "sync")):
            for parameters, _ in _by_parameters(offers, groups):
                given = offers.unusual(run.bound_parameters) if run else parameters
                yield offers.action("run", purpose, parameters=given)

    yield from offers.watching()
    yield from retries(rows and rows + letters, "Once the cause is mended, send {} again")
    yield from retries(elsewhere, "If that is right, send {} to today's destination", to_new_destination=True)
    yield from rereads(unread, "Read them from the source again")
    if any(not group.is_letter for group, _ in judged):
        yield offers.action("failures", "See which rows failed, and why", run, tables=tables)
    if any(group.is_letter for group, _ in judged):
        yield offers.action("dead-letters", "See what could not be read, and correct it", run, tables=tables)
    if rows and _needs_explaining(offers):
        yield from retries(rows[:1], "Error text is off, so send a few to see the replies", explain=True)
    yield from retries(letters, "If the sync can now read them, send the dead letters again")
    yield from rereads(rows, "If you have mended them in the source, read it again")
    if not offers.live:
        yield offers.action("discard", "Give them up", run, tables=tables)


def _was_sought(offers: Offers) -> bool:
    """Whether the last run has read the source under today's shaping, and left outdated rows all the same."""
    last = offers.last
    return bool(last and last.kind.reads_source and "outdated" in last.notices and not offers.is_edited_since(last))


def _needs_explaining(offers: Offers) -> bool:
    settings, sync = operator_settings.read(offers.conn), offers.sync
    keeps_text = settings.capture_error_detail and sync.capture_errors
    return not (keeps_text or settings.blocklist_with(sync.connection, sync.workspace))


def _by_parameters(offers: Offers, groups: list[OwedGroup]) -> list[tuple[dict[str, Scalar], str]]:
    """The commonest sets of parameters that the groups are owed under, each with how much that is, in words."""
    totals, letters = Counter[_Parameters](), Counter[_Parameters]()
    for group in groups:
        parameters = tuple(offers.unusual(group.parameters).items())
        totals[parameters] += group.rows
        letters[parameters] += group.rows * group.is_letter
    commonest = totals.most_common(_MOST_PARAMETER_SETS)
    return [(dict(it), health.amount(total - letters[it], letters[it])) for it, total in commonest]
