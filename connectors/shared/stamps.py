"""The rules for stamps, which the `postgres` and `sql` destinations share.

A table has a stamp for each writer, which is a sync with one set of parameters, and one for itself. A publisher checks
its own before it changes a row. Before it commits, it renews that, and voids those of writers whose rows are gone.

Another role, or another `staging_schema`, keeps its stamps elsewhere. Those are only read, so each writer works out for
itself whether they void its own.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple, Protocol

import msgspec
from msgspec.structs import replace

from ...records.destinations import Judge
from ...records.errors import bad_configuration, not_a_copy
from ...records.identity import digest
from ...records.moments import moment_of
from ...records.stamps import Sighting, Stamp, Void
from ..context import Context
from .scope import bounds_of
from .table_policy import Lifetime
from .tables import table_label

STAMPS_PREFIX = "_rowcall_stamps"
_THE_TABLE = ""  # In place of a writer.
_Scope = list[tuple[str, str, str | float]]


class Entry(NamedTuple):
    """A row of a table of stamps."""

    id: str
    table_name: str
    table_id: str
    writer: str
    stamp: str
    carried: str | None


class StampTable(Protocol):
    """Where one database keeps stamps, and how it sees the target. All calls are within the caller's transaction."""

    home: str
    table_name: str

    def table_id(self) -> str | None:
        """What tells the target from any other table that has had its name, or None where it does not exist."""

    def is_empty(self) -> bool: ...

    def is_made_ahead(self) -> bool:
        """Whether Rowcall made the target where DDL commits by itself, so that it exists before its first stamp."""

    def read(self, table_id: str | None, writer: str) -> Sequence[Entry]:
        """The entries with the target's name or, should it have been renamed, its id. Only `writer`'s has `carried`."""

    def read_elsewhere(self, table_id: str) -> Mapping[str, Sequence[Entry] | None]:
        """The target's entries in each other table of stamps that has any. None for one that this user may not read."""

    def lock(self) -> None:
        """Keep other publishers from the target's stamps until the transaction ends."""

    def write(self, removed: Sequence[str], added: Sequence[Entry]) -> None: ...


def stamp_table_name(role: str | None) -> str:
    """Each role has its own table of stamps, since it may have no right to another's."""
    return f"{STAMPS_PREFIX}_{digest(role) % 2**32:08x}" if role else STAMPS_PREFIX


class _Look(NamedTuple):
    sighting: Sighting
    entries: dict[str, Entry]
    voidings: dict[str, Void]  # By name, those of writers elsewhere that bear on this one.
    stays_a_copy: bool  # Whether this is a copy, and the table is one too or is yet to be made.


class Stamps:
    """The target's stamps, for one run."""

    def __init__(self, table: StampTable, context: Context) -> None:
        self._table = table
        self._context = context
        self._sync = sync = context.sync
        parameters = digest(json.dumps(context.parameters, sort_keys=True))
        self._writer = sync.name + f" {parameters:x}" * bool(context.parameters)
        bounds = bounds_of(sync, context.parameters)
        self._scope: _Scope = [(f, op, value if isinstance(value, str) else float(value)) for f, op, value in bounds]
        self._checked: _Look | None = None

    def look(self) -> Sighting:
        """Find the table and the writer's stamp. Raises where a full refresh or a copy would delete others' rows."""
        return self._look().sighting

    def of_the_table(self, table_id: str) -> Stamp | None:
        """The table's own stamp, which says what Rowcall made. It may be that of an earlier table of this name."""
        return _stamp_in(self._entries(table_id, _THE_TABLE).get(_THE_TABLE))

    def makers(self) -> Mapping[str, str]:
        return self._history(self._entries(self._table.table_id(), _THE_TABLE)).makers

    def lifetime(self) -> list[str]:
        return self._history(self._entries(self._table.table_id(), _THE_TABLE)).lifetime

    def former_key(self, key: Collection[str]) -> set[str]:
        """The columns by which this sync upserted before its `key` changed, unless another sync still does."""
        keys = dict(self._history(self._entries(self._table.table_id(), _THE_TABLE)).keys)
        former = set(keys.pop(self._sync.name, ()))
        return set() if former in map(set, [key, *keys.values()]) else former

    def _history(self, entries: Mapping[str, Entry]) -> Stamp:
        """The table's own stamp, or a blank one where that speaks of an earlier table."""
        stamp = _stamp_in(entries.get(_THE_TABLE))
        return stamp if stamp and stamp.table_id == self._table.table_id() else Stamp(table_id="")

    def check(self, judge: Judge) -> None:
        """Show the judge the table. Call this in the publishing transaction, before it changes anything."""
        self._checked = self._look()
        judge.check_table(self._checked.sighting)

    def renew(
        self,
        judge: Judge,
        *,
        rows: int,
        deleted: int,
        columns: Mapping[str, str],
        is_own_table: bool,
        key: Sequence[str],
        made: Collection[str] = (),
    ) -> None:
        """Write the stamps, last in the publishing transaction. `rows` were staged, and `columns` are Rowcall's.

        `key` has the columns by which the rows were upserted, if they were, and `made` those that this sync made.
        """
        assert self._checked
        (before, seen, voidings_seen, is_copy), sync, table_id = self._checked, self._sync, self._table.table_id() or ""
        voidings = dict(before.stamp.voidings) if before.stamp else {}
        does: dict[Void, bool] = {"emptied": before.is_empty, "replaced": sync.clears or deleted > 0}
        for void in filter(does.get, does):
            voidings[void] = f"{self._context.staging_id} {self._context.generation} {void}"
        own = Stamp(
            table_id=table_id,
            store=self._context.staging_id,
            generation=self._context.generation,
            remembers=sync.remembers,
            only_appended=sync.mode.appends and not sync.remembers and _has_only_appended(before),
            left_empty=not rows and (before.is_empty or sync.clears or (deleted > 0 and self._table.is_empty())),
            scope=self._scope,
            removes=sync.always_removes_rows or sync.deletes_by_key,
            voidings=voidings,
            voidings_seen=sorted(voidings_seen),
        )
        carried = judge.stamping(table_id)
        self._table.lock()
        entries = self._entries(table_id, _THE_TABLE)
        stamps: dict[str, Stamp | None] = {}
        for writer in entries.keys() - {self._writer}:
            stamp = _stamp_in(entries[writer])
            # One that was written since the check speaks for rows that this run did not see.
            if stamp and writer in seen and seen[writer].stamp == entries[writer].stamp:
                stamp = self._voided(stamp, before, table_id, deleted)
            stamps[writer] = None if stamp and stamp.void and writer and not stamp.remembers else stamp
        table = stamps.get(_THE_TABLE) or self._voided(Stamp(table_id=""), before, table_id, deleted)
        if not (before.is_empty or table.is_of(before.table_id)):
            table = replace(table, void="replaced")
        history = self._history(entries)
        makers = {name: maker for name, maker in history.makers.items() if name in columns} | dict.fromkeys(
            made, sync.name
        )
        keys = history.keys | ({sync.name: list(key)} if key else {})
        lifetime = sorted({*history.lifetime, *Lifetime(sync).columns})
        table = replace(table, makers=makers, keys=keys, is_copy=is_copy, lifetime=lifetime)
        stamps[_THE_TABLE] = replace(table, table_id=table_id, columns=dict(columns), is_own_table=is_own_table)
        changed = {writer: new for writer, new in stamps.items() if new != _stamp_in(entries.get(writer))}
        added = [self._entry(writer, stamp, None) for writer, stamp in changed.items() if stamp]
        added.append(self._entry(self._writer, own, carried))
        removed = [entry.id for writer, entry in entries.items() if writer in {*changed, self._writer}]
        self._table.write([*removed, *(entry.id for entry in added)], added)

    def _voided(self, stamp: Stamp, before: Sighting, table_id: str, deleted: int) -> Stamp:
        """Another writer's stamp, after what this run found and did. Its rows must not be taken to be there."""
        void: Void | None = stamp.void
        if before.is_empty and (void == "replaced" or not stamp.is_of(before.table_id)):
            void = "dropped"
        elif before.is_empty:
            void = void or "emptied"
        if (self._sync.clears or deleted or self._contends_with(stamp)) and not _lie_apart(self._scope, stamp.scope):
            void = "replaced"
        # An empty table holds nobody's rows, so what is void now is known of this very table.
        return replace(stamp, void=void, table_id=table_id if before.is_empty and void == "dropped" else stamp.table_id)

    def _contends_with(self, stamp: Stamp) -> bool:
        """Whether both writers delete rows that they do not bring, although one has a `within` to keep them apart."""
        return self._sync.always_removes_rows and stamp.removes and bool(self._scope or stamp.scope)

    def _look(self) -> _Look:
        table_id = self._table.table_id()
        entries = self._entries(table_id, self._writer)
        stamps = {writer: stamp for writer, entry in entries.items() if (stamp := _stamp_in(entry))}
        own, table = stamps.pop(self._writer, None), stamps.pop(_THE_TABLE, None)
        is_empty = table_id is None or self._table.is_empty()
        stays_a_copy = self._sync.is_copy and self._is_a_copy(table_id, table, is_empty=is_empty)
        if self._sync.writes_only_copies and not stays_a_copy:
            raise not_a_copy(table_label(self._sync))
        elsewhere = {} if table_id is None else self._table.read_elsewhere(table_id)
        homes = {home: _stamps_of(table_id, found or ()) for home, found in elsewhere.items()}
        former = {home: found.pop(self._writer) for home, found in homes.items() if self._writer in found}
        afar = [other for found in homes.values() for other in found.items()]
        others = [] if is_empty else [other for other in (*stamps.items(), *afar) if _may_have_rows(other[1])]
        hidden = [] if is_empty else [home for home, found in elsewhere.items() if found is None]
        if self._sync.rebuilds:
            self._check_is_alone([writer for writer, _ in others], hidden)
        homes[self._table.home] = stamps
        latest = own or table
        void = latest.void if latest and latest.is_of(table_id) else None
        voidings = self._voidings_outside(self._table.home, homes)
        sighting = Sighting(
            table_id=table_id,
            is_empty=is_empty,
            home=self._table.home,
            stamp=own,
            void=_void_after(void, own, voidings),
            voids_elsewhere={
                home: _void_after(it.void, it, self._voidings_outside(home, homes)) for home, it in former.items()
            },
            is_shared=bool(others or hidden),
            rival=self._rival_among(others, table_id),
            carried=entries[self._writer].carried if own else None,
        )
        return _Look(sighting, entries, voidings, stays_a_copy)

    def _is_a_copy(self, table_id: str | None, stamp: Stamp | None, *, is_empty: bool) -> bool:
        """Whether a copy made the table, or is about to. `stamp` is the table's own, or an earlier table's."""
        if stamp and table_id and stamp.table_id == table_id:
            return stamp.is_copy
        return table_id is None or (is_empty and self._table.is_made_ahead())

    def _voidings_outside(self, home: str, homes: Mapping[str, Mapping[str, Stamp]]) -> dict[str, Void]:
        """By name, the runs that would have voided this writer's stamp in `home`, had they kept their own there."""
        stamps = (stamp for other, found in homes.items() if other != home for stamp in found.values())
        return {
            name: void
            for stamp in stamps
            for void, name in stamp.voidings.items()
            if void == "emptied" or not _lie_apart(self._scope, stamp.scope)
        }

    def _check_is_alone(self, writers: list[str], hidden: list[str]) -> None:
        table = table_label(self._sync)
        if writers:
            raise bad_configuration(
                f"A full refresh would delete the rows that {_described(min(writers))} wrote to {table}"
                ", so nothing was changed. Confine it with `within`, or drop the table and run each sync again."
            )
        if hidden:
            raise bad_configuration(
                f"A full refresh would delete any rows that another role's syncs wrote to {table}, so nothing was "
                f"changed. Confine it with `within`, or let the destination's user read their stamps in {hidden[0]}."
            )

    def _rival_among(self, others: list[tuple[str, Stamp]], table_id: str | None) -> str | None:
        """Another sync whose rows this one would take. Runs of one sync may overlap, as a backfill does."""
        rivals = {
            writer.partition(" ")[0]
            for writer, stamp in others
            if stamp.is_of(table_id) and not stamp.void and self._contends_with(stamp)
            if not _lie_apart(self._scope, stamp.scope)
        }
        return min(rivals - {self._sync.name}, default=None)

    def _entries(self, table_id: str | None, writer: str) -> dict[str, Entry]:
        """Each writer's entry: that with the table's id where there is one, and else that with its name."""
        found = self._table.read(table_id or None, writer)
        return {entry.writer: entry for entry in sorted(found, key=lambda entry: entry.table_id == table_id)}

    def _entry(self, writer: str, stamp: Stamp, carried: str | None) -> Entry:
        name, text = self._table.table_name, msgspec.json.encode(stamp).decode()
        return Entry(f"{digest(f'{name} {writer}'):x}", name, stamp.table_id, writer, text, carried)


def _stamp_in(entry: Entry | None) -> Stamp | None:
    """The entry's stamp. One that somebody has garbled counts as none."""
    try:
        return msgspec.json.decode(entry.stamp, type=Stamp) if entry else None
    except msgspec.DecodeError:
        return None


def _stamps_of(table_id: str | None, entries: Sequence[Entry]) -> dict[str, Stamp]:
    """The writers' stamps that speak of this very table."""
    stamps = {entry.writer: _stamp_in(entry) for entry in entries if entry.writer != _THE_TABLE}
    return {writer: stamp for writer, stamp in stamps.items() if stamp and stamp.is_of(table_id)}


def _void_after(void: Void | None, stamp: Stamp | None, voidings: Mapping[str, Void]) -> Void | None:
    """What has become of a stamp's rows, counting the voidings that have come since it was written."""
    unseen = [it for name, it in voidings.items() if stamp and name not in stamp.voidings_seen]
    return "replaced" if "replaced" in unseen else void or next(iter(unseen), None)


def _lie_apart(one: _Scope, other: _Scope) -> bool:
    """Whether no row can be in both scopes."""
    for (field, first, lower), (same, second, upper) in [*product(one, other), *product(other, one)]:
        a, b = _comparable(lower), _comparable(upper)
        # Rows of the one are at least `a`, and rows of the other are `b` or, for a range, below it.
        are_facing = field == same and type(a) is type(b) and first != "<" and second != ">="
        if are_facing and (a > b or (a == b and second == "<")):
            return True
    return False


def _comparable(value: str | float) -> Any:
    """A bound as the number or time that it stands for, since a parameter may spell either in its own way."""
    try:
        moment = moment_of(str(value), None)
    except ValueError:
        return value
    return value if moment is None else moment


def _has_only_appended(before: Sighting) -> bool:
    return before.is_empty or before.stamp is None or before.stamp.only_appended


def _may_have_rows(stamp: Stamp) -> bool:
    """Whether rows of its writer may be in the table. A mirror that voided it need not have deleted them all."""
    return stamp.void in (None, "replaced") and not stamp.left_empty


def _described(writer: str) -> str:
    name, _, parameters = writer.partition(" ")
    return f"a run of {name} with other parameters" if parameters else f"the sync {name}"
