"""Parts, each a staged file with one batch's rows and sealed outcome, and the Format that encodes and joins them."""

import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple, Protocol

import msgspec
from xxhash import xxh3_64_intdigest

from ....records.batches import fields_of, surely_complete
from ....records.errors import StartOver, destination_refused
from ....records.halving import halve
from ....records.misfits import Unfit
from ....records.outcome import Batch, Fault, Refusal
from ....records.rows import Row
from ..table_policy import ColumnSpec

_SIZES = struct.Struct("<QQQ")  # Of the header and the outcome; then the checksum of all that follows.


class Header(msgspec.Struct, frozen=True, omit_defaults=True):
    rows: int
    columns: dict[str, Any]  # In order, each with whatever its format notes about it.
    gaps: list[str] = []  # For an upsert: the columns for which some row has no field.
    kept_bytes: int = 0  # How much of the payload's end is the rows as they came, for publishing to refuse some.


def packed(header: Header, outcome: bytes, payload: bytes) -> bytes:
    head = msgspec.msgpack.encode(header)
    body = b"".join([head, outcome, payload])
    return _SIZES.pack(len(head), len(outcome), xxh3_64_intdigest(body)) + body


class Encoded(NamedTuple):
    rows: Sequence[Row]  # Those that were taken.
    columns: dict[str, Any]
    payload: bytes
    refusals: list[Refusal]


Encoder = Callable[[Sequence[Row], Mapping[str, str]], tuple[dict[str, Any], bytes]]
Suspects = Callable[[Sequence[Row], Mapping[str, str]], Iterable[int]]


def encoded(batch: Batch, types: Mapping[str, str], encode: Encoder, suspects: Suspects) -> Encoded:
    """Encode a batch with these types, leaving out each row for which `encode` raises Unfit.

    `suspects` gives the indexes of likely ones, which saves halving whole rows. It may miss some, or name good ones.
    """
    # Only where no row lacks a field is the order of the columns that of first appearance.
    rows = batch.rows if surely_complete(batch.rows) else list(batch.rows)
    # Fields that only the sync declares go last, however late the others first appear.
    present = set(fields_of(rows)) if types.keys() - batch.types.keys() else set()
    types = {name: types.get(name, "") for name in (*batch.types, *types) if name in present or name in batch.types}
    with suppress(Unfit):
        if not batch.faults:
            return Encoded(rows, *encode(rows, types), [])
    given, faults = list(rows), dict(batch.faults)

    def fault_among(indexes: Sequence[int]) -> Fault | None:
        try:
            encode([given[index] for index in indexes], types)
        except Unfit as unfit:
            return unfit.fault
        return None

    def the_rest() -> Encoded:
        taken = [row for index, row in enumerate(given) if index not in faults]
        return Encoded(taken, *encode(taken, types), replace(batch, rows=given).refusals(faults))

    if faults:
        with suppress(Unfit):
            return the_rest()
    likely = [index for index in suspects(given, types) if index not in faults]
    if found := {index: fault for index in likely if (fault := fault_among([index]))}:
        faults.update(found)
        with suppress(Unfit):
            return the_rest()
    faults.update(halve([index for index in range(len(given)) if index not in faults], fault_among))
    return the_rest()


def damaged() -> StartOver:
    return StartOver("staging_lost", "Something keeps removing or changing the files in the run's `.rowcall-` folder.")


@dataclass(frozen=True, slots=True)
class Part:
    fs: Any
    path: str

    def header(self) -> Header:
        try:
            size, _, _ = _SIZES.unpack(self.fs.cat_file(self.path, start=0, end=_SIZES.size))
            head = self.fs.cat_file(self.path, start=_SIZES.size, end=_SIZES.size + size)
            return msgspec.msgpack.decode(head, type=Header)
        except (FileNotFoundError, struct.error, ValueError, OverflowError, MemoryError):
            raise damaged() from None

    def read(self) -> tuple[Header, bytes, bytes]:
        """Read and verify the part, and return its header, outcome and payload."""
        try:
            data = self.fs.cat_file(self.path)
            head, outcome, checksum = _SIZES.unpack_from(data)
        except (FileNotFoundError, struct.error):
            raise damaged() from None
        body = memoryview(data)[_SIZES.size :]
        if xxh3_64_intdigest(body) != checksum:
            raise damaged()
        header = msgspec.msgpack.decode(body[:head], type=Header)
        return header, bytes(body[head : head + outcome]), bytes(body[head + outcome :])


class Joined(NamedTuple):
    rows: int  # Of the parts.
    columns: Mapping[str, ColumnSpec]  # Those for which the parts have fields.


class CannotAppend(Exception):
    """The existing file cannot be appended to. The text says why, and quotes none of it."""


class Format(Protocol):
    def inspect(self, old: IO[bytes]) -> bytes:
        """Check that the file can be appended to, and return the notes that `encode` needs about it."""

    def encode(self, rows: Sequence[Row], types: Mapping[str, str], notes: bytes) -> tuple[dict[str, Any], bytes]:
        """Encode rows as a part's columns and payload. Raises Unfit if, and only if, some row would on its own."""

    def columns(self, old: IO[bytes]) -> Mapping[str, ColumnSpec]: ...

    def count(self, old: IO[bytes]) -> int: ...

    def join(
        self, out: IO[bytes], old: IO[bytes] | None, parts: Sequence[Part], notes: bytes, inferred: Mapping[str, str]
    ) -> Joined:
        """Write the old file's rows and then the parts'.

        A format that has types gives the `inferred` ones to those columns.
        """


def check_some_column(columns: int, rows: int) -> None:
    if rows and not columns:
        raise destination_refused("No row has any field, so the destination would have no columns. Check the source.")
