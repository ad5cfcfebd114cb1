"""What becomes of a change's operation. Its row goes through the same pipeline as any other.

A delete becomes a key to remove. In a change log and in `history` it is a row, and each row names its commit.
"""

from collections.abc import Callable, Sequence
from itertools import compress, count

from ...records.batches import as_dicts, rows_kept
from ...records.changes import COMMITTED_AT, ENDS, LOG_TYPES, OPERATIONS, Changes, Commit
from ...records.errors import bad_configuration
from ...records.identity import identities, key_of, key_row
from ...records.outcome import Findings
from ...records.rows import Row, ShapedRow, to_json
from ..read.batches import ReadBatch
from ..worker.turn import Turn
from ..write.commit import first_position


class Operations:
    """Wraps the pipeline of a table's run under `cdc`. It must be given the slice's batches in order."""

    def __init__(self, turn: Turn, pipeline: Callable[[ReadBatch], ReadBatch]) -> None:
        self._sync, self._shaper, self._pipeline = turn.sync, turn.shaper, pipeline
        self._key = turn.sync.key or turn.sync.delete_key
        self._source_key = turn.shaper.source_key({}, folded=True, part=self._key)
        self._position = first_position(turn.lease)

    def apply(self, batch: ReadBatch) -> ReadBatch:
        changes, batch.changes = batch.changes, None
        if changes is None:
            return self._logged_copy(self._pipeline(batch)) if self._sync.mode.appends else self._pipeline(batch)
        rows, operations = batch.rows, changes.operations
        if self._shaper.where or not self._sync.folds_changes:
            rows = as_dicts(rows)
        has_row = [operation in "iu" for operation in operations]
        batch.rows = rows if all(has_row) else rows_kept(rows, has_row)
        if self._shaper.where:
            operations = self._leaving(operations, batch.rows)
        gone = as_dicts(rows_kept(rows, [it == "d" for it in operations])) if "d" in operations else []
        # Before the pipeline, which may change the rows in place.
        records, known_as = [to_json(key_of(row, self._source_key)) for row in gone], identities(gone, self._source_key)
        batch.progress.read = len(batch.rows)
        batch = self._pipeline(batch)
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
        rows = [next(shaped) if it in "iu" else self._own(next(keys) if it == "d" else {}) for it in sent]
        assert batch.progress.findings
        del batch.progress.findings.filtered[operations.count("-") :]  # The others are sent, as deletes.
        return self._with_commits(batch, rows, sent, list(compress(changes.commits, is_sent)))

    def _logged_copy(self, batch: ReadBatch) -> ReadBatch:
        """A copy's rows, as the inserts of one commit. If the log has earlier rows, a truncate comes first."""
        capture = self._sync.capture
        assert capture
        rows, operations = list(batch.rows), ["i"] * len(batch.rows)
        if capture.is_again and not self._position:
            rows, operations = [self._own({}), *rows], ["t", *operations]
        numbers = count(self._position)
        self._position += len(rows)
        commits = [Commit(capture.state.position - 1, next(numbers), 0) for _ in rows]
        return self._with_commits(batch, rows, operations, commits)

    def _own(self, row: Row) -> Row:
        return ShapedRow(row) if self._sync.makes_rows else row

    def _with_commits(
        self, batch: ReadBatch, rows: list[Row], operations: list[str], commits: list[Commit]
    ) -> ReadBatch:
        if self._sync.mode.appends:
            if taken := LOG_TYPES.keys() & batch.types.keys():
                raise bad_configuration(
                    f"The rows have the field {min(taken)}, which a change log needs for itself. "
                    "Rename it with `columns` or `add`, and leave it out with `drop`."
                )
            batch.types = {**batch.types, **LOG_TYPES}
        for row, operation, commit in zip(rows, operations, commits, strict=True):
            if self._sync.mode.appends:
                row.update(_op=OPERATIONS[operation], _lsn=commit.position, _seq=commit.sequence)
            else:
                row[COMMITTED_AT], row[ENDS] = commit.microseconds, operation == "d"
        batch.rows, batch.progress.read, batch.progress.identities = rows, len(rows), []
        return batch
