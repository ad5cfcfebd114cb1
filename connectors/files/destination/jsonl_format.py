"""Writing JSON Lines: each row as it came, with its own fields."""

from collections.abc import Mapping, Sequence
from typing import IO, Any

from ....records.batches import fields_of, values_of
from ....records.misfits import BadValue, blaming
from ....records.rows import Row
from ....records.values import json_lines, json_objects
from ...shared.staging.parts import Joined, Part
from ...shared.table_policy import ColumnSpec

_COPY_BYTES = 2**20


class JsonLines:
    def inspect(self, old: IO[bytes]) -> bytes:
        return b""

    def encode(self, rows: Sequence[Row], types: Mapping[str, str], notes: bytes) -> tuple[dict[str, Any], bytes]:
        try:
            return {}, json_objects(rows)
        except (BadValue, UnicodeError):
            for name in fields_of(rows):
                values = values_of(rows, name)
                with blaming(name):
                    json_lines([{name: value} for value in values])
            raise

    def columns(self, old: IO[bytes]) -> Mapping[str, ColumnSpec]:
        return {}

    def count(self, old: IO[bytes]) -> int:
        return sum(not line.isspace() for line in old)

    def join(
        self, out: IO[bytes], old: IO[bytes] | None, parts: Sequence[Part], notes: bytes, inferred: Mapping[str, str]
    ) -> Joined:
        last = b"\n"
        while old and (chunk := old.read(_COPY_BYTES)):
            out.write(last := chunk)
        if not last.endswith(b"\n"):
            out.write(b"\n")
        rows = 0
        for part in parts:
            header, _, payload = part.read()
            out.write(payload)
            rows += header.rows
        return Joined(rows, {})
