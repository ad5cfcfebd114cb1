"""What each memory of a sync was made under, and what a person has said about it. These structs are stored as JSON."""

from functools import lru_cache
from typing import Literal

import msgspec
from psycopg import Connection

from ..config.sync import Shaping
from ..records.ends import End
from ..records.identity import digest
from ..records.losses import Rule
from ..records.rows import to_json
from ..records.stamps import Sighting

Answer = Literal["adopt", "reset"]


class Hashing(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One way in which `changes_only` has hashed rows."""

    shaping: Shaping  # Without `where`, which changes no row.
    salt: int
    has_lines: bool = False  # Whether some hashes may be of COPY's lines, and not of the rows' values.


class Publication(msgspec.Struct, frozen=True, kw_only=True):
    """The stamp that a memory goes with."""

    table_id: str
    home: str
    store: str
    generation: int


class Provenance(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One memory: the names that it is stored under, and the facts that make it true."""

    state: int  # Names its marks.
    target: int  # Names where its rows go, which other sets of parameters share.
    released_key_sets: dict[str, int] = {}  # The names that release 0.1.0 gave to its key sets.
    earlier_key_sets: list[int] = []  # A mirror's, under each earlier `key`. They serve again if that key returns.
    source: End
    left_accounts: list[int] = []  # The source's earlier `account`s.
    destination: End
    shaping: Shaping
    types: int  # A hash of `types`.
    appends: bool
    cursor: tuple[str | None, str | None] | None  # The field and format of `incremental`.
    changes_only: bool
    hashings: list[Hashing] = []  # The latest first. Only `append` keeps earlier ones.
    has_published: bool = False
    read_under: int | None = None  # A hash of the shaping of the last read that was published, less `where`.
    table: Publication | None = None
    notices: dict[str, str] = {}  # By topic. Each run repeats them until one has published.
    is_overtaken: bool = False
    variables: str = ""  # A fingerprint of the values of the variables in its expressions.
    on_inexact: dict[str, Rule] = {}
    cell_kinds: dict[str, str] = {}  # What each field of a CSV file or sheet was read as, which decides its hash.

    def key_set(self, shaping: Shaping) -> int:
        key = to_json([shaping.key, shaping.folds_key])
        return self.released_key_sets.get(key) or digest(f"{self.state} {key}")


class Recall(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a run's plan made of the sync's memory."""

    provenance: Provenance
    relies: bool  # Whether the run holds back rows on the strength of it.
    sighting: Sighting | None = None
    rivals: list[int] = []  # The key sets that were delivered to this address under other credentials.
    replaces: Provenance | None = None  # The memory that a full refresh ends once it has published.
    stamped: Publication | None = None  # Set just before the destination commits.


@lru_cache(maxsize=64)
def recall_in(text: str) -> Recall:
    return msgspec.json.decode(text, type=Recall)


def of_sync(conn: Connection, sync: str, parameters: str) -> list[Provenance]:
    """The sync's memories under these parameters, one for each destination, the latest used first."""
    found = conn.execute(
        "SELECT facts, is_overtaken FROM sync_provenance WHERE sync = %s AND parameters = %s ORDER BY used_in DESC",
        [sync, parameters],
    )
    return [msgspec.structs.replace(_decoded(facts), is_overtaken=is_overtaken) for facts, is_overtaken in found]


def under_other_parameters(conn: Connection, sync: str, parameters: str) -> list[tuple[str, Provenance]]:
    """The latest of the sync's other memories, each with its parameters."""
    query = """SELECT parameters, facts FROM sync_provenance
                WHERE sync = %s AND parameters <> %s ORDER BY used_in DESC LIMIT 100"""
    return [(others, _decoded(facts)) for others, facts in conn.execute(query, [sync, parameters])]


def save(conn: Connection, sync: str, parameters: str, generation: int, provenance: Provenance) -> None:
    conn.execute(
        """
        INSERT INTO sync_provenance VALUES (%s, %s, %s, %s, false, %s)
            ON CONFLICT (state) DO UPDATE SET (used_in, is_overtaken, facts) = (excluded.used_in, false, excluded.facts)
        """,
        [provenance.state, sync, parameters, generation, msgspec.json.encode(provenance).decode()],
    )


def remove(conn: Connection, state: int) -> None:
    conn.execute("DELETE FROM sync_provenance WHERE state = %s", [state])


def note_overtaken(conn: Connection, sync: str) -> None:
    conn.execute("UPDATE sync_provenance SET is_overtaken = true WHERE sync = %s AND NOT is_overtaken", [sync])


def parameter_sets(conn: Connection, sync: str) -> set[str]:
    query = "SELECT parameters FROM sync_provenance WHERE sync = %s"
    return {parameters for (parameters,) in conn.execute(query, [sync])}


def answer_for(conn: Connection, sync: str, parameters: str) -> Answer | None:
    query = "SELECT answer FROM sync_answers WHERE sync = %s AND parameters = %s"
    return next((answer for (answer,) in conn.execute(query, [sync, parameters])), None)


def set_answer(conn: Connection, sync: str, parameters: str, answer: Answer | None) -> None:
    conn.execute("DELETE FROM sync_answers WHERE sync = %s AND parameters = %s", [sync, parameters])
    if answer:
        conn.execute("INSERT INTO sync_answers VALUES (%s, %s, %s)", [sync, parameters, answer])


def _decoded(facts: str) -> Provenance:
    return msgspec.json.decode(facts, type=Provenance)
