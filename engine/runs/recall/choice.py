"""Choosing among a sync's memories. It has one for each destination, and at an API for each set of credentials."""

import json
from functools import partial

from psycopg import Connection

from ....connectors.registry import settings_of
from ....records.identity import digest
from ....store import database, keys, provenance
from ....store.provenance import Provenance
from .. import released
from .review import NAME_THE_ACCOUNT, Review, discard, is_stamp_of

_RIVALS_KEPT = 3  # Past these, only the keys whose deletes wait are kept.


def choose(review: Review) -> Provenance:
    """The memory of this destination, which is a new one if the sync has none."""
    stamp = review.sighting and review.sighting.stamp
    for memory in review.known:
        if stamp and is_stamp_of(stamp, memory.table):
            return memory
    if not _here(review):
        with database.connection() as conn:
            review.known += released.memories(conn, review.execution, review.salt, review.known)
    if review.execution.delivery.is_stamped:
        chosen = next(iter(_here(review)), None) or _of_a_moved_table(review)
    else:
        chosen = _of_this_account(review)
    if chosen:
        return chosen
    memory = new_memory(review, digest(f"{review.store} {review.execution.memory.generation}"))
    if review.sync.remembers and any(other.has_published for other in review.known):
        why = "The destination's credentials or `account` changed" if _here(review) else "The destination changed"
        memory.notices["destination"] = f"{why}, so everything is sent again."
    return memory


def _here(review: Review) -> list[Provenance]:
    return [memory for memory in review.known if review.destination.has_place_of(memory.destination)]


def _of_a_moved_table(review: Review) -> Provenance | None:
    """A table with rows and no stamp may be a copy of the one that an `append` last wrote to."""
    may_be = review.appends and review.sighting and not (review.sighting.is_empty or review.sighting.stamp)
    return next((memory for memory in review.known if memory.has_published), None) if may_be else None


def _of_this_account(review: Review) -> Provenance | None:
    end, here = review.destination, _here(review)
    same = [memory for memory in here if end.has_account_of(memory.destination)]
    chosen = next((memory for memory in same if memory.destination == end), next(iter(same), None))
    rivals = [m for m in here if m is not chosen and None in (end.account, m.destination.account)]
    if review.answer == "adopt" and rivals and not chosen:
        chosen = rivals.pop(0)
    if rivals and review.appends and not (chosen or review.answer) and any(map(review.holds_any, rivals)):
        raise review.mismatch(
            "The destination's credentials changed",
            adopt="it is the same account",
            more=NAME_THE_ACCOUNT,
        )
    if chosen and rivals and not review.appends and here.index(rivals[0]) < here.index(chosen):
        chosen.is_overtaken = True  # The other credentials may open the same account.
    _settle(review, rivals)
    return chosen


def _settle(review: Review, rivals: list[Provenance]) -> None:
    """Keep the memories of other credentials for a mirror, whose deletes under them wait. Otherwise end them."""
    if review.sync.mirrors and not review.answer:
        review.rivals = rivals
        for rival in rivals[_RIVALS_KEPT:]:
            review.changes.append(partial(_shrink, review, rival))
        return
    for rival in rivals:
        review.changes.append(partial(_end, review, rival))


def _shrink(review: Review, rival: Provenance, conn: Connection) -> None:
    if not keys.remove_superseded(conn, review.names(rival)):
        discard(conn, review.sync.name, rival)


def _end(review: Review, rival: Provenance, conn: Connection) -> None:
    if review.answer == "adopt" and review.sync.mirrors:
        keys.take_over(conn, review.names(review.memory), rival.key_set(review.sync.shaping))
    discard(conn, review.sync.name, rival)


def new_memory(review: Review, state: int) -> Provenance:
    sync, execution = review.sync, review.execution
    used = settings_of("destination", sync.destination).parameters_used()
    with database.connection() as conn:
        others = provenance.under_other_parameters(conn, sync.name, execution.memory.parameters)
    alike = [(json.loads(text), it) for text, it in others if review.destination.has_place_of(it.destination)]
    if alike and all(values.keys() != execution.parameters.keys() for values, _ in alike) and not review.known:
        review.must_not_double("The sync has other `parameters` than when it last ran")
    steered_alike = (it for values, it in alike if all(values.get(n) == execution.parameters.get(n) for n in used))
    return Provenance(
        state=state,
        target=next((it.target for it in steered_alike), None) or released.names(execution, sync).target,
        source=review.source,
        destination=review.destination,
        shaping=sync.shaping,
        types=sync.types_digest,
        appends=review.appends,
        cursor=sync.cursor,
        changes_only=sync.changes_only,
    )
