"""Where a table's notes are kept: in a small table of their own, so that no two targets' publishers meet there.

Its head row has the notes, and a revision that each commit names and replaces. No transaction can make a table, so the
notes for one that is about to be made wait in another row, an offer, which counts once the table's comment names it.
"""

import re
import uuid
import zlib
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from .....records.errors import destination_refused
from .....records.identity import digest
from ...stamps import STAMPS_PREFIX
from ..recipe import Changed
from .client import Client, Described

_COMMENT = "Made by Rowcall ({})."
_OFFER_IN_COMMENT = re.compile(r"Made by Rowcall \(([0-9a-f]{32})\)")


class _Row(NamedTuple):
    """No value has a character that SQL would need escaped."""

    offer: str = ""  # Empty in the head.
    revision: str = ""
    created: str = ""  # That of the table which the notes describe.
    table_id: str = ""
    notes: str = ""
    draft: str = ""  # The table from which the target is being made afresh.


class NotesTable:
    """One publisher's view. It can write only while the revision is the last that it has seen."""

    def __init__(self, client: Client, shown: str) -> None:
        self._client, self._shown = client, shown
        self._name = f"{STAMPS_PREFIX}_{digest(client.target):016x}"
        self._table = client.path(self._name)
        rows = self._rows()
        self._exists, self._offers = bool(rows), rows
        self._head = rows.get("", _Row())

    @property
    def draft(self) -> str:
        return self._head.draft

    def of(self, table: Described) -> tuple[str, str | None]:
        """The table's id, which outlasts Rowcall's making it afresh, and its notes."""
        found = self._head if self._head.created == table.created else self._offers.get(_offer_of(table))
        with suppress(ValueError, zlib.error):  # Notes that somebody has garbled count as none.
            if found:
                return found.table_id or table.created, zlib.decompress(b64decode(found.notes)).decode()
        return table.created, None

    def has_moved(self) -> bool:
        return self._rows().get("", _Row()).revision != self._head.revision

    def offer(self, table_id: str, notes: str) -> str:
        """Save the notes for a table that is about to be made, and return the comment that it must have."""
        self._make()
        row = _Row(offer=uuid.uuid4().hex, table_id=table_id, notes=_packed(notes))
        self._client.run(f"INSERT INTO {self._table} ({', '.join(row._fields)}) VALUES ({_literals(row)})")
        return _COMMENT.format(row.offer)

    def commit(self, table: Described, table_id: str, notes: str, changes: Sequence[str] = ()) -> None:
        """Save the notes and make the changes, or do neither. Each statement must end in a WHERE that joins by AND.

        Every statement holds only under a revision that nothing outside the transaction ever sees. So none does
        anything if it is late, if it is sent twice, or if the server gave up on the transaction while a worker slept.
        """
        self._make()
        head = _Row("", uuid.uuid4().hex, table.created, table_id, _packed(notes))
        held = self._head._replace(revision=f"{head.revision}-open")
        guard = f"EXISTS (SELECT 1 FROM {self._table} WHERE revision = '{held.revision}')"
        statements = [self._update(self._head, revision=held.revision), *(f"{it} AND {guard}" for it in changes)]
        if (offer := _offer_of(table)) in self._offers or self._head.draft:
            statements.append(f"DELETE FROM {self._table} WHERE offer = '{offer}' AND {guard}")
        self._client.transact([*statements, self._update(held, **head._asdict())])
        self._confirm(head)

    def announce(self, draft: str) -> None:
        """Shut out every publisher that has opened the table, and have later ones wait while this draft exists."""
        head = self._head._replace(revision=uuid.uuid4().hex, draft=draft)
        self._client.run(self._update(self._head, revision=head.revision, draft=draft))
        self._confirm(head)

    def fence(self) -> None:
        self._make()
        self._client.run(f"UPDATE {self._table} SET revision = '{uuid.uuid4().hex}' WHERE offer = ''")

    def _update(self, head: _Row, **values: str) -> str:
        assignments = ", ".join(f"{name} = '{value}'" for name, value in values.items())
        return f"UPDATE {self._table} SET {assignments} WHERE offer = '' AND revision = '{head.revision}'"

    def _confirm(self, head: _Row) -> None:
        if self._rows().get("") != head:
            raise Changed(self._shown)
        self._head = head

    def _make(self) -> None:
        """In one statement, so that there is never a second head."""
        if not self._exists:
            columns = ", ".join(f"{name} STRING" for name in _Row._fields)
            values = ", ".join(f"'' AS {name}" for name in _Row._fields)
            self._client.run(f"CREATE TABLE IF NOT EXISTS {self._table} ({columns}) AS SELECT {values}")
            self._exists = True

    def _rows(self) -> dict[str, _Row]:
        try:
            found = self._client.run(f"SELECT {', '.join(_Row._fields)} FROM {self._table}")
        except self._client.library_errors as error:
            if self._client.is_missing(error):
                return {}
            raise
        rows = {row[0]: _Row(*row) for row in found}
        if "" not in rows or not all(re.fullmatch(r"[\w.]*", str(it)) for row in found for it in row[:4]):
            raise destination_refused(f"The stamps of {self._shown} are damaged. Drop the table {self._name}.")
        return rows


def _offer_of(table: Described) -> str:
    found = _OFFER_IN_COMMENT.search(table.comment)
    return found[1] if found else "-"


def _packed(notes: str) -> str:
    """Both services limit a statement to a megabyte."""
    return b64encode(zlib.compress(notes.encode())).decode()


def _literals(row: _Row) -> str:
    return ", ".join(f"'{value}'" for value in row)
