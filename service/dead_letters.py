"""Dead letters: listing them, and taking them back corrected."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from datetime import UTC
from pathlib import Path
from typing import Annotated, Any

import msgspec
from psycopg import Connection

from ..records.errors import UsageError
from ..records.rows import parse_json
from ..store import dead_letters
from ..store.dead_letters import DeadLetter
from .failures import Holder, Subject, holders

_PAGE_SIZE = 1000
PAGE_BYTES = 8_000_000


class _Correction(msgspec.Struct):
    id: Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)]
    body: str | None = None
    body_base64: str | None = None


def page(conn: Connection, about: Subject, *, after: int, limit: int) -> list[dict[str, Any]]:
    """The letters whose ids follow `after`. A page of large ones is cut short."""
    tables = {
        id_: holder.table
        for holder in holders(conn, about)
        for id_ in dead_letters.ids(conn, holder.sync, of_run=holder.run_id, after=after, limit=limit)
    }
    found = dead_letters.by_ids(conn, sorted(tables)[:limit], max_bytes=PAGE_BYTES)
    return [report(letter, tables[letter.id]) for letter in found]


def letters(conn: Connection, about: Subject) -> Iterator[dict[str, Any]]:
    after = 0
    while found := page(conn, about, after=after, limit=_PAGE_SIZE):
        yield from found
        after = found[-1]["id"]


def report(letter: DeadLetter, table: str | None) -> dict[str, Any]:
    original = {} if letter.correction is None else _as_text("original", letter.body)
    return {
        "id": letter.id,
        **({"table": table} if table else {}),
        "reason": letter.reason,
        "position": parse_json(letter.position),
        **_as_text("body", letter.current_body),
        **original,
        "headers": {
            "X-DLQ-Table": letter.destination,
            "X-DLQ-Error": letter.description,
            "X-DLQ-Timestamp": f"{letter.parked_at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
        },
    }


def _as_text(name: str, data: bytes) -> dict[str, str]:
    try:
        return {name: data.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": b64encode(data).decode()}


def correct(conn: Connection, about: Subject, file: Path) -> None:
    """Take an edited export. Every line is applied, or none."""
    among = holders(conn, about)
    try:
        with file.open(encoding="utf-8-sig") as lines, conn.transaction():
            for number, line in enumerate(lines, 1):
                if line.strip():
                    _correct_one(conn, among, line, f"{file}:{number}")
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text; save it in that encoding.") from None


def _correct_one(conn: Connection, among: list[Holder], line: str, where: str) -> None:
    try:
        correction = msgspec.json.decode(line, type=_Correction)
        body = _body_of(correction)
    except (ValueError, RecursionError):
        raise UsageError(
            f"{where}: each line must be a JSON object with the `id` and the `body` of a dead letter, "
            "as `rowcall dead-letters --json` prints them."
        ) from None
    if not any(dead_letters.correct(conn, it.sync, correction.id, body, of_run=it.run_id) for it in among):
        raise UsageError(f"{where}: the dead letter {correction.id} is not owed here, or no longer. Export them again.")


def _body_of(correction: _Correction) -> bytes:
    if correction.body is not None:
        return correction.body.encode()
    if correction.body_base64 is None:
        raise ValueError
    return b64decode(correction.body_base64, validate=True)
