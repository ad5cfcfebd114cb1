"""What becomes of a change's operation. Its row goes through the same pipeline as any other.

A delete becomes a key to remove. In a change log and in `history` it is a row, and each row names its commit.
"""

from collections.abc import Callable, Sequence
from itertools import compress, count

from ...config.sync import Sync
from ...records.batches import as_dicts, narrowed, rows_kept
from ...records.changes import COMMITTED_AT, ENDS, LOG_TYPES, OPERATIONS, Changes, Commit
from ...records.errors import bad_configuration
from ...records.identity import ComputedKey, identities, key_of, key_row
from ...records.outcome import Findings, Progress
from ...records.rows import Row, ShapedRow, to_json
from ..read.batches import ReadBatch
from ..worker.execution import Execution
from ..worker.turn import Turn
from ..write.commit import first_position
from .pipeline import Pipeline


class Operations:
    """Makes batches of one table's changes, as they are to be delivered. It must be given them in order."""

    def __init__(self, execution: Execution) -> None:
        self._execution, self._sync, self._shaper = execution, execution.sync, execution.shaper
        self._pipeline = Pipeline(execution, checks_names=True)
        self._key = self._sync.key or self._sync.delete_key
        self._source_key = self._shaper.source_key({}, folded=True, part=self._key)

    def keys_of(self, changes: Changes) -> ReadBatch:
        """Only the key of each change."""
        keys = [key_row(record, self._key) for record in self._records(changes.rows)]
        return ReadBatch(keys, 0, Progress(checkpoint=b""))

    def batch_of(self, changes: Changes) -> ReadBatch:
        rows, operations = changes.rows, changes.operations
        batch = ReadBatch(rows, 0, Progress(checkpoint=b"", done=changes.is_last), changes.types)
        if self._shaper.where or not self._sync.folds_changes:
            rows = as_dicts(rows)
        is_whole = "d" not in operations and "t" not in operations
        batch.rows = rows if is_whole else rows_kept(rows, [operation in "iu" for operation in operations])
        if self._shaper.where:
            operations = self._leaving(operations, batch.rows)
        gone = rows_kept(rows, [it == "d" for it in operations]) if "d" in operations else []
        # Before the pipeline, which may change the rows in place.
        records, known_as = self._records(gone), identities(gone, self._source_key) if self._key else []
        batch.progress.read = len(batch.rows)
        batch = self._pipeline.apply(batch, None, self._execution)
        if changes.is_last and (notice := self._execution.names.notice()):
            batch.progress.notices["names"] = notice
        findings = batch.progress.findings = batch.progress.findings or Findings()
        findings.rowless += changes.folded
        if not self._sync.folds_changes:
            ended = [key_row(record, self._key) for record in records] if self._key else self._shaper.shape(gone)
            return self._in_order(batch, changes, operations, ended)
        deletes = changes.operations.count("d")
        if self._sync.mode.mirrors:
            findings.deleted, findings.deleted_records = known_as, records
            findings.rowless += deletes
        elif deletes:
            findings.filtered += known_as
        return batch

    def _records(self, rows: Sequence[Row]) -> list[str]:
        """Each row's key, as JSON."""
        key = self._source_key
        return [to_json(key_of(row, key)) for row in (rows if isinstance(key, ComputedKey) else narrowed(rows, key))]

    def _leaving(self, operations: str, rows: Sequence[Row]) -> str:
        """The operations as `where` leaves them: an update that fails it is a delete, and such an insert is a `-`."""
        wanted = iter(self._shaper.wanted(rows))
        # A folded insert may stand for a delete before it.
        unwanted = {"u": "d", "i": "d" if self._sync.folds_changes else "-"}
        return "".join(unwanted[it] if it in unwanted and not next(wanted) else it for it in operations)

    def _in_order(self, batch: ReadBatch, changes: Changes, operations: str, ended: Sequence[Row]) -> ReadBatch:
        """Put the deletes and truncates back among the shaped rows, and give each row its commit."""
        shaped, keys, is_sent = iter(batch.rows), iter(ended), [it != "-" for it in operations]
        sent = list(compress(operations, is_sent))
        rows = [next(shaped) if it in "iu" else _own(self._sync, next(keys) if it == "d" else {}) for it in sent]
        assert batch.progress.findings
        del batch.progress.findings.filtered[operations.count("-") :]  # The others are sent, as deletes.
        return _with_commits(self._sync, batch, rows, sent, list(compress(changes.commits, is_sent)))


class LoggedCopy:
    """Wraps the pipeline where a table is copied to a change log. It must be given the slice's batches in order."""

    def __init__(self, turn: Turn, pipeline: Callable[[ReadBatch], ReadBatch]) -> None:
        self._sync, self._pipeline = turn.sync, pipeline
        self._position = first_position(turn.lease)

    def apply(self, batch: ReadBatch) -> ReadBatch:
        """The rows become the inserts of one commit. If the log has earlier rows, a truncate comes first."""
        capture, batch = self._sync.capture, self._pipeline(batch)
        assert capture
        rows, operations = list(batch.rows), ["i"] * len(batch.rows)
        if capture.is_again and not self._position:
            rows, operations = [_own(self._sync, {}), *rows], ["t", *operations]
        numbers = count(self._position)
        self._position += len(rows)
        commits = [Commit(capture.state.position - 1, next(numbers), 0) for _ in rows]
        return _with_commits(self._sync, batch, rows, operations, commits)


def _own(sync: Sync, row: Row) -> Row:
    return ShapedRow(row) if sync.makes_rows else row


def _with_commits(
    sync: Sync, batch: ReadBatch, rows: list[Row], operations: list[str], commits: list[Commit]
) -> ReadBatch:
    if sync.mode.appends:
        if taken := LOG_TYPES.keys() & batch.types.keys():
            raise bad_configuration(
                f"The rows have the field {min(taken)}, which a change log needs for itself. "
                "Rename it with `columns` or `add`, and leave it out with `drop`."
            )
        batch.types = {**batch.types, **LOG_TYPES}
    for row, operation, commit in zip(rows, operations, commits, strict=True):
        if sync.mode.appends:
            row.update(_op=OPERATIONS[operation], _lsn=commit.position, _seq=commit.sequence)
        else:
            row[COMMITTED_AT], row[ENDS] = commit.microseconds, operation == "d"
    batch.rows, batch.progress.read, batch.progress.identities = rows, len(rows), []
    return batch
