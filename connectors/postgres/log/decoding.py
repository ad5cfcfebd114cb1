"""Decoding the messages of pgoutput, version 1, into each table's changes."""

import struct
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count
from operator import itemgetter

from ....records.changes import Commit
from ....records.errors import PermanentError
from ...shared.folding import BETWEEN, DELETE, LEFT_OUT, NULL, Folder, Version, filled
from .catalog import Described
from .stream import MICROSECONDS_TO_2000

_BEGIN, _RELATION, _INSERT, _UPDATE, _DELETE, _TRUNCATE = b"BRIUDT"
_OF_NO_INTEREST = b"CMOY"  # Commit, message, origin and type.
_NEW, _TEXT, _IS_NULL, _UNCHANGED = b"Ntnu"
[_LEFT_OUT] = LEFT_OUT  # A number is quicker to look for.

_number = struct.Struct("!I").unpack_from
_short = struct.Struct("!H").unpack_from
_begin = struct.Struct("!QqI").unpack_from


@dataclass(slots=True)
class Followed:
    """A table whose changes are wanted."""

    number: int
    described: Described
    position: int  # Commits before this are passed over.
    is_folded: bool
    takes_truncates: bool
    doubt: str | None = field(default=None, kw_only=True)

    @property
    def key(self) -> list[int]:
        """The places of its identity among its columns."""
        names = [column.name for column in self.described.columns]
        return list(map(names.index, self.described.identity))


@dataclass(frozen=True, slots=True)
class _Relation:
    """How the log's next rows of a table or partition are laid out."""

    table: Followed
    places: list[int] | None  # For each of today's columns, its place among the logged cells. None where all agree.
    key: list[int]
    key_of: Callable[[list[bytes]], bytes]
    is_understood: bool


def is_a_change(message: bytes) -> bool:
    return bool(message) and message[0] != _BEGIN and message[0] not in _OF_NO_INTEREST


def is_a_begin(message: bytes) -> bool:
    return bool(message) and message[0] == _BEGIN


class Decoder:
    """Hands the followed tables' changes to a folder. `sees` tells whether the read's snapshot has a transaction."""

    def __init__(self, tables: Iterable[Followed], folder: Folder, sees: Callable[[int], bool]) -> None:
        self._tables: Mapping[int, Followed] = {leaf.oid: it for it in tables for leaf in it.described.leaves}
        self._folder, self._sees = folder, sees
        self._relations: dict[int, _Relation] = {}
        self._lineages = count(1)
        self._position = self._microseconds = 0
        self._sequence = count()
        self._is_seen = True
        self.unseen: list[int] = []  # The transactions that were read, and that the snapshot lacks.

    def read(self, messages: Iterable[bytes], end: int) -> None:
        """Decodes every transaction that was committed before `end`."""
        for message in filter(None, messages):
            kind = message[0]
            if kind in (_UPDATE, _INSERT, _DELETE):
                relation = self._relations.get(_number(message, 1)[0])
                if relation and self._is_wanted(relation):
                    self._change(kind, relation, message)
            elif kind == _BEGIN:
                self._position, since_2000, transaction = _begin(message, 1)
                if self._position >= end:
                    return
                self._microseconds, self._sequence = since_2000 + MICROSECONDS_TO_2000, count()
                self._is_seen = self._sees(transaction)
                self.unseen += [] if self._is_seen else [transaction]
            elif kind == _RELATION:
                self._relation(message)
            elif kind == _TRUNCATE:
                self._truncate(struct.unpack_from(f"!{_number(message, 1)[0]}I", message, 6))
            elif kind not in _OF_NO_INTEREST:
                raise _unknown("message", kind)
        raise AssertionError("the stream ended without saying so")

    def _is_wanted(self, relation: _Relation) -> bool:
        table = relation.table
        if table.doubt or self._position < table.position:
            return False
        if not relation.is_understood:
            table.doubt = "its columns or its replica identity have changed"
        return relation.is_understood

    def _change(self, kind: int, relation: _Relation, message: bytes) -> None:
        cells, at = _cells(message, 6, relation.places)
        if kind == _DELETE:
            return self._add(relation, cells, DELETE + BETWEEN.join(cells))
        old, moves = None, False
        if message[5] != _NEW:  # The old row, or its key where that is large or has changed.
            old, (cells, _) = cells, _cells(message, at + 1, relation.places)
            cells = filled(cells, old)
            moves = any(old[place] != cells[place] for place in relation.key or range(len(cells)))
        operation = b"i" if kind == _INSERT or moves else b"u"
        if _LEFT_OUT in (packed := operation + BETWEEN.join(cells)):
            packed = self._with_large_values(relation, operation, cells, old or cells).packed
        if old and moves:
            self._add(relation, old, DELETE + BETWEEN.join(old))
        return self._add(relation, cells, packed)

    def _with_large_values(
        self, relation: _Relation, operation: bytes, cells: list[bytes], old: list[bytes]
    ) -> Version:
        """Takes what the log left out from the row's last change, and says how to find any rest in the snapshot.

        A value that is still left out has not changed since the read began, so the snapshot has it exactly.
        """
        old_key, new_key = relation.key_of(old), relation.key_of(cells)
        last = self._folder.last(relation.table.number, old_key)
        if last and last.operation != DELETE:
            cells, lineage, found_by = filled(cells, last.row.split(BETWEEN)), last.lineage, last.found_by
        else:
            lineage, found_by = next(self._lineages), old_key
        return Version(operation, BETWEEN.join(cells), lineage, new_key if self._is_seen else found_by)

    def _add(self, relation: _Relation, cells: list[bytes], packed: bytes) -> None:
        table = relation.table
        commit = None if table.is_folded else Commit(self._position, next(self._sequence), self._microseconds)
        self._folder.add(table.number, relation.key_of(cells), packed, commit)

    def _truncate(self, oids: Iterable[int]) -> None:
        for relation in filter(self._is_wanted, filter(None, map(self._relations.get, oids))):
            table = relation.table
            if not table.takes_truncates or len(table.described.members) > 1:
                table.doubt = "it was truncated"  # The log does not say which rows went.
            else:
                nulls = [NULL] * len(table.described.columns)
                self._add(relation, nulls, b"t" + BETWEEN.join(nulls))
                self._folder.forget_rows(table.number)

    def _relation(self, message: bytes) -> None:
        [oid] = _number(message, 1)
        if not (table := self._tables.get(oid)):
            return
        at = message.index(0, message.index(0, 5) + 1) + 2  # Past the schema, the name and the kind of identity.
        logged, identity, [columns] = list[tuple[str, int]](), set[str](), _short(message, at)
        at += 2
        for _ in range(columns):
            end = message.index(0, at + 1)
            logged.append((message[at + 1 : end].decode(), _number(message, end + 1)[0]))
            identity |= {logged[-1][0]} if message[at] & 1 else set()
            at = end + 9
        today = [(column.name, column.type) for column in table.described.columns]
        places = None if logged == today else [logged.index(it) if it in logged else -1 for it in today]
        is_understood = set(logged) <= set(today) and identity >= set(table.described.identity or dict(logged))
        self._relations[oid] = _Relation(table, places, table.key, _getter(table.key), is_understood)


def _getter(key: list[int]) -> Callable[[list[bytes]], bytes]:
    return itemgetter(key[0]) if len(key) == 1 else lambda cells: BETWEEN.join([cells[place] for place in key])


def _cells(message: bytes, at: int, places: list[int] | None) -> tuple[list[bytes], int]:
    """The row that begins at `at`, and where it ends. A column that was added later is null."""
    cells = []
    at += 2
    for _ in range(message[at - 2] << 8 | message[at - 1]):
        kind = message[at]
        if kind == _TEXT:
            start = at + 5
            at = start + _number(message, at + 1)[0]
            cells.append(message[start:at])
        elif kind in (_IS_NULL, _UNCHANGED):
            cells.append(NULL if kind == _IS_NULL else LEFT_OUT)
            at += 1
        else:
            raise _unknown("value", kind)
    if places is None:
        return cells, at
    cells.append(NULL)
    return [cells[place] for place in places], at


def _unknown(what: str, kind: int) -> PermanentError:
    return PermanentError(
        "bad_reply",
        f"The source's log has a kind of {what} that Rowcall does not know ({kind:#x}), so nothing was applied. "
        "Upgrade Rowcall, or go on from a fresh copy with `rowcall run --full-refresh`.",
    )
