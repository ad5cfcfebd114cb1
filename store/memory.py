"""The names under which a sync's memory of earlier runs is stored, and the fields that it is known to have."""

import json
from dataclasses import dataclass, replace
from typing import Any, Self

from psycopg import Connection

from ..config.sync import Sync
from ..records.identity import digest
from ..records.rows import Scalar
from .provenance import Hashing, Provenance
from .runs import Run

PREVIEW = 2**62  # In place of a generation, for a read that writes nothing.


def parameter_set(parameters: dict[str, Scalar]) -> str:
    return json.dumps(parameters, sort_keys=True)


def state_by_hand(sync: str, parameters: str) -> int:
    """The name of a mark that a person has set. It holds for whichever addresses the next run resolves."""
    return digest(f"{sync}\0{parameters}")


@dataclass(frozen=True, slots=True, kw_only=True)
class Memory:
    """Names one sync's marks and key set, for one set of parameters and one destination."""

    sync: str
    parameters: str
    generation: int
    state: int = 0  # Names the marks, seen rows and bookmarks.
    key_set: int = 0  # Names the delivered keys.
    target: int = 0  # Names where the rows go.
    provenance: Provenance | None = None
    starts_afresh: bool = False  # Whether even a mark that was set by hand is passed over.

    @classmethod
    def of(cls, run: Run) -> Self:
        memory = cls(sync=run.sync, parameters=parameter_set(run.bound_parameters), generation=run.generation)
        memory = replace(memory, state=run.state, key_set=run.key_set, target=run.target)
        return memory.named(run.recalled.provenance, run.snapshot) if run.recalled else memory

    def named(self, provenance: Provenance, sync: Sync) -> Self:
        """The names of the memory that has this provenance."""
        named = replace(self, state=provenance.state, target=provenance.target, provenance=provenance)
        return replace(named, key_set=provenance.key_set(sync.shaping), starts_afresh=sync.full_refresh)

    def under(self, hashing: Hashing) -> Self:
        """With the key set that holds the hashes which were made this way."""
        assert self.provenance
        return replace(self, key_set=self.provenance.key_set(hashing.shaping))

    @property
    def hashings(self) -> list[Hashing]:
        """The ways in which `changes_only` has hashed its rows, today's first."""
        return self.provenance.hashings if self.provenance else []

    @property
    def is_preview(self) -> bool:
        return self.generation == PREVIEW

    def blank(self) -> Self:
        return replace(self, state=0, key_set=0, provenance=None)

    def values(self, **more: Any) -> dict[str, Any]:
        """The named values for a query."""
        named = {name: getattr(self, name) for name in self.__dataclass_fields__}
        by_hand = 0 if self.starts_afresh else state_by_hand(self.sync, self.parameters)
        return named | {"owner": digest(self.sync), "by_hand": by_hand} | more


def known_fields(conn: Connection, sync: str) -> set[tuple[str, ...]]:
    """The paths that the sync's expressions name and that some row has had, so that they are not misspelt."""
    return {tuple(path) for (path,) in conn.execute("SELECT path FROM sync_known_fields WHERE sync = %s", [sync])}


def add_known_fields(conn: Connection, sync: str, paths: list[tuple[str, ...]]) -> None:
    query = "INSERT INTO sync_known_fields VALUES (%s, %s) ON CONFLICT DO NOTHING"
    conn.cursor().executemany(query, [(sync, list(path)) for path in paths])
