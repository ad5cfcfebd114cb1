"""Lost children: rows that `unnest` made of a parent that no longer has them. An `upsert` to a table deletes them."""

from collections.abc import Iterator, Sequence

from psycopg import Connection

from ...records.destinations import Families
from ...records.identity import identity, key_row
from ...records.outcome import Family
from ...records.rows import Row, parse_json
from ...store import database, families, keys, owed
from ...store.memory import Memory
from ...store.runs import Run
from ..worker.turn import Turn


def families_of(turn: Turn) -> Families | None:
    """What the destination needs to delete them, or None where this run deletes none."""
    if not _deletes(turn):
        return None

    def pages() -> Iterator[list[Family]]:
        with database.connection() as conn:
            yield from families.pages(conn, turn.run)

    parents = ([key_row(family.parent, turn.parent_key) for family in page] for page in pages())
    children = ([row for family in page for row in parse_json(family.children)] for page in pages())
    return Families(turn.parent_key, parents, filter(None, children))


def stop_owing(conn: Connection, run: Run, turn: Turn) -> None:
    """Stop owing the lost children, so that a retry cannot bring them back."""
    for page in owed.records(conn, run) if _deletes(turn) else ():
        owed.remove(conn, run, _lost(conn, turn, page))


def forget(conn: Connection, run: Run, turn: Turn) -> None:
    """Once the run has published, forget that they were delivered, so that one that comes back is sent again."""
    if not _deletes(turn):
        return
    stop_owing(conn, run, turn)
    for page in keys.pages(conn, Memory.of(run)) if run.deleted and turn.sync.changes_only else ():
        keys.remove(conn, Memory.of(run), _lost(conn, turn, page))
    families.remove_all(conn, run.id)


def _deletes(turn: Turn) -> bool:
    return bool(turn.parent_key) and turn.run.kind.reads_source


def _lost(conn: Connection, turn: Turn, entries: Sequence[tuple[int, str]]) -> list[int]:
    """Of these keys, each an identity with its JSON, those whose parent was read without them."""
    key = turn.sync.key
    rows: dict[int, Row] = {own: key_row(record, key) for own, record in entries if record != "null"}
    parents = {own: identity(row, turn.parent_key) for own, row in rows.items()}
    found = families.children_of(conn, turn.run, list(set(parents.values())))
    present = {identity(row, key) for children in found.values() for row in parse_json(children)}
    return [own for own, parent in parents.items() if parent in found and own not in present]
