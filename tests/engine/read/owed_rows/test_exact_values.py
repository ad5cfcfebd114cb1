"""A row from Postgres that is retried arrives as one that never failed does."""

import pytest

VALUES = {
    "doc": ("jsonb", "'null'"),
    "nothing": ("jsonb", "NULL"),
    "spelt": ("json", """'{"b":  1.0e2, "a": [null], "a": "\\u00e9"}'"""),
    "zero": ("float8", "'-0'"),
    "small_zero": ("real", "'-0'"),
    "never": ("timestamptz", "'infinity'"),
    "span": ("interval", "'1 mon -2 days'"),
}
ARRAYS = {"bounded": ("int[]", "'[2:3]={7,8}'"), "docs": ("jsonb[]", """'{"null",NULL}'""")}
# Publishing refuses a row for a check, and staging for a value that the column would round.
REFUSALS = {
    "publishing": ("numeric CONSTRAINT picky CHECK (n = 1)", "DROP CONSTRAINT picky"),
    "staging": ("numeric(3, 0)", "ALTER n TYPE numeric"),
}


@pytest.mark.parametrize("refused_by", REFUSALS)
@pytest.mark.parametrize("way", ["lines", "rows", "shaped", "source"])
def test_a_retried_row_is_exact(project, way, refused_by):
    query, source, table = project.warehouse.query, f"{project.table}_in", project.table
    values = VALUES if way == "lines" else VALUES | ARRAYS  # A table with an array is not read as lines.
    declared = ", ".join(f"{name} {kind}" for name, (kind, _) in values.items())
    picky, mend = REFUSALS[refused_by]
    query(f"""
        CREATE TABLE {source} (id bigint PRIMARY KEY, n numeric, {declared});
        INSERT INTO {source} SELECT id, n, {", ".join(f"{text}::{kind}" for kind, text in values.values())}
          FROM (VALUES (1, 1), (2, 1.5)) given (id, n);
        CREATE TABLE {table} (id bigint PRIMARY KEY, n {picky}, {declared})
    """)
    project.define(
        {"type": "postgres", "url": project.warehouse.url, "table": source},
        mode="upsert",
        key=["id"],
        columns={name: name for name in ["id", "n", *values]} if way in ("shaped", "source") else None,
        keep_failed_rows="source" if way == "source" else None,
    )
    assert project.run()["owed"] == 1
    retry = ("retry", "--sync", project.sync, "--json")
    assert project.command(*retry).receipt["owed"] == 1
    query(f"ALTER TABLE {table} {mend}")
    assert project.command(*retry).receipt["owed"] == 0
    assert query(f"SELECT t::text FROM {table} t ORDER BY id") == query(f"SELECT t::text FROM {source} t ORDER BY id")
