"""From a destination's refusals to the failed records that are kept."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence

from psycopg import Connection

from ...records.error_text import CaptureKey, ErrorText, envelope, prepare
from ...records.errors import LeaseLost, PermanentError, Unavailable
from ...records.identity import identity, key_of
from ...records.outcome import FailedRecord, Refusal
from ...records.rows import Row, RowWithLiterals, ShapedRow, kept_json, restored, to_json
from ...store import database, metrics, operator_settings, step_outputs
from ...store import failed_records as stored_failures
from ...store.runs import Run
from ...store.sync_settings import delegate
from ..worker import explanations
from ..worker.turn import Turn

_DECIDING_PATIENCE_SECONDS = 60
_DECIDING_RETRY_SECONDS = 0.5
_SAMPLE_ROWS = 5
_FIELD_CHARACTERS = 200

log = logging.getLogger(__name__)


def failed_records(turn: Turn, refusals: Sequence[Refusal]) -> list[FailedRecord]:
    """The records to keep for these refusals, with their error text where the gates allow it."""
    sync = turn.sync
    rows = [_as_shaped(refusal.row) if sync.makes_rows else restored(refusal.row) for refusal in refusals]
    texts = [ErrorText()] * len(refusals) if sync.explains else _error_texts(turn, refusals)
    records = [
        FailedRecord(
            position=refusal.position,
            identity=identity(row if sync.key else turn.shaper.comparable([row])[0], sync.key),
            record=to_json(key_of(row, sync.key)),
            code=refusal.code,
            reason=refusal.reason,
            error=str(text),
            suppressed_by=text.suppressed_by,
            row=kept_json(row) if sync.keep_failed_rows else None,
            clipped=text.clipped,
            field=refusal.field and _storable(refusal.field),
            detail=refusal.detail,
        )
        for refusal, row, text in zip(refusals, rows, texts, strict=True)
    ]
    if sync.explains:
        _explain(turn, refusals, records)
    return records


def _explain(turn: Turn, refusals: Sequence[Refusal], records: Sequence[FailedRecord]) -> None:
    with database.connection() as conn:
        most = operator_settings.read(conn).max_error_length
    for refusal, record in zip(refusals, records, strict=True):
        reply = prepare(envelope(refusal.response, refusal.gave_up), turn.secrets.redact, most)
        explanations.note(turn.run, record, reply)


def sampler(turn: Turn, refusals: Sequence[Refusal]) -> Callable[[], list[FailedRecord]]:
    """A function that gives a few of the refusals as failed records, to show why nothing arrives."""
    return lambda: failed_records(turn, refusals[:_SAMPLE_ROWS])


def _storable(field: str) -> str:
    """A field's name, which comes from the source, in a form that the store can hold."""
    return field[:_FIELD_CHARACTERS].encode(errors="backslashreplace").decode().replace("\0", "\\0")


def _as_shaped(row: Row) -> Row:
    """The row as a ShapedRow. One that is refused at publishing may come back without its source."""
    row = restored(row)
    if isinstance(row, ShapedRow):
        return row
    shaped = ShapedRow(row)
    shaped.literals = row.literals if isinstance(row, RowWithLiterals) else {}
    return shaped


def _error_texts(turn: Turn, refusals: Sequence[Refusal]) -> list[ErrorText]:
    replies = {(r.response, r.gave_up) for r in refusals}  # One reply, however long, may speak for a whole batch.
    texts = dict(zip(replies, _through_the_gates(turn, [envelope(*reply) for reply in replies]), strict=True))
    return [texts[r.response, r.gave_up] for r in refusals]


def keep_step_output(turn: Turn, step: int, output: str, *, keeps_end: bool) -> None:
    """Store what a failed step said, as far as a destination's reply would be stored."""
    [text] = _through_the_gates(turn, [envelope(output)], keeps_end=keeps_end)
    with turn.fenced() as (conn, run):
        step_outputs.save(conn, run.id, step, text)
        counts = {"captured": bool(text), "clipped": text.clipped, "suppressed": bool(text.suppressed_by)}
        _count(conn, run, counts)


def _through_the_gates(turn: Turn, envelopes: Sequence[str], *, keeps_end: bool = False) -> list[ErrorText]:
    """The text to keep of each reply. Waits while the store cannot decide, so that nothing rests on a guess."""
    if not envelopes:
        return []
    key = CaptureKey(
        job_run_id=turn.run.job_run_id,
        sync=turn.sync.own_name,
        connection=turn.sync.connection,
        workspace=turn.sync.workspace,
        redact=turn.secrets.redact,
    )
    deadline = time.monotonic() + _DECIDING_PATIENCE_SECONDS
    while True:
        try:
            if not turn.has_fresh_settings:  # So that a setting made just before the turn holds for all of it.
                delegate().refresh()
                turn.has_fresh_settings = True
            return [delegate().get_error_response(key, raw, keeps_end=keeps_end) for raw in envelopes]
        except Unavailable as error:
            if time.monotonic() > deadline:
                raise PermanentError("store_unavailable", f"{error} Mend the store, then resume the run.") from None
            log.warning("batch.retrying", extra=turn.log_fields | {"detail": str(error)})
        if turn.pacing.over.wait(_DECIDING_RETRY_SECONDS):
            raise LeaseLost


def store(
    conn: Connection, run: Run, records: Sequence[FailedRecord], *, with_rows: bool, at_publishing: bool = False
) -> None:
    stored_failures.add(conn, run.id, records, with_rows=with_rows, at_publishing=at_publishing)
    _count(conn, run, _captures(records))


def _count(conn: Connection, run: Run, captures: Mapping[str, int]) -> None:
    for name, count in captures.items():
        metrics.increase(
            conn, f"rowcall_failed_records_error_{name}_total", {"sync": run.snapshot.own_name}, int(count)
        )


def log_captures(turn: Turn, records: Sequence[FailedRecord]) -> None:
    if records:
        log.info("batch.failed_records", extra=turn.log_fields | {"failed": len(records)} | _captures(records))


def _captures(records: Sequence[FailedRecord]) -> dict[str, int]:
    return {
        "captured": sum(bool(record.error) for record in records),
        "clipped": sum(record.clipped for record in records),
        "suppressed": sum(bool(record.suppressed_by) for record in records),
    }
