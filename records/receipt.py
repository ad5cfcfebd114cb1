"""The receipt: what a run reports, the same from the command line, the API and Python."""

from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from .advice import Problem
from .schema_changes import SchemaChange

Status = Literal["queued", "running", "completed", "completed_with_failures", "failed", "cancelled"]
LIVE: tuple[Status, ...] = ("queued", "running")
SUCCEEDED: tuple[Status, ...] = ("completed", "completed_with_failures")

EndedBy = Literal[
    "live_total",
    "empty_page",
    "no_next",
    "has_more",
    "single_reply",
    "end_status",
    "repeated_page",
    "last_row",
    "empty_queue",
    "backlog",
    "log_marker",
]


class Counts(TypedDict):
    read: int
    delivered: int
    unchanged: int
    filtered: int
    failed: int
    dead_lettered: int
    dropped: int
    deleted: int


class Proof(TypedDict):
    ended_by: EndedBy
    source_total: int | None
    checks: list[str]


class Proven(NamedTuple):
    """How a read was shown to have reached its end."""

    proof: Proof
    may_have_skipped: bool = False  # Rows can shift between numbered pages unseen, where there are no seams.

    @classmethod
    def by(cls, ended_by: EndedBy) -> "Proven":
        return cls(Proof(ended_by=ended_by, source_total=None, checks=[]))

    def also(self, later: "Proven") -> "Proven":
        """The proof that holds for both of two reads."""
        first, second = self.proof, later.proof
        totals = (first["source_total"], second["source_total"])
        proof = Proof(
            ended_by=second["ended_by"],
            source_total=None if None in totals else sum(filter(None, totals)),
            checks=[check for check in first["checks"] if check in second["checks"]],
        )
        return Proven(proof, self.may_have_skipped or later.may_have_skipped)


class RunError(TypedDict):
    code: str
    message: str


class TableReceipt(TypedDict):
    status: Status
    counts: Counts
    error: RunError | None


Verdict = Literal["queued", "running", "equal", "different", "failed"]
DifferenceKind = Literal["missing", "extra", "changed"]


class Tally(TypedDict):
    compared: int  # The source's rows.
    missing: int
    extra: int
    changed: int
    owed: int
    behind: int
    repaired: NotRequired[int]  # Set for a repair: the rows that it sent or deleted.


class Difference(TypedDict):
    table: str
    record: Any  # The key. Null where the sync has none.
    kind: DifferenceKind
    columns: list[str]


class TableVerification(Tally):
    status: Verdict
    error: NotRequired[RunError]


class Verification(TableVerification):
    """What a verify found."""

    job_run_id: str
    sync: str
    tables: NotRequired[dict[str, TableVerification]]  # For a sync of many, by `schema.name`.
    differences: NotRequired[list[Difference]]  # From `rowcall.verify`, with `keys`.


class Lag(TypedDict):
    bytes: int  # Of log that the source keeps for the sync.
    seconds: float  # Since the moment of the source that the destination last came up to.


class Timing(TypedDict):
    """Seconds that add up to the time for which a run was live, and two counts."""

    reading: float
    throttled: float
    writing: float
    publishing: float
    queued: float
    requests: int
    retries: int


class Receipt(TypedDict):
    job_run_id: str
    sync: str
    status: Status
    counts: Counts
    poison: dict[str, int]
    owed: int
    proof: Proof | None
    notices: list[str]
    schema_changes: list[SchemaChange]
    error: RunError | None
    started_at: str
    ended_at: str | None
    timing: Timing | None  # None for a run that ended under release 0.1.0.
    tables: NotRequired[dict[str, TableReceipt]]  # For a sync of many, by `schema.name`.
    verification: NotRequired[Verification]  # For a verify.
    lag: NotRequired[Lag]  # For a sync with `cdc`, as it is now.
    advice: NotRequired[list[Problem]]  # For an ended run, where anything is wrong now.
    waiting: NotRequired[str]  # What a live run waits for.


class FailedRecordReport(TypedDict):
    table: NotRequired[str]  # For a sync of many.
    record: Any
    code: int | str
    reason: str
    field: NotRequired[str]
    detail: NotRequired[str]
    error: NotRequired[str]
    row: NotRequired[Any]


class FailedStepReport(TypedDict):
    step: int  # From 1.
    code: str
    error: NotRequired[str]
