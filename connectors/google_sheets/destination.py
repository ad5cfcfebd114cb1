"""The `google_sheets` destination. A request is all or nothing, so rows that cannot fit are refused before it."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from ...records.outcome import Fault
from ...records.rows import Row, encoder
from ..context import Context
from ..shared.http.api import ApiConnector
from ..shared.http.sending import NEVER_SENT, Answer, Unsendable, send_prepared
from .cells import cell_for, text_of
from .client import SheetsApi
from .settings import GoogleSheetsDestinationSettings
from .table import Key, Table

_MAX_CELL_CHARACTERS = 50_000
_MAX_BATCH_BYTES = 2_000_000
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class GoogleSheetsDestination(ApiConnector[SheetsApi]):
    batch_size = 2000

    def __init__(self, settings: GoogleSheetsDestinationSettings, context: Context) -> None:
        super().__init__(SheetsApi(settings, context, "destination"))
        self._api.make = self._paced
        self._requests = context.requests(self._api.quota)
        self._key = [name.strip() for name in context.sync.key] if context.sync.mode.upserts else []
        self._has_waited = False  # The engine has waited for the quota before a batch's first request.
        self._unanswered: dict[str, int] = {}  # The last line before each append that may have arrived, by batch.

    def send(self, rows: Sequence[Row], batch_id: str) -> Answer:
        return send_prepared(rows, self._prepared, lambda sound: self._write(sound, batch_id))

    def clear(self, rows: Sequence[Row], batch_id: str) -> Answer:
        return send_prepared(rows, self._prepared, lambda sound: self._write(sound, batch_id, may_add=False))

    def delete(self, keys: Sequence[Row], batch_id: str) -> Answer:
        gone = {self._key_of(_as_cells(key)) for key in keys}
        table, with_dates = self._table(self._key), _has_dates(list(gone))
        before = table.keys(self._key, with_dates=with_dates)
        if lines := [line for line, key in before.items() if key in gone]:
            table.remove(lines)
            self._check_unmoved(table, [key for key in before.values() if key not in gone], with_dates)
        return {}

    def _write(self, rows: list[Row], batch_id: str, *, may_add: bool = True) -> Answer:
        if len(rows) > 1 and len(encoder.encode([list(row.values()) for row in rows])) > _MAX_BATCH_BYTES:
            return Fault(NEVER_SENT, "too_large")
        fields = list(dict.fromkeys(name for row in rows for name in row))
        table = self._table(fields)
        if self._key:
            self._upsert(table, fields, rows, may_add=may_add)
        else:
            self._append(table, fields, rows, batch_id)
        return {}

    def _table(self, fields: Sequence[str]) -> Table:
        self._has_waited = True
        return Table(self._api, fields)

    def _paced(self, request: Callable[[], Any]) -> Any:
        if not self._has_waited:
            self._requests.pace()
        self._has_waited = False
        return request()

    def _append(self, table: Table, fields: list[str], rows: list[Row], batch_id: str) -> None:
        table.add_columns(fields)
        cells = list(map(table.cells, rows))
        if batch_id not in self._unanswered or not table.holds(cells, self._unanswered[batch_id]):
            last = table.last_line()
            self._unanswered.setdefault(batch_id, last)
            table.append(cells, last)
        del self._unanswered[batch_id]

    def _upsert(self, table: Table, fields: list[str], rows: list[Row], *, may_add: bool) -> None:
        latest: dict[Key, Row] = {}
        for row in rows:
            latest.setdefault(self._key_of(row), {}).update(row)
        with_dates = _has_dates(list(latest))
        before = table.keys(self._key, with_dates=with_dates)
        if may_add:
            table.add_columns(fields)
        # Keys are not written again, so that a row which moved under the write still shows it.
        no_key = dict.fromkeys(self._key)
        if known := {line: table.cells(latest[key] | no_key) for line, key in before.items() if key in latest}:
            table.update(known)
            self._check_unmoved(table, list(before.values()), with_dates)
        present = set(before.values())
        if may_add and (new := [table.cells(row) for key, row in latest.items() if key not in present]):
            table.append(new, table.last_line())

    def _check_unmoved(self, table: Table, expected: list[Key], with_dates: bool) -> None:
        """Raise if rows moved during a write. They are written by their number, and Sheets has no lock."""
        if list(table.keys(self._key, with_dates=with_dates).values())[: len(expected)] != expected:
            raise self._api.permanent(
                "unconfirmed_rows",
                "had its rows sorted, inserted or deleted during a write, which may have hit the wrong "
                "ones. Check its version history, then resume the run",
            )

    def _key_of(self, row: Row) -> Key:
        return tuple(text_of(row.get(name)) for name in self._key)

    def _prepared(self, row: Row) -> Row:
        cells = _as_cells(row)
        if len(cells) < len(row) or "" in cells:
            raise Unsendable("A field's name is blank, or another's but for spaces.")
        texts = [*cells, *map(str, cells.values())]
        try:
            may_be_long = _characters("".join(texts)) > _MAX_CELL_CHARACTERS
        except UnicodeError:
            raise Unsendable("The row holds text that is not valid Unicode.", "invalid_text") from None
        if may_be_long and max(map(_characters, texts)) > _MAX_CELL_CHARACTERS:
            raise Unsendable(f"A cell holds {_MAX_CELL_CHARACTERS:,} characters at most.", "too_large")
        if self._key and not all(self._key_of(cells)):
            raise Unsendable("The row's key is empty.", "null_key")
        if not any(texts[len(cells) :]):
            raise Unsendable("Every value is empty, and a blank row is no row in a sheet.")
        return cells


def _as_cells(row: Row) -> Row:
    return {name.strip(): value if type(value) is str else cell_for(value) for name, value in row.items()}


def _characters(text: str) -> int:
    """Its length as Sheets counts it. Raises UnicodeError for half a surrogate pair."""
    return len(text.encode("utf-16-le")) // 2


def _has_dates(keys: list[Key]) -> bool:
    return any(_DATE.match(part) for key in keys for part in key)
