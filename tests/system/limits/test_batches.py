import threading

from rowcall.engine.read.batches import BATCH_ROWS, ReadAhead, ReadBatch
from rowcall.records.columns import TextRows
from rowcall.records.copy_text import CopyCells
from rowcall.records.outcome import Progress


def largest_batch(fields):
    forms = {f"field_{number}": CopyCells.of([], "text") for number in range(fields)}
    line = b"\t".join([b"\\N"] * fields)
    batches = (ReadBatch(TextRows.of([line] * 500, forms), 500 * fields, Progress(checkpoint=b"")) for _ in range(50))
    return max(len(batch.rows) for batch in ReadAhead(batches, threading.Event()))


def test_lines_of_many_empty_cells_make_smaller_batches_since_each_cell_may_become_an_object(monkeypatch):
    monkeypatch.setattr("rowcall.engine.read.batches.BATCH_SECONDS", 100)
    assert largest_batch(10) == 4 * BATCH_ROWS
    assert largest_batch(200) * 200 <= 500_000
