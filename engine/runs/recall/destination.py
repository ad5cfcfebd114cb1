"""Whether the destination still has what was delivered. A table's stamp tells."""

from contextlib import closing
from functools import partial

import msgspec
from psycopg import Connection

from ....connectors.capabilities import Destination
from ....records.identity import digest
from ....records.stamps import Sighting
from ....records.wording import counted
from ....store import carried, keys, marks, provenance
from ....store.carried import Carried
from ....store.provenance import Hashing, Publication
from .review import OVERTAKEN, Review, discard, is_stamp_of

_DROPPED = "The destination's table was dropped"
_EMPTIED = "The destination's table was emptied"
_REPLACED = "Another sync, mode or set of parameters has replaced or deleted rows of the destination's table"
_RESTORED = "The destination's table was restored to an earlier state"
_VOID = {"dropped": _DROPPED, "emptied": _EMPTIED, "replaced": _REPLACED}


def look_at_the_destination(review: Review) -> bool | None:
    """Whether a destination with no stamps holds rows, or None if it is gone. A table leaves a sighting."""
    if not (review.sync.remembers or review.sync.full_refresh):
        return True
    with closing(Destination(review.execution.context)) as destination:
        if destination.stamped:
            review.sighting = destination.stamped.look_at_table()
        return destination.inspectable.holds_rows() if destination.inspectable else True


def check_the_table(review: Review, table: Sighting) -> None:
    why, stamp = _what_became_of(review, table), table.stamp
    if why is None:
        return
    if not review.appends:
        review.send_everything("table", why)
        return
    is_intact = stamp is not None and stamp.is_of(table.table_id) and table.void in (None, "emptied")
    is_newer = is_intact and why not in (_RESTORED, _EMPTIED)
    if why == _EMPTIED:
        if table.is_empty and review.has_any:
            review.memory.notices["table"] = f"{why}. An `append` goes on from where it was."
    elif stamp and is_newer and stamp.only_appended and not review.has_any:
        pass  # It has always appended all that it read.
    elif is_newer and review.answer != "reset" and _go_on_from(review, table):
        pass
    elif table.is_empty or table.void == "dropped":
        review.send_everything("table", why)
    elif review.answer == "adopt" and _adopt(review, table):
        review.memory.notices["table"] = f"{why}. It was adopted as it is."
    elif review.answer != "reset":
        can_go_on = review.has_any or _carried(review, table)
        raise review.mismatch(why, adopt="it holds the rows that were delivered" if can_go_on else None)


def _what_became_of(review: Review, table: Sighting) -> str | None:
    """Why the table may not be as this memory left it, or None if it is."""
    left, stamp = review.memory.table, table.stamp
    is_here = review.destination.has_place_of(review.memory.destination)
    if table.table_id is None:
        return _DROPPED
    if left and left.home != table.home and left.table_id == table.table_id != "" and is_here:
        # The last stamp was written under another role or `staging_schema`, and may be out of sight.
        void = table.voids_elsewhere.get(left.home)
        return _VOID[void] if void else _EMPTIED if table.is_empty else None
    if stamp is None and (left or not is_here):
        return "The destination's table has no stamp of this sync, so it may be a copy or a new table"
    if stamp is None:  # The first run, or the first since release 0.1.0.
        void = table.void if review.has_any else None
        return _VOID[void] if void else _EMPTIED if table.is_empty else None
    if not stamp.is_of(table.table_id):
        return "The destination's table was remade, restored or swapped for another"
    if table.void in ("dropped", "replaced"):
        return _VOID[table.void]
    if not is_stamp_of(stamp, left):
        is_older = left and stamp.store == left.store and stamp.generation < left.generation
        return _RESTORED if is_older else "The destination's table was last written from another store or mode"
    return _EMPTIED if table.void or (table.is_empty and not stamp.left_empty) else None


def _adopt(review: Review, table: Sighting) -> bool:
    """Go on from the store's memory or, if it is not that of the table's stamp, from the stamp's."""
    is_ours = review.has_any and table.stamp and is_stamp_of(table.stamp, review.memory.table)
    return bool(is_ours) or _go_on_from(review, table) or review.has_any


def _carried(review: Review, table: Sighting) -> Carried | None:
    """The memory that the stamp carries, if today's definition can use it."""
    try:
        copy = msgspec.json.decode(table.carried or "", type=Carried)
    except msgspec.DecodeError:
        return None
    sync = review.sync
    suffices = (sync.changes_only and copy.salt is not None) or (sync.cursor and sync.cursor == copy.cursor)
    return copy if suffices and copy.shaping == digest(sync.shaping.of_rows.text) else None


def _go_on_from(review: Review, table: Sighting) -> bool:
    """Put the memory that the stamp carries in place of the store's. Returns whether there is one to use."""
    copy, stamp, old = _carried(review, table), table.stamp, review.memory
    if copy is None or stamp is None:
        return False
    if copy.owed and review.answer != "adopt" and stamp.store != review.store:
        raise review.mismatch(
            f"The destination's table was last written from another store, which owed {counted(copy.owed, 'row')}",
            adopt="those can be left out",
        )
    memory = msgspec.structs.replace(
        old,
        source=old.source if old.has_published and old.source.has_address_of(copy.source) else copy.source,
        shaping=review.sync.shaping,
        types=review.sync.types_digest,
        cursor=copy.cursor,
        cell_kinds=copy.cell_kinds,
        changes_only=copy.salt is not None,
        hashings=[] if copy.salt is None else [Hashing(shaping=review.sync.shaping.of_rows, salt=copy.salt)],
        has_published=True,
        table=Publication(table_id=stamp.table_id, home=table.home, store=stamp.store, generation=stamp.generation),
        notices=old.notices | {"table": "The store did not know the table as it is. The run went on from its stamp."},
    )
    names = review.names(memory)

    def restore(conn: Connection) -> None:
        discard(conn, review.sync.name, old)
        carried.restore(conn, names, copy.contents)
        provenance.save(conn, names.sync, names.parameters, names.generation, memory)

    if review.commit:
        review.commit(restore)
    review.take(memory)
    return True


def check_the_destination(review: Review, holds_rows: bool | None) -> None:
    """For a destination that keeps no stamps."""
    if holds_rows is None or not (holds_rows or review.appends):
        review.send_everything("destination", f"The destination was {'dropped' if holds_rows is None else 'emptied'}")
        review.changes.append(partial(_forget_the_target, review))
    elif not review.destination.has_address_of(review.memory.destination):
        review.follow("destination", "The destination's query parameters changed")
    if review.memory.is_overtaken and review.appends and review.has_any and not review.answer:
        raise review.mismatch(OVERTAKEN, adopt="it has no row past the mark")


def _forget_the_target(review: Review, conn: Connection) -> None:
    """Forget what was delivered there under any parameters, since nothing in it says so."""
    names = review.names(review.memory)
    keys.doubt_all(conn, names.sync, target=names.target)
    marks.forget_target(conn, names)
