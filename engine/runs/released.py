"""The memories that release 0.1.0 stored. It named them by their addresses as written, and kept no provenance."""

from typing import NamedTuple

import msgspec
from psycopg import Connection

from ...config.masking import masked
from ...config.secrets import Secrets, without_credentials
from ...config.sync import Endpoint, Sync
from ...config.variables import Variables
from ...connectors.registry import settings_of
from ...records.ends import End
from ...records.errors import PermanentError, Side
from ...records.identity import digest
from ...records.rows import to_json
from ...store import keys, marks, runs
from ...store.memory import parameter_set
from ...store.provenance import Hashing, Provenance
from ...store.runs import Run
from ..worker.execution import Execution
from .ends import destination_of, source_of

_ELSEWHERE = End(place=0)


class Names(NamedTuple):
    state: int
    key_set: int
    target: int
    salt: int


def names(execution: Execution, sync: Sync) -> Names:
    """What the release would call the memory of this definition, with today's variables."""
    secrets = Secrets(sync, Variables(sync.directory))

    def address(side: Side, endpoint: Endpoint) -> str:
        filled = secrets.resolve_for_comparing(settings_of(side, endpoint).address())
        return endpoint.type + msgspec.json.encode(without_credentials(filled), order="sorted").decode()

    used, parameters = settings_of("destination", sync.destination).parameters_used(), execution.memory.parameters
    steering = parameter_set({name: value for name, value in execution.parameters.items() if name in used})
    target = to_json([sync.name, steering, address("destination", sync.destination)])
    sources = to_json([address("source", member.source) for member in sync.lineage])
    cursor = sync.incremental and [sync.incremental.field, sync.incremental.format]
    shared = sync.mirrors and execution.delivery.is_staged
    return Names(
        state=digest(target + parameters + sources + to_json(cursor)),
        key_set=digest(target + ("" if shared else parameters) + to_json([sync.key, sync.folds_key])),
        target=digest(target),
        salt=digest(sources + to_json(sorted(sync.types.items()))),
    )


def memories(conn: Connection, execution: Execution, salt: bytes, known: list[Provenance]) -> list[Provenance]:
    """The release's memories that this run might use, and that are not yet `known`. `salt` is the sync's uid.

    They are the one that it would have used for today's definition, and the one that its last run did use.
    """
    sync, today = execution.sync, names(execution, execution.sync)
    past = [run for run in runs.without_recall(conn, sync.name) if run.bound_parameters == execution.parameters]
    same = next((run for run in past if (run.state, run.key_set) == today[:2]), None)
    found = [of_run(execution, same, salt) if same else _provenance(execution, sync, today, salt)]
    if past and past[0] is not same:
        # Hashes outlived a change of source, and only the last run knows their salt.
        found.insert(int(marks.exist(conn, today.state)), of_run(execution, past[0], salt))
    taken = {name for memory in known for name in (memory.state, *memory.released_key_sets.values())}

    def is_unclaimed(memory: Provenance) -> bool:
        key_set = memory.key_set(memory.shaping)
        is_stored = marks.exist(conn, memory.state) or keys.exist(conn, sync.name, [key_set])
        return is_stored and not taken & {memory.state, key_set}

    return list(filter(is_unclaimed, found))


def of_run(execution: Execution, run: Run, salt: bytes) -> Provenance:
    """The provenance of the memory that one of the release's runs used."""
    sync, today = run.snapshot, execution.sync
    # A stored definition has lost the secrets that were written in it, so today's ends stand in where they may be its.
    then, now_masked = masked(sync)[0], masked(today)[0]
    if (then.source, then.parent) == (now_masked.source, now_masked.parent):
        sync = msgspec.structs.replace(sync, source=today.source, parent=today.parent)
    if then.destination == now_masked.destination:
        sync = msgspec.structs.replace(sync, destination=today.destination)
    try:
        now = names(execution, sync)
    except PermanentError:  # It used a variable that is no longer set.
        sync = msgspec.structs.replace(sync, source=today.source, parent=today.parent, destination=today.destination)
        now = names(execution, sync)
    memory = _provenance(execution, sync, Names(run.state, run.key_set, run.target, now.salt), salt)
    if sync.masked:  # Its credentials are taken to be today's, as the release would have.
        current = _provenance(execution, today, now, salt)
        memory.source = msgspec.structs.replace(memory.source, credentials=current.source.credentials)
        memory.destination = msgspec.structs.replace(memory.destination, credentials=current.destination.credentials)
    # A variable in an address has changed since. Only the hash of what it was is left.
    if now.target != run.target:
        memory.destination = _ELSEWHERE
    elif now.state != run.state:
        memory.source, memory.changes_only = _ELSEWHERE, False
    return memory


def _provenance(execution: Execution, sync: Sync, stored_as: Names, salt: bytes) -> Provenance:
    secrets = Secrets(sync, Variables(sync.directory))
    hashing = Hashing(shaping=sync.shaping.of_rows, salt=stored_as.salt, has_lines=sync.only_compares)
    return Provenance(
        state=stored_as.state,
        target=stored_as.target,
        released_key_sets={to_json([sync.key, sync.folds_key]): stored_as.key_set},
        source=source_of(sync, secrets, salt),
        destination=destination_of(sync, secrets, salt),
        shaping=sync.shaping,
        types=sync.types_digest,
        appends=sync.mode.appends,
        cursor=sync.cursor,
        changes_only=sync.changes_only,
        hashings=[hashing],
        has_published=True,
    )
