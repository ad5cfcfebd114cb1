"""Families: each parent that a run has unnested, with the keys of the children that it has now."""

from collections.abc import Iterator, Sequence

from psycopg import Connection

from ..records.outcome import Family
from .journal import array_literal
from .planner import probed
from .runs import Run

_FAMILIES_A_PAGE = 2000


def add(conn: Connection, run: Run, position: int, families: Sequence[Family]) -> None:
    """Note a batch's families. Of a parent that comes twice, the version that the source gave last stands."""
    last = {family.identity: family for family in families}
    conn.execute(
        """
        INSERT INTO sync_families AS f SELECT %s, %s, %s, * FROM unnest(%s::bigint[], %s::text[], %s::text[])
            ON CONFLICT (run_id, generation, identity)
            DO UPDATE SET (position, children) = (excluded.position, excluded.children)
                    WHERE excluded.position >= f.position
        """,
        [
            *(run.id, run.generation, position, array_literal(list(last))),
            [family.parent for family in last.values()],
            [family.children for family in last.values()],
        ],
    )


def pages(conn: Connection, run: Run) -> Iterator[list[Family]]:
    query = """SELECT identity, parent, children FROM sync_families
                WHERE run_id = %s AND generation = %s AND identity > %s ORDER BY identity LIMIT %s"""
    after = -(2**63)
    while page := [Family(*row) for row in conn.execute(query, [run.id, run.generation, after, _FAMILIES_A_PAGE])]:
        yield page
        after = page[-1].identity


def children_of(conn: Connection, run: Run, parents: list[int]) -> dict[int, str]:
    is_the_parent = "run_id = %(run)s AND generation = %(generation)s AND identity = id"
    values = {"run": run.id, "generation": run.generation, "ids": array_literal(parents)}
    return dict(conn.execute(probed("sync_families", is_the_parent, "identity, children"), values).fetchall())


def remove_all(conn: Connection, run_id: int) -> None:
    conn.execute("DELETE FROM sync_families WHERE run_id = %s", [run_id])
