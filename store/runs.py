"""Runs and their transitions. Whoever changes a run's slices locks the run first."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple
from uuid import UUID

import msgspec
from msgspec.structs import replace
from psycopg import Connection

from ..config.sync import Sync
from ..records.outcome import Findings, Fit, Progress, merged_types
from ..records.receipt import LIVE, Proof, Status
from ..records.rows import Scalar
from ..records.schema_changes import SchemaChange
from ..records.timing import Stage, Timesheet
from . import written_secrets
from .provenance import Recall, recall_in

ENDED_CHANNEL = "rowcall_ended"
AFTER_EVERY_RUN = 2**63 - 1
# Of the definition `d`.
IS_IDLE = "NOT EXISTS (SELECT FROM sync_runs WHERE sync = d.name AND status IN ('queued', 'running'))"
DURATION = "coalesce(ended_at, clock_timestamp()) - created_at - stopped_for"
_DELIVERS = "kind IN ('sync', 'retry')"

_RUNS_LOOKED_BACK_ON = 20

# Only the run of one table among many is ever `staged`: its read is proven, and it waits for the others.
Phase = Literal["reading", "staged", "publishing", "published"]


class RunKind(StrEnum):
    """What a run is for."""

    SYNC = "sync"
    RETRY = "retry"
    VERIFY = "verify"
    REPAIR = "repair"  # A verify that goes on to mend what it finds.

    @property
    def reads_source(self) -> bool:
        """Whether it delivers what the source has. Only such a run moves marks, or counts as the sync's success."""
        return self is RunKind.SYNC

    @property
    def sends_owed(self) -> bool:
        """Whether its rows are the sync's owed rows and dead letters, and nothing else."""
        return self is RunKind.RETRY

    @property
    def compares(self) -> bool:
        """Whether it compares the destination with the source. Its counts are only of the rows that it repairs."""
        return self in (RunKind.VERIFY, RunKind.REPAIR)

    @property
    def repairs(self) -> bool:
        return self is RunKind.REPAIR


class Run(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """A row of `sync_runs`."""

    id: int
    job_run_id: str
    sync: str
    sync_uid: UUID
    definition: str
    parameters: str
    scope: str  # Where its failed rows are owed. See `owed_ends`.
    source_end: int | None
    doubtful_sources: list[int]
    shaping_variables: str
    to_new_destination: bool
    kind: RunKind
    retry_of: int | None
    whole_id: int | None  # For the run of one table among many, that of them all.
    source_snapshot: str | None
    concurrency: int
    allow_mass_delete: bool
    status: Status
    phase: Phase
    cancel_requested: bool
    stopping: list[str] | None  # The error code and message that it ends with, once its requests are answered.
    generation: int
    state: int
    key_set: int
    target: int
    recall: str | None
    is_resumed: bool
    looks: int  # How many a mirror has begun, for keys that its read did not meet.
    first_slice: int  # The number of the first slice of the latest look.
    deletes_wait: bool
    resends_owed: bool
    reshapes_owed: bool
    source_types: dict[str, str]
    fit: str
    restarts: int
    expected_rows: int | None
    read: int
    staged: int
    delivered: int
    unchanged: int
    filtered: int
    failed: int
    dead_lettered: int
    dropped: int
    deleted: int
    rowless: int  # Changes from a log that are delivered without a row, once it publishes.
    poison: dict[str, int]
    reads_inbox: bool
    times_ended: int
    steps_done: int
    held_for: list[str]  # The syncs that must succeed before it is planned. See `following`.
    passes_on: str | None  # Parameters for the syncs that it starts, as JSON. None where it starts none.
    metered: dict[str, int]
    proof: Proof | None
    notices: dict[str, str]  # By topic.
    schema_changes: list[SchemaChange]  # They outlast a read that starts over, as the columns do.
    error_code: str | None
    error_message: str | None
    created_at: datetime
    ended_at: datetime | None
    duration: timedelta  # For how long it had been live when this was read.
    timesheet: Timesheet
    effort_of_tables: dict[str, float]
    may_owe: bool  # Whether its sync had an owed row or a dead letter when this was read.

    @property
    def is_live(self) -> bool:
        return self.status in LIVE

    @property
    def is_catching_up(self) -> bool:
        """Whether it is a verify that waits for a run of its own sync to apply what is in the source's log."""
        return self.sync in self.held_for

    @property
    def reads_owed(self) -> bool:
        """Whether it is reading owed rows now: as a retry, or as an incremental run that has read its source."""
        return self.kind.sends_owed or self.resends_owed

    @property
    def resends(self) -> bool:
        """Whether it sends rows that were refused before, so that refusals alone are no sign of a wrong sync."""
        return self.reads_owed or self.unchanged > 0

    @property
    def has_steps_left(self) -> bool:
        """Whether it is published, and has yet to get through its `then`."""
        return self.phase == "published" and self.kind.reads_source and self.steps_done < len(self.snapshot.then)

    @property
    def stage(self) -> Stage:
        """What its workers' time now counts as."""
        if self.phase == "reading":
            return "moving"
        return "steps" if self.has_steps_left else "publishing"

    @property
    def scope_parameters(self) -> str:
        """The parameters that its destination uses, as JSON."""
        return self.scope[self.scope.index("{") :]

    @cached_property
    def snapshot(self) -> Sync:
        return _decoded(self.definition)

    @property
    def recalled(self) -> Recall | None:
        """What its plan made of the sync's memory. None where the sync has no use for one."""
        return recall_in(self.recall) if self.recall else None

    @property
    def fitted(self) -> Fit:
        """What `on_inexact` and `infer_types` have made of its rows so far."""
        return Fit(**json.loads(self.fit))

    @cached_property
    def bound_parameters(self) -> dict[str, Scalar]:
        return dict(json.loads(self.parameters))


@lru_cache(maxsize=32)
def _decoded(definition: str) -> Sync:
    return msgspec.json.decode(definition, type=Sync)


class RecentPast(NamedTuple):
    since_start: timedelta  # Of the latest run.
    since_end: timedelta
    failures: int  # Failed and cancelled ends, since the sync last succeeded or was applied.


# With an order, no plan reads every other sync's rows to find none.
_MAY_OWE = """coalesce((SELECT true FROM sync_owed_rows WHERE sync = d.name ORDER BY scope, identity LIMIT 1),
    (SELECT true FROM sync_dead_letters WHERE sync BETWEEN d.name AND d.name ORDER BY sync, id LIMIT 1), false)"""
# One column of JSON is read several times quicker than sixty columns, and every step of a run reads its row.
_SELECT = f"""SELECT to_json(r)::text, d.uid, created_at, ended_at, {DURATION}, {_MAY_OWE}
                FROM sync_runs r JOIN sync_definitions d ON d.name = r.sync"""
_BESIDE_THE_JSON = ("sync_uid", "created_at", "ended_at", "duration", "may_owe")


def _select(conn: Connection, condition: str, values: list[Any]) -> list[Run]:
    return [_run(*row) for row in conn.execute(f"{_SELECT} WHERE {condition}", values)]


def _run(columns: str, *others: object) -> Run:
    values = json.loads(columns)  # Not msgspec, which refuses a field name with half a surrogate pair.
    values.update(zip(_BESIDE_THE_JSON, others, strict=True))
    values.update(timesheet=Timesheet(**values["timesheet"]), kind=RunKind(values["kind"]))
    return Run(**{name: values[name] for name in Run.__struct_fields__})


def find(conn: Connection, job_run_id: str) -> Run | None:
    return next(iter(_select(conn, "r.job_run_id = %s AND r.whole_id IS NULL", [job_run_id])), None)


def get(conn: Connection, run_id: int) -> Run:
    return _select(conn, "r.id = %s", [run_id])[0]


def by_ids(conn: Connection, run_ids: list[int]) -> dict[int, Run]:
    return {run.id: run for run in _select(conn, "r.id = ANY(%s)", [run_ids])} if run_ids else {}


def lock(conn: Connection, run_id: int) -> Run:
    return _select(conn, "r.id = %s FOR NO KEY UPDATE OF r", [run_id])[0]


def of_leased_slice(conn: Connection, slice_id: int, token: int) -> Run | None:
    """The slice's run, while the slice is leased under this token."""
    condition = "r.id = (SELECT run_id FROM sync_slices WHERE id = %s AND token = %s AND state = 'leased')"
    return next(iter(_select(conn, condition, [slice_id, token])), None)


def lock_and_update(conn: Connection, run_id: int, update: str, values: Mapping[str, object]) -> Run | None:
    """Lock the run and then run an UPDATE that ends in its WHERE, as one statement. None if that met no row."""
    found = conn.execute(
        f"""
        WITH run AS ({_SELECT} WHERE r.id = %(run)s FOR NO KEY UPDATE OF r),
             updated AS ({update} AND EXISTS (TABLE run) RETURNING 1)
        SELECT * FROM run WHERE EXISTS (TABLE updated)
        """,
        {**values, "run": run_id},
    ).fetchone()
    return _run(*found) if found else None


def latest(conn: Connection, *, sync: str | None, limit: int, before: int = AFTER_EVERY_RUN) -> list[Run]:
    if sync is None:
        return _select(conn, "r.id < %s AND r.whole_id IS NULL ORDER BY r.id DESC LIMIT %s", [before, limit])
    return _select(
        conn, "r.sync = %s AND r.id < %s AND d.whole IS NULL ORDER BY r.id DESC LIMIT %s", [sync, before, limit]
    )


def in_play(conn: Connection, sync: str) -> list[Run]:
    """The sync's newest run, and its newest that reads the source. No other can be live.

    The one that was started or resumed last comes first. A verify counts only while it is live.
    """
    newest = "SELECT id FROM sync_runs WHERE sync = %s AND {} ORDER BY id DESC LIMIT 1"
    either = ", ".join(
        f"({newest.format(it)})" for it in ("status IN ('queued', 'running')", _DELIVERS, "kind = 'sync'")
    )
    return _select(conn, f"r.id IN ({either}) ORDER BY coalesce(r.resumed_after, r.id) DESC, r.id", [sync] * 3)


def last(conn: Connection, sync: str) -> Run | None:
    """The run that was started or resumed last, which is the live one if there is one."""
    return next(iter(in_play(conn, sync)), None)


def last_sync(conn: Connection, sync: str) -> Run | None:
    """The newest run that reads the source."""
    return next((run for run in in_play(conn, sync) if run.kind.reads_source), None)


def successor(conn: Connection, run: Run) -> Run | None:
    """The run that keeps this one from being resumed, if any does.

    A retry does so only to another retry. A verify does so to none but a verify, and any later run does so to that.
    """
    if run.kind.compares:
        later = "r.sync = %s AND r.id <> %s AND coalesce(r.resumed_after, r.id) >= %s ORDER BY r.id DESC LIMIT 1"
        return next(iter(_select(conn, later, [run.sync, run.id, run.id])), None)
    others = [other for other in in_play(conn, run.sync) if not other.kind.compares]
    [decisive, *_] = [other for other in others if other.kind.reads_source or run.kind.sends_owed]
    return None if decisive.id == run.id else decisive


def any_planned_since(conn: Connection, run: Run) -> bool:
    """Whether a later run of the sync was begun after this one's present read was. A verify counts once it writes."""
    query = f"""SELECT 1 FROM sync_runs WHERE sync = %s AND id > %s AND generation > %s
                   AND ({_DELIVERS} OR source_end IS NOT NULL) LIMIT 1"""
    return bool(conn.execute(query, [run.sync, run.id, run.generation]).fetchone())


def of_tables(conn: Connection, whole_id: int, *, only_failed: bool = False) -> list[Run]:
    """The runs of a whole's tables."""
    return _select(conn, f"r.whole_id = %s {'AND r.error_code IS NOT NULL' * only_failed} ORDER BY r.id", [whole_id])


def without_recall(conn: Connection, sync: str) -> list[Run]:
    """The latest reads under a memory that release 0.1.0 named: first those that published."""
    condition = """r.sync = %s AND r.recall IS NULL AND r.target <> 0 AND r.kind = 'sync'
                   ORDER BY r.phase = 'published' DESC, r.id DESC LIMIT 1000"""
    return _select(conn, condition, [sync])


def any_live(conn: Connection, job_run_ids: list[str] | None = None) -> bool:
    """Among these runs, or among all."""
    query = """SELECT 1 FROM sync_runs
                WHERE status IN ('queued', 'running') AND whole_id IS NULL
                  AND coalesce(job_run_id = ANY(%s::text[]), true) LIMIT 1"""
    return conn.execute(query, [job_run_ids]).fetchone() is not None


def is_idle(conn: Connection, sync: str) -> bool:
    return bool(conn.execute(f"SELECT 1 FROM sync_definitions d WHERE name = %s AND {IS_IDLE}", [sync]).fetchone())


def recent_past(conn: Connection, sync: str) -> RecentPast | None:
    found = conn.execute(
        """
        SELECT clock_timestamp() - max(created_at), clock_timestamp() - max(ended_at),
               coalesce(sum(times_ended) FILTER (
                   WHERE error_code IS NOT NULL AND ended_at > greatest(d.succeeded_at, d.applied_at)), 0)
          FROM sync_definitions d,
               (SELECT * FROM sync_runs WHERE sync = %(sync)s ORDER BY id DESC LIMIT %(limit)s) recent
         WHERE d.name = %(sync)s HAVING max(ended_at) IS NOT NULL
        """,
        {"sync": sync, "limit": _RUNS_LOOKED_BACK_ON},
    ).fetchone()
    return RecentPast(*found) if found else None


def create(
    conn: Connection,
    snapshot: Sync,
    job_run_id: str,
    *,
    parameters: dict[str, Scalar],
    scope: dict[str, Scalar],
    mass_delete: bool,
    kind: RunKind,
    retry_of: int | None,
    held_for: Sequence[str] = (),
) -> int | None:
    """A queued run, or None where the id is taken or a run of the sync is live. The caller has locked the sync.

    Only one that is held for its own sync can be made beside a live run.
    """
    if snapshot.name not in held_for and not is_idle(conn, snapshot.name):
        return None
    created = conn.execute(
        """
        INSERT INTO sync_runs (job_run_id, sync, definition, secrets, concurrency, parameters, scope, allow_mass_delete,
                               kind, retry_of, held_for)
        VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s) ON CONFLICT DO NOTHING RETURNING id
        """,
        [
            *(job_run_id, snapshot.name, *written_secrets.stored_form(snapshot), snapshot.concurrency),
            *(json.dumps(parameters), json.dumps(scope, sort_keys=True), mass_delete, kind, retry_of, list(held_for)),
        ],
    ).fetchone()
    return created[0] if created else None


def start(conn: Connection, run_id: int) -> None:
    conn.execute("UPDATE sync_runs SET status = 'running' WHERE id = %s AND status = 'queued'", [run_id])


def note_reads_inbox(conn: Connection, run_id: int) -> None:
    conn.execute("UPDATE sync_runs SET reads_inbox = true WHERE id = %s", [run_id])


def allow_new_destination(conn: Connection, run_id: int) -> None:
    conn.execute("UPDATE sync_runs SET to_new_destination = true WHERE id = %s", [run_id])


def note_shaping_variables(conn: Connection, run: Run, fingerprint: str) -> Run:
    conn.execute("UPDATE sync_runs SET shaping_variables = %s WHERE id = %s", [fingerprint, run.id])
    return replace(run, shaping_variables=fingerprint)


def begin_reshaping(conn: Connection, run_id: int) -> None:
    conn.execute("UPDATE sync_runs SET reshapes_owed = true WHERE id = %s", [run_id])


def note_fit(conn: Connection, run: Run, fit: Fit) -> Run:
    merged = json.dumps(msgspec.structs.asdict(run.fitted.then(fit)))
    if merged != run.fit:
        conn.execute("UPDATE sync_runs SET fit = %s WHERE id = %s", [merged, run.id])
    return replace(run, fit=merged)


def count_batch(conn: Connection, run: Run, progress: Progress, *, failed: int, staged: bool) -> Run:
    """Add a batch to the run's counts and types. Rows that did not fail are staged, or else already delivered."""
    taken = progress.read - failed
    findings = progress.findings or Findings()
    unchanged, filtered = len(findings.unchanged), len(findings.filtered)
    run = replace(
        run,
        read=run.read + progress.read + unchanged + filtered + findings.rowless,
        rowless=run.rowless + findings.rowless,
        unchanged=run.unchanged + unchanged,
        filtered=run.filtered + filtered,
        failed=run.failed + failed,
        staged=run.staged + (taken if staged else 0),
        delivered=run.delivered + (0 if staged else taken),
        expected_rows=progress.expected_rows or run.expected_rows,
        source_types=dict(merged_types(run.source_types, progress.types)),
    )
    counts = ("read", "unchanged", "filtered", "failed", "staged", "delivered", "rowless", "expected_rows")
    conn.execute(
        f"UPDATE sync_runs SET ({', '.join(counts)}, source_types) = ({'%s, ' * len(counts)}%s) WHERE id = %s",
        [*(getattr(run, name) for name in counts), json.dumps(run.source_types), run.id],
    )
    return run


def count_poison(conn: Connection, run: Run, reasons: Counter[str], *, parked: bool) -> None:
    total = reasons.total()
    conn.execute(
        """
        UPDATE sync_runs SET read = read + %s, dead_lettered = dead_lettered + %s, dropped = dropped + %s, poison = %s
         WHERE id = %s
        """,
        [total, total if parked else 0, 0 if parked else total, json.dumps(Counter(run.poison) + reasons), run.id],
    )


def count_refused_at_publishing(conn: Connection, run_id: int, rows: int) -> None:
    """Add to `failed`. A negative number takes back the refusals of an attempt that did not commit."""
    conn.execute("UPDATE sync_runs SET failed = failed + %s WHERE id = %s", [rows, run_id])


def begin_again(conn: Connection, run_id: int, *, restarts: int) -> None:
    conn.execute(
        """
        UPDATE sync_runs
           SET generation = DEFAULT, restarts = %s, phase = DEFAULT, proof = NULL, expected_rows = NULL, notices = '{}',
               staged = 0, delivered = 0, unchanged = 0, filtered = 0, failed = 0, deleted = 0, resends_owed = false,
               reshapes_owed = false, source_types = '{}', looks = 0, first_slice = 0, deletes_wait = false,
               steps_done = 0, fit = '{}', source_snapshot = NULL, rowless = 0,
               poison = CASE WHEN reads_inbox THEN poison ELSE '{}' END,
               read = CASE WHEN reads_inbox THEN dead_lettered + dropped ELSE 0 END,
               dead_lettered = CASE WHEN reads_inbox THEN dead_lettered ELSE 0 END,
               dropped = CASE WHEN reads_inbox THEN dropped ELSE 0 END
         WHERE id = %s
        """,
        [restarts, run_id],
    )


def note_recall(conn: Connection, run: Run, recall: Recall | None) -> Run:
    """Save which memory the run uses. Its ends are now known to be those of that memory."""
    memory, text = recall and recall.provenance, msgspec.json.encode(recall).decode() if recall else None
    state, key_set, target = (memory.state, memory.key_set(run.snapshot.shaping), memory.target) if memory else (0,) * 3
    noted = replace(run, recall=text, state=state, key_set=key_set, target=target, is_resumed=False)
    if noted != run:
        conn.execute(
            "UPDATE sync_runs SET (recall, state, key_set, target, is_resumed) = (%s, %s, %s, %s, false) WHERE id = %s",
            [text, state, key_set, target, run.id],
        )
    return noted


def note_proof(conn: Connection, run_id: int, proof: Proof, *, resends_owed: bool) -> None:
    query = "UPDATE sync_runs SET proof = %s, resends_owed = %s WHERE id = %s"
    conn.execute(query, [json.dumps(proof), resends_owed, run_id])


def end_reading(conn: Connection, run: Run, proof: Proof | None) -> Run:
    """Move the run on to publishing, with its proof unless that is saved. One table of many waits for the others."""
    run = replace(run, phase="staged" if run.whole_id else "publishing", proof=proof or run.proof)
    conn.execute(
        "UPDATE sync_runs SET phase = %s, proof = %s WHERE id = %s", [run.phase, json.dumps(run.proof), run.id]
    )
    return run


def begin_look(conn: Connection, run_id: int, *, first_slice: int) -> None:
    conn.execute("UPDATE sync_runs SET looks = looks + 1, first_slice = %s WHERE id = %s", [first_slice, run_id])


def put_off_deletes(conn: Connection, run_id: int) -> None:
    conn.execute("UPDATE sync_runs SET deletes_wait = true WHERE id = %s", [run_id])


def add_notice(conn: Connection, run_id: int, topic: str, sentence: str) -> None:
    """Tell a person something in the run's receipt. The sentence must quote no row, reply or secret.

    It replaces an earlier one on the same topic, so a step that is repeated after a crash says it once. A read that
    starts over drops its notices, as it does its counts.
    """
    notices = lock(conn, run_id).notices | {topic: sentence}
    conn.execute("UPDATE sync_runs SET notices = %s WHERE id = %s", [json.dumps(notices), run_id])


def remove_notice(conn: Connection, run_id: int, topic: str) -> None:
    notices = {other: sentence for other, sentence in lock(conn, run_id).notices.items() if other != topic}
    conn.execute("UPDATE sync_runs SET notices = %s WHERE id = %s", [json.dumps(notices), run_id])


def note_schema(conn: Connection, run_id: int, changes: Sequence[SchemaChange], *, gone_columns: Sequence[str]) -> None:
    query = "UPDATE sync_runs SET schema_changes = %s, gone_columns = %s WHERE id = %s"
    conn.execute(query, [json.dumps(changes), json.dumps(gone_columns), run_id])


def gone_columns(conn: Connection, sync: str) -> list[str]:
    """The columns that were known to be gone when the sync last published."""
    query = f"""SELECT gone_columns FROM sync_runs WHERE sync = %s AND phase = 'published' AND {_DELIVERS}
                 ORDER BY id DESC LIMIT 1"""
    found = conn.execute(query, [sync]).fetchone()
    return list(found[0] or ()) if found else []


def begin_publishing(conn: Connection, run_id: int) -> None:
    conn.execute("UPDATE sync_runs SET phase = 'publishing' WHERE id = %s", [run_id])


def set_deleted(conn: Connection, run_id: int, rows: int) -> None:
    conn.execute("UPDATE sync_runs SET deleted = %s WHERE id = %s", [rows, run_id])


def note_published(conn: Connection, run_id: int, *, delivered: int) -> None:
    conn.execute(
        """UPDATE sync_runs SET phase = 'published', delivered = delivered + rowless + %s
            WHERE id = %s AND phase = 'publishing'""",
        [delivered, run_id],
    )


def note_steps_done(conn: Connection, run_id: int, steps: int) -> None:
    conn.execute("UPDATE sync_runs SET steps_done = %s WHERE id = %s", [steps, run_id])


def request_cancel(conn: Connection, run_id: int) -> None:
    conn.execute("UPDATE sync_runs SET cancel_requested = true WHERE id = %(id)s OR whole_id = %(id)s", {"id": run_id})


def note_stopping(conn: Connection, run_id: int, code: str, message: str) -> None:
    query = "UPDATE sync_runs SET stopping = %s, cancel_requested = %s WHERE id = %s AND stopping IS NULL"
    conn.execute(query, [[code, message], code == "cancelled", run_id])


def stopping(conn: Connection) -> list[int]:
    query = "SELECT id FROM sync_runs WHERE status IN ('queued', 'running') AND stopping IS NOT NULL"
    return [run_id for (run_id,) in conn.execute(query)]


def count_taken(conn: Connection, run_id: int, rows: int) -> None:
    """Count rows that arrived but were never committed. A negative number takes them back."""
    conn.execute(
        "UPDATE sync_runs SET read = read + %s, delivered = delivered + %s WHERE id = %s", [rows, rows, run_id]
    )


def succeed(conn: Connection, run_id: int, *, has_differences: bool = False) -> None:
    conn.execute(
        """
        UPDATE sync_runs
           SET ended_at = clock_timestamp(),
               status = CASE WHEN %s OR failed + dead_lettered + dropped > 0 THEN 'completed_with_failures'
                             ELSE 'completed' END
         WHERE id = %s AND status = 'running' AND phase = 'published'
        """,
        [has_differences, run_id],
    )


def remove(conn: Connection, run_id: int) -> None:
    conn.execute("DELETE FROM sync_runs WHERE id = %s", [run_id])


def fail(conn: Connection, run_id: int, code: str, message: str) -> None:
    conn.execute(
        """
        UPDATE sync_runs
           SET status = %s, error_code = %s, error_message = %s, ended_at = clock_timestamp(), stopping = NULL
         WHERE id = %s AND status IN ('queued', 'running')
        """,
        ["cancelled" if code == "cancelled" else "failed", code, message, run_id],
    )


def note_end(conn: Connection, run_id: int, metered: dict[str, int]) -> None:
    query = "UPDATE sync_runs SET times_ended = times_ended + 1, metered = %s WHERE id = %s"
    conn.execute(query, [json.dumps(metered), run_id])
    conn.execute(f"NOTIFY {ENDED_CHANNEL}")


def reopen(conn: Connection, run_id: int, *, mass_delete: bool) -> None:
    conn.execute(
        """
        UPDATE sync_runs r
           SET status = 'queued', error_code = NULL, error_message = NULL, ended_at = NULL, cancel_requested = false,
               allow_mass_delete = allow_mass_delete OR %s, is_resumed = true,
               stopped_for = stopped_for + (clock_timestamp() - ended_at),
               resumed_after = (SELECT max(id) FROM sync_runs WHERE sync = r.sync)
         WHERE id = %s AND status IN ('failed', 'cancelled')
        """,
        [mass_delete, run_id],
    )
