"""The decision while a run is planned: which memory it uses, and whether its definition and its source still hold."""

import dataclasses
from functools import partial

import msgspec

from ....config.sync import Shaping
from ....connectors.registry import can_be_read_twice
from ....records.identity import digest
from ....records.losses import changes_a_loss
from ....records.stamps import Sighting
from ....store import database, keys, taken_rows
from ....store.provenance import Hashing, Recall
from ...read.dry_read import rows_at_the_mark_come_back
from .choice import choose, new_memory
from .destination import check_the_destination, check_the_table, look_at_the_destination
from .review import NAME_THE_ACCOUNT, OVERTAKEN, Review


def decide(review: Review) -> Recall:
    """Raises `state_mismatch` where it cannot tell, and sending everything could double rows."""
    holds_rows = look_at_the_destination(review)
    review.take(choose(review))
    if review.sync.full_refresh and review.sighting:
        # The old memory must stay whole until the table is rebuilt.
        old = review.memory
        review.memory = new_memory(review, digest(f"refresh {old.state}"))
        _bring_up_to_date(review)
        return Recall(provenance=review.memory, relies=False, sighting=_seen(review), replaces=old)
    if review.sync.full_refresh:
        review.forget(hashes=True)
    elif review.sighting:
        check_the_table(review, review.sighting)
    else:
        check_the_destination(review, holds_rows)
    _check_the_definition(review)
    if not review.is_retry:
        _check_the_source(review)
        _check_the_cells(review)
    _bring_up_to_date(review)
    rivals = [rival.key_set(review.sync.shaping) for rival in review.rivals]
    return Recall(provenance=review.memory, relies=review.has_any, sighting=_seen(review), rivals=rivals)


def _check_the_definition(review: Review) -> None:
    memory, sync = review.memory, review.sync
    before, now = memory.shaping, sync.shaping
    edits = {
        "`where`": before.where != now.where,
        "`key`": (before.key, before.folds_key) != (now.key, now.folds_key),
        "`columns`": sorted(before.columns) != sorted(now.columns),
        "`drop`": sorted(before.drop) != sorted(now.drop),
        "`add`": sorted(before.add) != sorted(now.add),
        "`unnest`": before.unnest != now.unnest,
        "`flatten`": before.flatten != now.flatten,
        "`names`": before.names != now.names,
        "variables in expressions": before.text == now.text and memory.variables not in ("", review.variables),
        "`types`": memory.types != sync.types_digest or before.times != now.times,
        "`on_inexact`": changes_a_loss(memory.on_inexact, sync.on_inexact),
        "`mode`": memory.appends and not review.appends,
    }
    edited = [name for name, is_edited in edits.items() if is_edited]
    if edited or before.text != now.text:
        review.follow("definition", f"The sync's {' and '.join(edited) or 'shaping'} changed")
    if before.unnest != now.unnest and (review.has_hashes or (review.has_marks and review.answer != "adopt")):
        adopt = None if review.has_hashes else "the rows at the mark may be appended again"
        review.must_not_double("The sync's `unnest` changed, so its rows would all seem new", adopt=adopt)
    if before.key != now.key and sync.mirrors and not review.execution.delivery.is_staged:
        _follow_the_key(review, before)
    if memory.is_overtaken and not review.appends:
        review.send_everything("definition", OVERTAKEN)
    if memory.has_published and not (memory.appends or review.has_any):
        review.must_not_double("The sync's `mode` changed")
    if review.is_retry:
        return
    keeps_marks = sync.cursor is not None and sync.cursor == memory.cursor
    if sync.remembers and not (keeps_marks or (sync.changes_only and memory.changes_only)):
        why = "The sync's `incremental` or `changes_only` changed"
        has_same_field = sync.cursor and memory.cursor and sync.cursor[0] == memory.cursor[0]
        keeps_marks = bool(review.appends and has_same_field and review.answer == "adopt")
        if not review.appends:
            review.send_everything("definition", why)
        elif not keeps_marks and (memory.has_published or review.has_any):
            review.must_not_double(why, adopt="its mark still holds" if has_same_field else None)
    if not keeps_marks:
        review.forget(hashes=False)


def _follow_the_key(review: Review, before: Shaping) -> None:
    """Keep a mirror to an API able to delete the records that it sent under an earlier `key`, or say that it is not.

    It deletes by today's key, so it can name a record only if the earlier key had all of those fields.
    """
    now, names = review.sync.shaping, review.names(review.memory)
    earlier = review.memory.key_set(before)
    with database.connection() as conn:
        if not keys.exist(conn, names.sync, [earlier]):
            return
    review.memory.earlier_key_sets = sorted({*review.memory.earlier_key_sets, earlier})
    fields_then, fields_now = (set(zip(it.key, it.key_expressions, strict=True)) for it in (before, now))
    if fields_now <= fields_then and before.folds_key == now.folds_key:
        review.changes.append(partial(keys.narrow, memory=names, key_set=earlier, before=before.key, now=now.key))
    else:
        review.memory.notices["key"] = (
            f"The records that were sent under the earlier `key` ({', '.join(before.key)}) are not deleted unless "
            "today's key names them too. Remove any that the destination now has twice, or that have left the source."
        )


def _check_the_source(review: Review) -> None:
    earlier = review.memory.source
    is_here, is_same_account = review.source.has_address_of(earlier), review.source.has_account_of(earlier)
    if not (is_here or review.appends):
        review.send_everything("source", "The source's address changed")
    if review.sync.tracks_keys and not review.execution.delivery.is_staged:
        _check_whose_the_keys_are(review, is_same_account=bool(is_same_account))
    if is_same_account is False:
        _leave_the_account(review, earlier.account)
    if not review.has_marks or (is_here and is_same_account):
        return
    why = "The source's credentials changed" if is_here else "The source's address changed"
    if is_same_account is False or review.answer == "reset":
        review.read_everything("The source's `account` changed" if is_same_account is False else why)
    elif review.answer == "adopt" and review.appends:
        review.memory.notices["source"] = f"{why}. It was adopted as the same source."
    elif _gives_the_rows_at_the_mark(review):
        if review.memory.table is None or review.memory.table.store == review.store:
            review.memory.notices["source"] = f"{why}. It gave the rows at the mark, so the run went on from there."
    elif not review.appends or review.has_hashes:
        review.read_everything(f"{why}, and it may be another account")
    else:
        why += ", and the rows at the mark did not show that it is the same one"
        raise review.mismatch(why, adopt="it is the same", more=NAME_THE_ACCOUNT if is_here else "")


def _check_whose_the_keys_are(review: Review, *, is_same_account: bool) -> None:
    """Keep a mirror from deleting a key that only another account of the source may have had."""
    today = review.names(review.memory)
    for key_set in {today.key_set, *review.memory.earlier_key_sets}:
        names = dataclasses.replace(today, key_set=key_set)
        if review.answer == "adopt":
            review.changes.append(partial(keys.set_unconfirmed, memory=names, to=False))
        elif not is_same_account:
            review.changes.append(partial(keys.set_unconfirmed, memory=names, to=True))
        if review.answer == "reset":
            review.changes.append(partial(keys.remove_unconfirmed, memory=names))


def _leave_the_account(review: Review, account: int | None) -> None:
    """Note a source account whose marks are about to be forgotten, since a return to it would double its rows."""
    memory = review.memory
    if review.source.account in memory.left_accounts and not review.has_hashes:
        review.must_not_double("The source's `account` is one that the sync has read before")
    if review.has_marks and account is not None:
        memory.left_accounts = sorted({*memory.left_accounts, account})


def _gives_the_rows_at_the_mark(review: Review) -> bool:
    sync = review.sync
    if not (can_be_read_twice(sync) and sync.incremental and sync.incremental.field):
        return False
    return rows_at_the_mark_come_back(review.execution, review.names(review.memory))


def _check_the_cells(review: Review) -> None:
    """Stop an `append` that would read a cell as another value, and so take its row for a new one."""
    memory = review.memory
    if memory.cell_kinds and not _knows_rows_by_content(review):
        memory.cell_kinds = {}
    if not (review.appends and memory.cell_kinds):
        return
    before, memory.cell_kinds = memory.cell_kinds, review.execution.cell_kinds(list(memory.cell_kinds))
    retyped = [name for name, kind in before.items() if kind != memory.cell_kinds[name]]
    if retyped and review.answer != "adopt":
        review.must_not_double(
            f"The source's column `{retyped[0]}` would be read as another type than before, since `types`, the "
            "shaping or the destination's column changed",
            adopt="the rows whose values change by that may be appended again",
        )


def _knows_rows_by_content(review: Review) -> bool:
    sync = review.sync
    if review.has_hashes or (review.has_marks and sync.incremental and sync.incremental.field):
        return True
    with database.connection() as conn:
        return taken_rows.exist_under(conn, sync.name, review.memory.state)


def _bring_up_to_date(review: Review) -> None:
    """Make the provenance that of this run. A retry reads no source, so it leaves what only a read can judge."""
    memory, sync = review.memory, review.sync
    memory.destination, memory.is_overtaken = review.destination, False
    memory.shaping, memory.types, memory.appends = sync.shaping, sync.types_digest, review.appends
    memory.variables, memory.on_inexact = review.variables, sync.on_inexact
    if not review.is_retry:
        memory.source, memory.cursor, memory.changes_only = review.source, sync.cursor, sync.changes_only
    shaping, earlier = sync.shaping.of_rows, memory.hashings if sync.changes_only else []
    if not (earlier and earlier[0].shaping.text == shaping.text):
        new = Hashing(shaping=shaping, salt=digest(f"{review.store} {review.execution.memory.generation}"))
        earlier = [new, *earlier] if review.appends else [new]
    if sync.only_compares and not review.appends:
        earlier = [msgspec.structs.replace(earlier[0], has_lines=True)]
    memory.hashings = earlier


def _seen(review: Review) -> Sighting | None:
    return review.sighting and msgspec.structs.replace(review.sighting, carried=None)
