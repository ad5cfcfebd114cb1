"""Deciding whether a sync's memory holds. This is the only place that does.

A memory is believed while its destination, its definition and its source are those of its provenance. Where one is not,
everything is sent again if that is harmless. If it could double rows, the run fails with `state_mismatch`.
"""

import json
from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from functools import partial

import msgspec
from psycopg import Connection

from ...connectors.capabilities import Destination
from ...connectors.registry import can_be_read_twice, settings_of
from ...records.errors import PermanentError
from ...records.identity import digest
from ...records.stamps import Sighting, Stamp
from ...records.wording import counted
from ...store import carried, database, definitions, keys, marks, provenance
from ...store.carried import Carried
from ...store.memory import Memory
from ...store.provenance import Hashing, Provenance, Publication, Recall
from ..read.dry_read import rows_at_the_mark_come_back
from ..worker.execution import Execution
from . import released
from .ends import destination_of, source_of, variables_in_shaping

Change = Callable[[Connection], None]

_DROPPED = "The destination's table was dropped"
_EMPTIED = "The destination's table was emptied"
_REPLACED = "Another sync, mode or set of parameters has replaced or deleted rows of the destination's table"
_RESTORED = "The destination's table was restored to an earlier state"
_OVERTAKEN = "The sync has since run with other credentials, or without `incremental` or `changes_only`"
_VOID = {"dropped": _DROPPED, "emptied": _EMPTIED, "replaced": _REPLACED}
_NAME_THE_ACCOUNT = "Give the block an `account` to say that it is the same one whatever its credentials."
_RIVALS_KEPT = 3  # Past these, only the keys whose deletes wait are kept.


class Recaller:
    """Decides for one run. `changes` are what the store must then be told, together with the `Recall`."""

    _memory: Provenance  # The one that it has chosen, as it will be saved.

    def __init__(self, execution: Execution, *, is_retry: bool, commit: Callable[[Change], None] | None) -> None:
        """`commit` makes a change that cannot wait for the decision. A preview has none."""
        self._execution, self._sync = execution, execution.sync
        self._is_retry, self._commit = is_retry, commit
        self._appends = self._sync.mode.appends
        self.changes: list[Change] = []
        with database.connection() as conn:
            uid = definitions.uid(conn, self._sync.name)
            self._known = provenance.of_sync(conn, self._sync.name, execution.memory.parameters)
            self._answer = provenance.answer_for(conn, self._sync.name, execution.memory.parameters)
        self._store, self._salt = (uid.hex[:16], uid.bytes) if uid else ("", b"")
        self._source = source_of(self._sync, execution.secrets, self._salt)
        self._destination = destination_of(self._sync, execution.secrets, self._salt)
        self._variables = variables_in_shaping(self._sync, execution.secrets, self._salt)
        self._sighting: Sighting | None = None
        self._rivals: list[Provenance] = []
        self.has_marks = self._has_hashes = self._is_refilled = False

    def decide(self) -> Recall:
        """Raises `state_mismatch` where it cannot tell, and sending everything could double rows."""
        holds_rows = self._look_at_the_destination()
        self._take(self._choose())
        if self._sync.full_refresh and self._sighting:
            # The old memory must stay whole until the table is rebuilt.
            old = self._memory
            self._memory = self._new_memory(digest(f"refresh {old.state}"))
            self._bring_up_to_date()
            return Recall(provenance=self._memory, relies=False, sighting=self._seen(), replaces=old)
        if self._sync.full_refresh:
            self._forget(hashes=True)
        elif self._sighting:
            self._check_the_table(self._sighting)
        else:
            self._check_the_destination(holds_rows)
        self._check_the_definition()
        if not self._is_retry:
            self._check_the_source()
        self._bring_up_to_date()
        rivals = [rival.key_set(self._sync.shaping) for rival in self._rivals]
        return Recall(provenance=self._memory, relies=self._has_any, sighting=self._seen(), rivals=rivals)

    # Which memory.

    def _look_at_the_destination(self) -> bool | None:
        """Whether a destination with no stamps holds rows, or None if it is gone. A table leaves a sighting."""
        if not (self._sync.remembers or self._sync.full_refresh):
            return True
        with closing(Destination(self._execution.context)) as destination:
            if destination.stamped:
                self._sighting = destination.stamped.look_at_table()
            return destination.inspectable.holds_rows() if destination.inspectable else True

    def _choose(self) -> Provenance:
        """The memory of this destination, which is a new one if the sync has none."""
        stamp = self._sighting and self._sighting.stamp
        for memory in self._known:
            if stamp and _is_stamp_of(stamp, memory.table):
                return memory
        if not self._here():
            with database.connection() as conn:
                self._known += released.memories(conn, self._execution, self._salt, self._known)
        if self._execution.delivery.is_stamped:
            chosen = next(iter(self._here()), None) or self._of_a_moved_table()
        else:
            chosen = self._of_this_account()
        if chosen:
            return chosen
        memory = self._new_memory(digest(f"{self._store} {self._execution.memory.generation}"))
        if self._sync.remembers and any(other.has_published for other in self._known):
            why = "The destination's credentials or `account` changed" if self._here() else "The destination changed"
            memory.notices["destination"] = f"{why}, so everything is sent again."
        return memory

    def _here(self) -> list[Provenance]:
        return [memory for memory in self._known if self._destination.has_place_of(memory.destination)]

    def _of_a_moved_table(self) -> Provenance | None:
        """A table with rows and no stamp may be a copy of the one that an `append` last wrote to."""
        may_be = self._appends and self._sighting and not (self._sighting.is_empty or self._sighting.stamp)
        return next((memory for memory in self._known if memory.has_published), None) if may_be else None

    def _of_this_account(self) -> Provenance | None:
        end, here = self._destination, self._here()
        same = [memory for memory in here if end.has_account_of(memory.destination)]
        chosen = next((memory for memory in same if memory.destination == end), next(iter(same), None))
        rivals = [m for m in here if m is not chosen and None in (end.account, m.destination.account)]
        if self._answer == "adopt" and rivals and not chosen:
            chosen = rivals.pop(0)
        if rivals and self._appends and not (chosen or self._answer) and any(map(self._holds_any, rivals)):
            raise self._mismatch(
                "The destination's credentials changed",
                adopt="it is the same account",
                more=_NAME_THE_ACCOUNT,
            )
        if chosen and rivals and not self._appends and here.index(rivals[0]) < here.index(chosen):
            chosen.is_overtaken = True  # The other credentials may open the same account.
        self._settle(rivals)
        return chosen

    def _settle(self, rivals: list[Provenance]) -> None:
        """Keep the memories of other credentials for a mirror, whose deletes under them wait. Otherwise end them."""
        if self._sync.mode.mirrors and not self._answer:
            self._rivals = rivals
            for rival in rivals[_RIVALS_KEPT:]:
                self.changes.append(partial(self._shrink, rival))
            return
        for rival in rivals:
            self.changes.append(partial(self._end, rival))

    def _shrink(self, rival: Provenance, conn: Connection) -> None:
        if not keys.remove_superseded(conn, self._names(rival)):
            discard(conn, self._sync.name, rival)

    def _end(self, rival: Provenance, conn: Connection) -> None:
        if self._answer == "adopt" and self._sync.mode.mirrors:
            keys.take_over(conn, self._names(self._memory), rival.key_set(self._sync.shaping))
        discard(conn, self._sync.name, rival)

    def _new_memory(self, state: int) -> Provenance:
        sync, execution = self._sync, self._execution
        used = settings_of("destination", sync.destination).parameters_used()
        with database.connection() as conn:
            others = provenance.under_other_parameters(conn, sync.name, execution.memory.parameters)
        alike = [(json.loads(text), it) for text, it in others if self._destination.has_place_of(it.destination)]
        if alike and all(values.keys() != execution.parameters.keys() for values, _ in alike) and not self._known:
            self._must_not_double("The sync has other `parameters` than when it last ran")
        steered_alike = (it for values, it in alike if all(values.get(n) == execution.parameters.get(n) for n in used))
        return Provenance(
            state=state,
            target=next((it.target for it in steered_alike), None) or released.names(execution, sync).target,
            source=self._source,
            destination=self._destination,
            shaping=sync.shaping,
            types=sync.types_digest,
            appends=self._appends,
            cursor=sync.cursor,
            changes_only=sync.changes_only,
        )

    def _take(self, memory: Provenance) -> None:
        self._memory = deepcopy(memory)
        self.has_marks, self._has_hashes = self._holdings(memory)

    def _holdings(self, memory: Provenance) -> tuple[bool, bool]:
        """Whether the memory has marks, and whether it has hashes."""
        key_sets = [memory.key_set(hashing.shaping) for hashing in memory.hashings]
        with database.connection() as conn:
            has_marks = marks.exist(conn, memory.state, only_published=self._execution.delivery.is_staged)
            return has_marks, memory.changes_only and keys.exist(conn, self._sync.name, key_sets, with_hashes=True)

    def _holds_any(self, memory: Provenance) -> bool:
        return any(self._holdings(memory))

    @property
    def _has_any(self) -> bool:
        return self.has_marks or self._has_hashes

    # Whether the destination has what was delivered.

    def _check_the_table(self, table: Sighting) -> None:
        why, stamp = self._what_became_of(table), table.stamp
        if why is None:
            return
        if not self._appends:
            self._send_everything("table", why)
            return
        is_intact = stamp is not None and stamp.is_of(table.table_id) and table.void in (None, "emptied")
        is_newer = is_intact and why not in (_RESTORED, _EMPTIED)
        if why == _EMPTIED:
            if table.is_empty and self._has_any:
                self._memory.notices["table"] = f"{why}. An `append` goes on from where it was."
        elif stamp and is_newer and stamp.only_appended and not self._has_any:
            pass  # It has always appended all that it read.
        elif is_newer and self._answer != "reset" and self._go_on_from(table):
            pass
        elif table.is_empty or table.void == "dropped":
            self._send_everything("table", why)
        elif self._answer == "adopt" and self._adopt(table):
            self._memory.notices["table"] = f"{why}. It was adopted as it is."
        elif self._answer != "reset":
            can_go_on = self._has_any or self._carried(table)
            raise self._mismatch(why, adopt="it holds the rows that were delivered" if can_go_on else None)

    def _what_became_of(self, table: Sighting) -> str | None:
        """Why the table may not be as this memory left it, or None if it is."""
        left, stamp = self._memory.table, table.stamp
        is_here = self._destination.has_place_of(self._memory.destination)
        if table.table_id is None:
            return _DROPPED
        if left and left.home != table.home and left.table_id == table.table_id != "" and is_here:
            # Another role wrote the last stamp, where this one cannot read it.
            return _EMPTIED if table.is_empty else None
        if stamp is None and (left or not is_here):
            return "The destination's table has no stamp of this sync, so it may be a copy or a new table"
        if stamp is None:  # The first run, or the first since release 0.1.0.
            void = table.void if self._has_any else None
            return _VOID[void] if void else _EMPTIED if table.is_empty else None
        if not stamp.is_of(table.table_id):
            return "The destination's table was remade, restored or swapped for another"
        if table.void in ("dropped", "replaced"):
            return _VOID[table.void]
        if not _is_stamp_of(stamp, left):
            is_older = left and stamp.store == left.store and stamp.generation < left.generation
            return _RESTORED if is_older else "The destination's table was last written from another store or mode"
        return _EMPTIED if table.void or (table.is_empty and not stamp.left_empty) else None

    def _adopt(self, table: Sighting) -> bool:
        """Go on from the store's memory or, if it is not that of the table's stamp, from the stamp's."""
        is_ours = self._has_any and table.stamp and _is_stamp_of(table.stamp, self._memory.table)
        return bool(is_ours) or self._go_on_from(table) or self._has_any

    def _carried(self, table: Sighting) -> Carried | None:
        """The memory that the stamp carries, if today's definition can use it."""
        try:
            copy = msgspec.json.decode(table.carried or "", type=Carried)
        except msgspec.DecodeError:
            return None
        sync = self._sync
        suffices = (sync.changes_only and copy.salt is not None) or (sync.cursor and sync.cursor == copy.cursor)
        return copy if suffices and copy.shaping == digest(sync.shaping.of_rows.text) else None

    def _go_on_from(self, table: Sighting) -> bool:
        """Put the memory that the stamp carries in place of the store's. Returns whether there is one to use."""
        copy, stamp, old = self._carried(table), table.stamp, self._memory
        if copy is None or stamp is None:
            return False
        if copy.owed and self._answer != "adopt" and stamp.store != self._store:
            raise self._mismatch(
                f"The destination's table was last written from another store, which owed {counted(copy.owed, 'row')}",
                adopt="those can be left out",
            )
        memory = msgspec.structs.replace(
            old,
            source=old.source if old.has_published and old.source.has_address_of(copy.source) else copy.source,
            shaping=self._sync.shaping,
            types=self._sync.types_digest,
            cursor=copy.cursor,
            changes_only=copy.salt is not None,
            hashings=[] if copy.salt is None else [Hashing(shaping=self._sync.shaping.of_rows, salt=copy.salt)],
            has_published=True,
            table=Publication(table_id=stamp.table_id, home=table.home, store=stamp.store, generation=stamp.generation),
            notices=old.notices
            | {"table": "The store did not know the table as it is. The run went on from its stamp."},
        )
        names = self._names(memory)

        def restore(conn: Connection) -> None:
            discard(conn, self._sync.name, old)
            carried.restore(conn, names, copy.contents)
            provenance.save(conn, names.sync, names.parameters, names.generation, memory)

        if self._commit:
            self._commit(restore)
        self._take(memory)
        return True

    def _check_the_destination(self, holds_rows: bool | None) -> None:
        """For a destination that keeps no stamps."""
        if holds_rows is None or not (holds_rows or self._appends):
            self._send_everything(
                "destination", f"The destination was {'dropped' if holds_rows is None else 'emptied'}"
            )
            self.changes.append(self._forget_the_target)
        elif not self._destination.has_address_of(self._memory.destination):
            self._follow("destination", "The destination's query parameters changed")
        if self._memory.is_overtaken and self._appends and self._has_any and not self._answer:
            raise self._mismatch(_OVERTAKEN, adopt="it has no row past the mark")

    def _forget_the_target(self, conn: Connection) -> None:
        """Forget what was delivered there under any parameters, since nothing in it says so."""
        names = self._names(self._memory)
        keys.doubt_all(conn, names.sync, target=names.target)
        marks.forget_target(conn, names)

    # Whether the rows are made as they were.

    def _check_the_definition(self) -> None:
        memory, sync = self._memory, self._sync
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
            "variables in expressions": before.text == now.text and memory.variables not in ("", self._variables),
            "`types`": memory.types != sync.types_digest or before.times != now.times,
            "`mode`": memory.appends and not self._appends,
        }
        edited = [name for name, is_edited in edits.items() if is_edited]
        if edited or before.text != now.text:
            self._follow("definition", f"The sync's {' and '.join(edited) or 'shaping'} changed")
        if memory.is_overtaken and not self._appends:
            self._send_everything("definition", _OVERTAKEN)
        if memory.has_published and not (memory.appends or self._has_any):
            self._must_not_double("The sync's `mode` changed")
        if self._is_retry:
            return
        keeps_marks = sync.cursor is not None and sync.cursor == memory.cursor
        if sync.remembers and not (keeps_marks or (sync.changes_only and memory.changes_only)):
            why = "The sync's `incremental` or `changes_only` changed"
            has_same_field = sync.cursor and memory.cursor and sync.cursor[0] == memory.cursor[0]
            keeps_marks = bool(self._appends and has_same_field and self._answer == "adopt")
            if not self._appends:
                self._send_everything("definition", why)
            elif not keeps_marks and (memory.has_published or self._has_any):
                self._must_not_double(why, adopt="its mark still holds" if has_same_field else None)
        if not keeps_marks:
            self._forget(hashes=False)

    # Whether the source is the one that the marks came from.

    def _check_the_source(self) -> None:
        earlier = self._memory.source
        is_here, is_same_account = self._source.has_address_of(earlier), self._source.has_account_of(earlier)
        if not (is_here or self._appends):
            self._send_everything("source", "The source's address changed")
        if self._sync.tracks_keys and not self._execution.delivery.is_staged:
            self._check_whose_the_keys_are(is_same_account=bool(is_same_account))
        if is_same_account is False:
            self._leave_the_account(earlier.account)
        if not self.has_marks or (is_here and is_same_account):
            return
        why = "The source's credentials changed" if is_here else "The source's address changed"
        if is_same_account is False or self._answer == "reset":
            self._read_everything("The source's `account` changed" if is_same_account is False else why)
        elif self._answer == "adopt" and self._appends:
            self._memory.notices["source"] = f"{why}. It was adopted as the same source."
        elif self._gives_the_rows_at_the_mark():
            if self._memory.table is None or self._memory.table.store == self._store:
                self._memory.notices["source"] = f"{why}. It gave the rows at the mark, so the run went on from there."
        elif not self._appends or self._has_hashes:
            self._read_everything(f"{why}, and it may be another account")
        else:
            why += ", and the rows at the mark did not show that it is the same one"
            raise self._mismatch(why, adopt="it is the same", more=_NAME_THE_ACCOUNT if is_here else "")

    def _check_whose_the_keys_are(self, *, is_same_account: bool) -> None:
        """Keep a mirror from deleting a key that only another account of the source may have had."""
        names = self._names(self._memory)
        if self._answer == "adopt":
            self.changes.append(partial(keys.set_unconfirmed, memory=names, to=False))
        elif not is_same_account:
            self.changes.append(partial(keys.set_unconfirmed, memory=names, to=True))
        if self._answer == "reset":
            self.changes.append(partial(keys.remove_unconfirmed, memory=names))

    def _leave_the_account(self, account: int | None) -> None:
        """Note a source account whose marks are about to be forgotten, since a return to it would double its rows."""
        memory = self._memory
        if self._source.account in memory.left_accounts and not self._has_hashes:
            self._must_not_double("The source's `account` is one that the sync has read before")
        if self.has_marks and account is not None:
            memory.left_accounts = sorted({*memory.left_accounts, account})

    def _gives_the_rows_at_the_mark(self) -> bool:
        sync = self._sync
        if not (can_be_read_twice(sync) and sync.incremental and sync.incremental.field):
            return False
        return rows_at_the_mark_come_back(self._execution, self._names(self._memory))

    # What follows from each.

    def _follow(self, topic: str, why: str) -> None:
        """Send everything again or, in `append`, go on."""
        if not self._appends:
            self._send_everything(topic, why)
        elif self._has_any:
            self._memory.notices[topic] = f"{why}. Rows that were appended or passed over before are not sent again."

    def _send_everything(self, topic: str, why: str) -> None:
        if self._is_retry and self._appends and self._memory.has_published:
            raise PermanentError(
                "state_mismatch",
                f"{why}, so the next run appends every row, and a retry would double those that it sent. "
                f"Nothing was changed. Use `rowcall run {self._sync.name}`.",
            )
        if self._has_any:
            self._memory.notices[topic] = f"{why}, so everything is sent again."
        if topic == "table":
            self._memory.table = None
        self._is_refilled = True
        self._forget(hashes=True)

    def _read_everything(self, why: str) -> None:
        """Forget the marks. Hashes describe the destination, and hold whatever the source."""
        self._memory.notices["source"] = f"{why}, so it is read from the beginning."
        self._forget(hashes=False)

    def _forget(self, *, hashes: bool) -> None:
        memory, name = self._memory, self._sync.name
        self.has_marks = False
        self.changes.append(lambda conn: marks.forget_state(conn, memory.state))
        if hashes:
            key_sets = [memory.key_set(each) for each in (self._sync.shaping, *(h.shaping for h in memory.hashings))]
            self._has_hashes, memory.hashings = False, []
            self.changes.append(lambda conn: keys.doubt_all(conn, name, key_sets=key_sets))

    def _must_not_double(self, why: str, adopt: str | None = None) -> None:
        """Fail an `append` that has delivered rows, and has nothing left to know them by."""
        is_refilled = self._is_refilled or self._sync.full_refresh or (self._sighting and self._sighting.is_empty)
        if self._appends and self._sync.remembers and not is_refilled and self._answer != "reset":
            raise self._mismatch(why, adopt=adopt)

    def _mismatch(self, why: str, *, adopt: str | None, more: str = "") -> PermanentError:
        name = self._sync.name
        ways = [f"If {adopt}, use `rowcall state adopt {name}`."] if adopt else []
        if self._sighting and not self._sighting.is_shared:
            ways.append(f"To rebuild the table, use `rowcall run {name} --full-refresh`.")
        if not adopt and self._sync.incremental and self._sync.incremental.field:
            ways.append(f"To go on from a mark of your own, use `rowcall state set {name} MARK`.")
        ways.append(f"To append every row of the source, use `rowcall state reset {name}`.")
        outcome = "Rowcall cannot tell which rows would be doubled or missed, so nothing was changed."
        return PermanentError("state_mismatch", " ".join(filter(None, [f"{why}.", outcome, *ways, more])))

    def _bring_up_to_date(self) -> None:
        """Make the provenance that of this run. A retry reads no source, so it leaves what only a read can judge."""
        memory, sync = self._memory, self._sync
        memory.destination, memory.is_overtaken = self._destination, False
        memory.shaping, memory.types, memory.appends = sync.shaping, sync.types_digest, self._appends
        memory.variables = self._variables
        if not self._is_retry:
            memory.source, memory.cursor, memory.changes_only = self._source, sync.cursor, sync.changes_only
        shaping, earlier = sync.shaping.of_rows, memory.hashings if sync.changes_only else []
        if not (earlier and earlier[0].shaping.text == shaping.text):
            new = Hashing(shaping=shaping, salt=digest(f"{self._store} {self._execution.memory.generation}"))
            earlier = [new, *earlier] if self._appends else [new]
        if sync.only_compares and not self._appends:
            earlier = [msgspec.structs.replace(earlier[0], has_lines=True)]
        memory.hashings = earlier

    def _names(self, memory: Provenance) -> Memory:
        return self._execution.memory.named(memory, self._sync)

    def _seen(self) -> Sighting | None:
        return self._sighting and msgspec.structs.replace(self._sighting, carried=None)


def holds_at_publishing(recall: Recall, now: Sighting, *, appends: bool) -> bool:
    """Whether the table is still the one that the run was planned for, as far as that matters to the rows it staged."""
    then = recall.sighting
    if then is None:  # Release 0.1.0 planned it.
        is_gone = now.table_id is None or now.void in ("dropped", "replaced")
        return not recall.relies or not (is_gone or (not appends and (now.is_empty or now.void)))
    is_same_table = then.table_id == now.table_id or (then.table_id == "" and now.table_id is not None)
    stamps = [stamp and (stamp.store, stamp.generation) for stamp in (then.stamp, now.stamp)]
    if not recall.relies:  # It has every row, so it can only double some.
        is_unknown = not (is_same_table or now.is_empty or now.is_shared)
        return not appends or recall.replaces is not None or (stamps[0] == stamps[1] and not is_unknown)
    is_emptied = (now.is_empty and not then.is_empty) or now.void != then.void
    is_harmless = appends and now.void in (None, "emptied", then.void)
    return is_same_table and stamps[0] == stamps[1] and (is_harmless or not is_emptied)


def discard(conn: Connection, sync: str, memory: Provenance) -> None:
    """Remove a memory from the store, whole."""
    marks.forget_state(conn, memory.state)
    keys.remove_sets(conn, sync, [memory.key_set(it) for it in (memory.shaping, *(h.shaping for h in memory.hashings))])
    provenance.remove(conn, memory.state)


def _is_stamp_of(stamp: Stamp, left: Publication | None) -> bool:
    return left is not None and (stamp.store, stamp.generation) == (left.store, left.generation)
