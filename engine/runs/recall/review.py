"""A review: what is known of a memory while a run is planned, and what can follow when it no longer holds."""

from collections.abc import Callable
from copy import deepcopy

from psycopg import Connection

from ....records.errors import PermanentError
from ....records.stamps import Sighting, Stamp
from ....store import database, definitions, keys, marks, provenance, taken_rows
from ....store.memory import Memory
from ....store.provenance import Provenance, Publication
from ...worker.execution import Execution
from ..ends import destination_of, source_of, variables_in_shaping

Change = Callable[[Connection], None]

OVERTAKEN = "The sync has since run with other credentials, or without `incremental` or `changes_only`"
NAME_THE_ACCOUNT = "Give the block an `account` to say that it is the same one whatever its credentials."


class Review:
    """One run's review of its memory. `changes` are what the store must then be told, together with the `Recall`."""

    memory: Provenance  # The one that was chosen, as it will be saved.

    def __init__(self, execution: Execution, *, is_retry: bool, commit: Callable[[Change], None] | None) -> None:
        """`commit` makes a change that cannot wait for the decision. A preview has none."""
        self.execution, self.sync = execution, execution.sync
        self.is_retry, self.commit = is_retry, commit
        self.appends = self.sync.mode.appends
        self.changes: list[Change] = []
        with database.connection() as conn:
            uid = definitions.uid(conn, self.sync.name)
            self.known = provenance.of_sync(conn, self.sync.name, execution.memory.parameters)
            self.answer = provenance.answer_for(conn, self.sync.name, execution.memory.parameters)
        self.store, self.salt = (uid.hex[:16], uid.bytes) if uid else ("", b"")
        self.source = source_of(self.sync, execution.secrets, self.salt)
        self.destination = destination_of(self.sync, execution.secrets, self.salt)
        self.variables = variables_in_shaping(self.sync, execution.secrets, self.salt)
        self.sighting: Sighting | None = None
        self.rivals: list[Provenance] = []
        self.has_marks = self.has_hashes = self.is_refilled = False

    def take(self, memory: Provenance) -> None:
        self.memory = deepcopy(memory)
        self.has_marks, self.has_hashes = self.holdings(memory)

    def holdings(self, memory: Provenance) -> tuple[bool, bool]:
        """Whether the memory has marks, and whether it has hashes."""
        key_sets = [memory.key_set(hashing.shaping) for hashing in memory.hashings]
        with database.connection() as conn:
            has_marks = marks.exist(conn, memory.state, only_published=self.execution.delivery.is_staged)
            return has_marks, memory.changes_only and keys.exist(conn, self.sync.name, key_sets, with_hashes=True)

    def holds_any(self, memory: Provenance) -> bool:
        """Whether any row is known to have been delivered under the memory."""
        with database.connection() as conn:
            has_taken_rows = taken_rows.exist_under(conn, self.sync.name, memory.state)
        return has_taken_rows or any(self.holdings(memory))

    @property
    def has_any(self) -> bool:
        return self.has_marks or self.has_hashes

    def follow(self, topic: str, why: str) -> None:
        """Send everything again or, in `append`, go on."""
        if not self.appends:
            self.send_everything(topic, why)
        elif self.has_any:
            self.memory.notices[topic] = f"{why}. Rows that were appended or passed over before are not sent again."

    def send_everything(self, topic: str, why: str) -> None:
        if self.is_retry and self.appends and self.memory.has_published:
            raise PermanentError(
                "state_mismatch",
                f"{why}, so the next run appends every row, and a retry would double those that it sent. "
                f"Nothing was changed. Use `rowcall run {self.sync.arguments}`.",
            )
        if self.has_any:
            self.memory.notices[topic] = f"{why}, so everything is sent again."
        if topic == "table":
            self.memory.table = None
        self.is_refilled = True
        self.forget(hashes=True)

    def read_everything(self, why: str) -> None:
        """Forget the marks. Hashes describe the destination, and hold whatever the source."""
        self.memory.notices["source"] = f"{why}, so it is read from the beginning."
        self.forget(hashes=False)

    def forget(self, *, hashes: bool) -> None:
        memory, name = self.memory, self.sync.name
        self.has_marks = False
        self.changes.append(lambda conn: marks.forget_state(conn, memory.state))
        if hashes:
            key_sets = [memory.key_set(each) for each in (self.sync.shaping, *(h.shaping for h in memory.hashings))]
            self.has_hashes, memory.hashings = False, []
            self.changes.append(lambda conn: keys.doubt_all(conn, name, key_sets=key_sets))

    def must_not_double(self, why: str, adopt: str | None = None) -> None:
        """Fail an `append` that has delivered rows, and has nothing left to know them by."""
        is_refilled = self.is_refilled or self.sync.full_refresh or (self.sighting and self.sighting.is_empty)
        if self.appends and self.sync.remembers and not is_refilled and self.answer != "reset":
            raise self.mismatch(why, adopt=adopt)

    def mismatch(self, why: str, *, adopt: str | None, more: str = "") -> PermanentError:
        name = self.sync.arguments
        ways = [f"If {adopt}, use `rowcall state adopt {name}`."] if adopt else []
        if self.sighting and not self.sighting.is_shared:
            ways.append(f"To rebuild the table, use `rowcall run {name} --full-refresh`.")
        if not adopt and self.sync.incremental and self.sync.incremental.field:
            ways.append(f"To go on from a mark of your own, use `rowcall state set {name} MARK`.")
        ways.append(f"To append every row of the source, use `rowcall state reset {name}`.")
        outcome = "Rowcall cannot tell which rows would be doubled or missed, so nothing was changed."
        return PermanentError("state_mismatch", " ".join(filter(None, [f"{why}.", outcome, *ways, more])))

    def names(self, memory: Provenance) -> Memory:
        return self.execution.memory.named(memory, self.sync)


def discard(conn: Connection, sync: str, memory: Provenance) -> None:
    """Remove a memory from the store, whole."""
    marks.forget_state(conn, memory.state)
    key_sets = [memory.key_set(it) for it in (memory.shaping, *(h.shaping for h in memory.hashings))]
    keys.remove_sets(conn, sync, key_sets + memory.earlier_key_sets)
    provenance.remove(conn, memory.state)


def is_stamp_of(stamp: Stamp, left: Publication | None) -> bool:
    return left is not None and (stamp.store, stamp.generation) == (left.store, left.generation)
