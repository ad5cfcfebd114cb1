"""The `airtable` source: one page of a table's records."""

import re
from datetime import UTC, datetime
from functools import cached_property

from ...records.errors import PermanentError, StartOver
from ...records.rows import Row
from ...records.sources import Moment, Page, Paging
from ..context import Context
from ..shared.http.api import ApiConnector
from ..shared.http.templates import as_text, fill_value
from .client import LOST_OFFSET, PAGE_SIZE, Airtable, error_type, field_in_formula, value_in_formula
from .settings import FORMULA_PART, AirtableSourceSettings

_CREATED = "createdTime"
_PREFIX = "fields."  # For a field whose name the record's own would hide.
_NEEDS_PREFIX = re.compile(r"(fields\.)*(id|createdTime)")


class AirtableSource(ApiConnector[Airtable]):
    paging = Paging(style="token")

    def __init__(self, settings: AirtableSourceSettings, context: Context) -> None:
        super().__init__(Airtable(settings, context, "source"))
        self._upserts = context.sync.mode.upserts
        self._names_fields = bool(context.sync.shaping.expressions)
        self._fields = list(settings.fields)
        followed = (context.sync.incremental and context.sync.incremental.field) or _CREATED
        if self._fields and followed != _CREATED and _field_name(followed) not in self._fields:
            self._fields.append(_field_name(followed))
        tests = [_bind(settings.filter, context)] if settings.filter else []
        if context.since is not None:
            tests.append(_changed_since(followed, context.since))
        self._options = {
            "pageSize": min(settings.page_size, PAGE_SIZE),
            "view": as_text(fill_value(settings.view, context.parameters)),
            "fields": self._fields,
            "filterByFormula": f"AND({', '.join(tests)})" if len(tests) > 1 else "".join(tests),
        }

    def fetch(self, position: int | str | None) -> Page:
        blank = self._blank
        reply = self._api.list_records(self._options | {"offset": position})
        if position is not None and reply.status == 422 and error_type(reply) in LOST_OFFSET:
            raise StartOver(
                "source_shifted",
                f"{self.where} let its paging offset expire. A `view` or `filter` would finish sooner.",
            )
        self._api.check(reply, self._fields)
        records, offset = self._api.page(reply)
        rows = [_row(record, blank) for record in records]
        return Page(rows=rows, size=len(reply.body), next=offset, clock=reply.clock)

    @cached_property
    def _blank(self) -> Row:
        """A null for each field. Airtable leaves out empty cells, which an upsert must clear and `columns` expects."""
        if self._fields or not (self._upserts or self._names_fields):
            return dict.fromkeys(self._fields)
        try:
            names = self._api.field_names()
        except PermanentError:
            if self._upserts:
                raise
            names = []
        self._api.pace()  # That request took the page's turn.
        return dict.fromkeys(names)


def _row(record: Row, blank: Row) -> Row:
    cells = blank | record["fields"]
    return {"id": record["id"], _CREATED: record.get(_CREATED)} | {
        _PREFIX + name if _NEEDS_PREFIX.fullmatch(name) else name: value for name, value in cells.items()
    }


def _field_name(column: str) -> str:
    return column.removeprefix(_PREFIX) if _NEEDS_PREFIX.fullmatch(column) else column


def _bind(formula: str, context: Context) -> str:
    return FORMULA_PART.sub(
        lambda part: value_in_formula(context.parameters[part["parameter"]]) if part["parameter"] else part[0], formula
    )


def _changed_since(column: str, since: Moment) -> str:
    """The formula for an incremental read. A blank or broken cell passes, or Airtable would drop its record."""
    field = "CREATED_TIME()" if column == _CREATED else field_in_formula(_field_name(column))
    if isinstance(since, datetime):
        recent = f"NOT(IS_BEFORE({field}, '{since.astimezone(UTC).replace(tzinfo=None).isoformat('T', 'seconds')}Z'))"
    else:
        recent = f"{field} >= {since:f}"
    return f"IF(ISERROR({recent}), TRUE(), IF({field}, {recent}, TRUE()))"
