"""Rows that stay as columns through the pipeline must make the table that dicts would. `changes_only` takes dicts."""

import pytest

from support.shop import at, counts

SHAPINGS = {
    "where": {"where": "kind == 'b' && (id > `3` || !note)"},
    "where and add": {"where": "kind == 'b'", "add": {"loud": "note && sha256(note)", "city": "place.city"}},
    "flatten": {"flatten": True, "names": "snake_case", "drop": ["place.zip"]},
    "flatten one level": {"flatten": 1, "where": "kind == 'b'"},
    "incremental": {"incremental": {"field": "changed", "start": at(minutes=30)}, "where": "kind == 'b'"},
}


def order(id):
    """Only rows of kind `a` have an object in `payload`, or a fraction in `amount`."""
    is_a = id % 3 == 0
    places = [None, {}, {"city": "Lyon", "zip": 69001, "geo": {"lat": 45.75}}, {"city": None, "geo": None}]
    row = {"id": id, "kind": "ba"[is_a], "changed": at(minutes=id), "place": places[id % 4], "fullName": f"n\t{id}\\"}
    row |= {"payload": {"deep": id} if is_a else f"text {id}", "amount": id + 0.5 if is_a else id}
    return row | ({"note": None if id % 5 == 1 else "x"} if id % 5 else {})


def table_of(project, source, keys):
    project.rename()
    project.define(source, mode="upsert", key=["id"], **keys)
    read = counts(project.run())
    query = "SELECT column_name, data_type FROM information_schema.columns WHERE table_name = %s ORDER BY 1"
    return read, project.warehouse.query(query, [project.table]), project.rows()


@pytest.mark.parametrize("shaping", SHAPINGS)
def test_from_an_api(project, shop, shaping):
    shop.rows = list(map(order, range(1, 250)))
    as_columns, as_dicts = (
        table_of(project, shop.source(), SHAPINGS[shaping] | {"changes_only": takes}) for takes in (False, True)
    )
    assert as_columns[2]
    assert as_columns == as_dicts


@pytest.mark.parametrize("shaping", SHAPINGS)
def test_from_a_table(project, shaping):
    table = f"{project.table}_source"
    places = """ARRAY[NULL, 'null', '{}', '{"city": "Lyon", "zip": 1, "geo": {"lat": 4.50}}']::jsonb[]"""
    project.warehouse.query(f"""
        CREATE TABLE {table} AS
        SELECT id, substr('abb', mod(id, 3) + 1, 1) AS kind, id::numeric AS amount, ({places})[mod(id, 4) + 1] AS place,
               '{at()}'::timestamptz + id * interval '1 minute' AS changed, (ARRAY[e'x\\n\\\\'])[mod(id, 2)] AS note
          FROM generate_series(1, 60) id;
        ALTER TABLE {table} ADD PRIMARY KEY (id)""")
    source = {"type": "postgres", "url": project.warehouse.url, "table": table}
    as_columns, as_dicts = (
        table_of(project, source, SHAPINGS[shaping] | {"changes_only": takes}) for takes in (False, True)
    )
    assert as_columns[2]
    assert as_columns == as_dicts
