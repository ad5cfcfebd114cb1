"""A batch of rows, and what became of it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal, NamedTuple, Self

import msgspec

from .column_types import wider
from .error_text import Switch
from .poison import Poison
from .rows import Row

Reason = Literal[
    "bad_request",
    "check_violation",
    "conflict",
    "constraint_violation",
    "duplicate_key",
    "inexact_value",
    "invalid_text",
    "invalid_value",
    "missing_reference",
    "not_found",
    "null_key",
    "null_value",
    "out_of_range",
    "outside_scope",
    "refused",
    "refused_by_policy",
    "refused_by_trigger",
    "server_error",
    "too_large",
    "unconfirmed",
    "unprocessable",
    "unsendable",
]


@dataclass(frozen=True, slots=True, kw_only=True)
class Batch:
    """Rows for a staged destination."""

    rows: Sequence[Row]
    position: int  # Of the first row. Positions are unique in a run, and rise in source order.
    types: Mapping[str, str] = field(default_factory=dict)  # Postgres' names for the types that the source declares.
    # By index, rows that the engine has already refused. Only a destination that `HasColumns` is given any.
    faults: Mapping[int, "Fault"] = field(default_factory=dict)
    # About how many rows the source has. Given only if the run reads all in the order of `key`, and may start over.
    whole_rows: int | None = None

    def refusals(self, faults: Mapping[int, "Fault"]) -> list["Refusal"]:
        """The refusals, in order, for faults that are given by the row's index."""
        return [Refusal(position=self.position + i, row=self.rows[i], **faults[i]._asdict()) for i in sorted(faults)]


class Fault(NamedTuple):
    """Why a row or a batch was refused. `response` is the destination's own words, which are never logged."""

    code: int | str
    reason: Reason
    response: str = ""
    gave_up: str | None = None  # Set where the last word was Rowcall's.
    # Set where Rowcall itself knows the cause. They quote no value and no reply, so they pass no gate.
    field: str | None = None
    detail: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Refusal:
    """A final no to one row: a Fault, and whose it is."""

    position: int
    row: Row
    code: int | str
    reason: Reason
    response: str = ""
    gave_up: str | None = None
    field: str | None = None
    detail: str | None = None


class FailedRecord(msgspec.Struct, frozen=True, kw_only=True, array_like=True):
    position: int
    identity: int
    record: str  # The key, as JSON.
    code: int | str
    reason: Reason
    error: str
    suppressed_by: Switch | None
    row: str | None  # As `kept_json` gives it.
    clipped: bool = False
    field: str | None = None
    detail: str | None = None


class Reach(msgspec.Struct, frozen=True, array_like=True):
    """How far one part of an incremental read has come. A part is a `for_each` value, or 0."""

    part: int
    label: str
    mark: Decimal | None
    is_time: bool


class Seen(msgspec.Struct, frozen=True, array_like=True):
    """A row that the next run may read again."""

    part: int
    fingerprint: int
    identity: int
    cursor: Decimal | None
    is_as_read: bool = False  # Where shaping changes a row, it is also known as the source gave it.


class Rehashed(msgspec.Struct, frozen=True, array_like=True):
    """A new hash for a row that has not changed, but was hashed in another way."""

    key_set: int
    identity: int
    content: int
    record: str


class Family(msgspec.Struct, frozen=True, array_like=True):
    """A parent whose list was unnested, and the children that it has now."""

    identity: int
    parent: str  # Its key, as JSON.
    children: str  # As JSON: a row of the key's fields for each.


class Findings(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What the pipeline learnt from a batch: the rows that it held back, and what the next run must remember."""

    # Identities.
    read: list[int] = []  # As the paging guards knew the rows, where they check that no key comes twice.
    unchanged: list[int] = []
    filtered: list[int] = []
    found: list[int] = []  # The missing keys that a look has met.
    overtaken: list[int] = []  # Rows of dead letters, filtered since a later version has been sent.
    deleted: list[int] = []  # The keys that changes from a log remove,
    deleted_records: list[str] = []  # and each as JSON.
    rowless: int = 0  # How many of those changes arrive without a row: deletes, and those that were folded.
    # One for each row that goes on, where the sync keeps track of the keys that it has delivered.
    contents: list[int] = []
    records: list[str] = []
    rehashed: list[Rehashed] = []
    met_again: list[int] = []  # In a dry read: the fingerprints of remembered rows at the mark.
    families: list[Family] = []
    reaches: list[Reach] = []
    seen: list[Seen] = []
    bookmarks: list[tuple[int, str, str | None]] = []  # Part, name and value.
    ceilings: list[tuple[int, Decimal | None]] = []  # By part.
    fields: list[tuple[str, ...]] = []  # Paths that expressions name, and that a row has now been seen to have.

    def then(self, later: Self) -> Self:
        return type(self)(**{name: getattr(self, name) + getattr(later, name) for name in self.__struct_fields__})


class Fit(msgspec.Struct, kw_only=True, omit_defaults=True):
    """By column: how many values `on_inexact` or `null_values` has changed, and the evidence for `infer_types`."""

    rounded: dict[str, int] = {}
    nulled: dict[str, int] = {}
    evidence: dict[str, list[str]] = {}
    null_words: dict[str, int] = {}

    @property
    def is_empty(self) -> bool:
        return not (self.rounded or self.nulled or self.evidence or self.null_words)

    def then(self, later: "Fit") -> "Fit":
        if later.is_empty:
            return self
        evidence = {name: sorted({*self.evidence.get(name, ()), *shown}) for name, shown in later.evidence.items()}
        return Fit(
            rounded=dict(Counter(self.rounded) + Counter(later.rounded)),
            nulled=dict(Counter(self.nulled) + Counter(later.nulled)),
            evidence=self.evidence | evidence,
            null_words=dict(Counter(self.null_words) + Counter(later.null_words)),
        )


def merged_types(earlier: Mapping[str, str], later: Mapping[str, str]) -> Mapping[str, str]:
    """The types of two batches together. A field that they declare differently gets one that holds both, if any."""
    if earlier == later:
        return earlier
    pairs = ((name, earlier.get(name, kind), kind) for name, kind in later.items())
    return {**earlier, **{name: first and second and wider(first, second) for name, first, second in pairs}}


class Progress(msgspec.Struct, kw_only=True):
    """How far a batch took the read."""

    checkpoint: bytes
    read: int = 0  # The rows that go on to the destination.
    done: bool = False
    # Of the pages and cursors that must not come again. `name` is how staging areas spell the field.
    fingerprints: list[int] = msgspec.field(default_factory=list, name="marks")
    poison: list[Poison] = []  # Beside the rows that `read` counts.
    consumed: list[int] = []  # The inbox messages, or in a retry the dead letters, that these came from.
    identities: list[int] = []  # One for each row read, where the run needs them.
    new_slices: list[bytes] = []  # Checkpoints of the slices cut from the end of this one.
    share: int | None = None  # The requests that this slice keeps for itself after a cut.
    expected_rows: int | None = None
    types: Mapping[str, str] = {}  # As the source declared them, before any shaping.
    findings: Findings | None = msgspec.field(default=None, name="sifted")  # Set where the sync is transformed.
    fit: Fit = msgspec.field(default_factory=Fit)
    notices: dict[str, str] = {}  # From the source, by topic.

    @property
    def identities_read(self) -> list[int]:
        """Of the rows as paging knows them. Ask before the pipeline has seen the batch."""
        return self.findings.read if self.findings else self.identities

    def placed_poison(self, *, after: int = 0) -> list[Poison]:
        """Its poison, each with a `rows_before` that also counts this many earlier rows."""
        counts = (self.read if it.rows_before is None else min(it.rows_before, self.read) for it in self.poison)
        return [
            it if it.rows_before == after + count else msgspec.structs.replace(it, rows_before=after + count)
            for it, count in zip(self.poison, counts, strict=True)
        ]

    def then(self, later: "Progress") -> "Progress":
        return msgspec.structs.replace(
            later,
            read=self.read + later.read,
            fingerprints=self.fingerprints + later.fingerprints,
            poison=self.placed_poison() + later.placed_poison(after=self.read),
            consumed=self.consumed + later.consumed,
            identities=self.identities + later.identities,
            new_slices=self.new_slices + later.new_slices,
            share=later.share or self.share,
            types=merged_types(self.types, later.types),
            fit=self.fit.then(later.fit),
            notices=self.notices | later.notices,
            findings=self.findings.then(later.findings)
            if self.findings and later.findings
            else self.findings or later.findings,
        )


class Outcome(msgspec.Struct, frozen=True, kw_only=True):
    """All that the store learns from one batch. A transactional destination saves it beside the rows."""

    number: int
    position: int
    progress: Progress
    failed: list[FailedRecord]
