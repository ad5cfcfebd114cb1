"""Arrow's record batches as rows, which stay COPY's text where the destination takes that."""

from collections.abc import Sequence
from typing import Any

from ....records.batches import text_of
from ....records.columns import Columns, TextRows
from ....records.rows import Row
from ..arrow_text import copy_lines
from ..tabular.columns import BYTES_A_CELL
from .values import as_cells, column_reader


class BatchReader:
    """Reads the batches of one schema. Raises NotImplementedError for a type that has no values."""

    def __init__(self, schema: Any, *, takes_columns: bool) -> None:
        self._readers = {field.name: column_reader(field) for field in schema}
        self._takes_columns = takes_columns
        self.types = {name: type_name for name, (type_name, _) in self._readers.items() if type_name}

    def read(self, batch: Any) -> tuple[Sequence[Row], int]:
        """The batch's rows, and roughly their size in bytes."""
        rows = self._columns(batch)
        size_as_cells = batch.nbytes + BYTES_A_CELL * batch.num_rows * batch.num_columns
        size = size_as_cells if (text := text_of(rows)) is None else len(text.text)
        return rows if self._takes_columns else list(rows), size

    def _columns(self, batch: Any) -> Columns:
        fields = list(zip(self._readers, self._readers.values(), batch.columns, strict=True))
        texts = {
            name: cells
            for name, (type_name, _), array in fields
            if self._takes_columns and type_name and (cells := as_cells(array, type_name))
        }
        if texts and len(texts) == len(fields):
            lines = copy_lines([cells.texts for cells in texts.values()])
            return TextRows([lines], batch.num_rows, {name: cells.form for name, cells in texts.items()})
        columns = {name: texts[name].listed() if name in texts else read(array) for name, (_, read), array in fields}
        return Columns(columns, batch.num_rows if columns else 0)
