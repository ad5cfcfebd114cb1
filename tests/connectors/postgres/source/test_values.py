import pytest

from rowcall.connectors.postgres.client import read_only
from rowcall.connectors.postgres.source.columns import describe, rows_of, selection
from rowcall.connectors.postgres.source.copying import copied, forms_of
from rowcall.connectors.shared.databases import Interrupter
from rowcall.records.json_rows import lines_as_json
from rowcall.records.rows import encoder

VALUES = {
    "smallint": ["-32768"],
    "bigint": ["9223372036854775807"],
    "boolean": ["t", "f"],
    "numeric": ["NaN", "-Infinity", "1.500", "1e-30", "0." + "0" * 30, "9" * 5000],
    "numeric(40,30)": ["0." + "123456789" * 3 + "012"],
    "real": ["-0", "0", "0.1", "NaN", "3.4028235e38", "1e-45"],
    "double precision": ["-0", "0.30000000000000004", "Infinity", "5e-324", "1e300"],
    "text": ["", "\\N", "a\tb\r\nc\\", "é😀\u2028"],
    "character varying(5)": ["a  "],
    "character(3)": ["a"],
    '"char"': ["a"],
    "bytea": ["\\x", "\\x00ff5c"],
    "date": ["infinity", "0044-03-15 BC", "2026-03-04", "5874897-12-31"],
    "timestamp without time zone": ["-infinity", "0001-01-01 01:02:03.000004 BC"],
    "timestamp(3) with time zone": ["infinity", "1800-01-01 00:00+00", "0044-03-15 12:00+02 BC"],
    "time without time zone": ["24:00:00"],
    "time with time zone": ["01:02:03.5-07:30"],
    "interval": ["P-1Y-2M3DT-4H-5M-6.000007S", "P-1DT-1H", "PT0S", "PT2562047788H"],
    "money": ["-92233720368547758.08", "1234.50"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "inet": ["10.0.0.1", "10.0.0.1/8"],
    "bit(3)": ["010"],
    "point": ["(0.30000000000000004,-0)"],
    "tsvector": ["'a b':1A c"],
    "daterange": ["empty", "[2026-03-04,infinity)"],
    "tstzrange": ['["2026-03-04 00:00+00",)'],
    "int4multirange": ["{[1,3),[5,9)}"],
    "integer[]": ["{}", "{{1,NULL},{3,4}}", "[0:1]={7,8}"],
    "text[]": ['{NULL,"NULL","a,\\"b\\\\",""}'],
    "double precision[]": ["{-0,NaN}"],
    "box[]": ["{(1,1),(0,0);(2,2),(1,1)}"],
    "json": ["null", '"null"', ' {"b": 1e2,\n "b": -0} ', '"\\u0000"', '"\\ud800"'],
    "jsonb": ["null", '"7"', "7.10", '{"a": [null, 1e-30, "\\n\\\\"]}', "[]", "true"],
    "jsonb[]": ['{"null",NULL,"[1]"}', '{{"1"},{"2"}}'],
}


def as_stored(database, table, columns):
    """Each value's binary form, which no setting affects."""
    with database.connect() as conn:
        result = conn.execute(f"SELECT {', '.join(columns)} FROM {table} ORDER BY id", binary=True).pgresult
        return {name: [result.get_value(row, n) for row in range(result.ntuples)] for n, name in enumerate(columns)}


def fill(shop, table, *, scalars_only):
    """A table of scalars is read through COPY."""
    names = [name for name in VALUES if not (scalars_only and name.endswith(("[]", "money")))]
    types = {f"c{number}": name for number, name in enumerate(names)}
    shop.query(f"CREATE TABLE {table} (id int PRIMARY KEY, {', '.join(map(' '.join, types.items()))})")
    for row in range(7):
        values = [row, *(VALUES[name][row] if row < len(VALUES[name]) else None for name in names)]
        shop.query(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(values))})", values)
    return types


def test_copied_values_decode_to_those_that_a_query_gives(project, shop):
    fill(shop, project.table, scalars_only=True)
    with read_only(shop.url, Interrupter()) as conn:
        columns = describe(conn, project.table)
        rows = [row for chunk, _, _ in copied(conn, f"TABLE {project.table}", forms_of(columns), 3) for row in chunk]
        queried = rows_of(conn.execute(selection(columns, project.table)).fetchall(), columns)
        assert rows == queried
        lines = [
            lines_as_json(chunk)
            for chunk, _, _ in copied(conn, f"TABLE {project.table}", forms_of(columns), 1)
            if chunk
        ]
        assert lines.count(None) == 1  # The row with half a surrogate pair.
        assert all(
            line is None or line == encoder.encode_lines([row]) for line, row in zip(lines, queried, strict=True)
        )


def test_an_error_in_the_midst_of_a_copy_fails_the_run(project, shop):
    shop.query(f"CREATE VIEW {project.table} AS SELECT n AS id, 1 / (9000 - n) FROM generate_series(1, 9999) n")
    project.define({"type": "postgres", "url": shop.url, "table": project.table})
    assert "22012" in project.run_to_failure()["error"]["message"]
    assert project.rows() is None


@pytest.mark.parametrize(("way", "scalars_only"), [("table", True), ("table", False), ("query", False)])
def test_every_type_and_value_crosses_exactly_into_a_new_table_and_again_into_that_table(
    project, shop, column_types, way, scalars_only
):
    types = fill(shop, project.table, scalars_only=scalars_only)
    source = {"type": "postgres", "url": shop.url, way: project.table if way == "table" else f"TABLE {project.table}"}
    project.define(source, mode="replace")

    for _ in range(2):
        assert project.run()["status"] == "completed"
        assert column_types() == {"id": "integer"} | types
        assert as_stored(project.warehouse, project.table, types) == as_stored(shop, project.table, types)


def test_domains_arrive_as_their_base_and_enums_and_composites_as_text(project, shop, column_types):
    shop.query(
        "CREATE DOMAIN price AS numeric(6,2); CREATE DOMAIN sale AS price; CREATE TYPE mood AS ENUM ('glad');"
        "CREATE TYPE pair AS (a int, b text)"
    )
    query = "SELECT 1::sale AS id, '{2}'::sale[] AS s, 'glad'::mood AS r, '{glad}'::mood[] AS m, (1, 'x y')::pair AS p"
    project.define({"type": "postgres", "url": shop.url, "query": query})

    project.run()

    assert column_types() == {"id": "numeric(6,2)", "s": "numeric(6,2)[]", "r": "text", "m": "text[]", "p": "text"}
    assert project.rows() == [{"id": 1, "s": [2], "r": "glad", "m": ["glad"], "p": '(1,"x y")'}]


def test_an_empty_source_still_makes_its_columns_and_types_outranks_it(project, shop, column_types):
    query = "SELECT 1 AS id, now() AS at WHERE false"
    project.define({"type": "postgres", "url": shop.url, "query": query}, types={"id": "text"})

    assert project.run()["status"] == "completed"
    assert column_types() == {"id": "text", "at": "timestamp with time zone"}


def test_a_narrower_column_that_exists_fails_the_rows_it_would_round(project, shop):
    project.warehouse.query(f"CREATE TABLE {project.table} (id numeric(4,1))")
    query = "SELECT unnest('{1.5,1.55}'::numeric(4,2)[]) AS id"
    project.define({"type": "postgres", "url": shop.url, "query": query})

    assert project.run()["counts"]["failed"] == 1
    assert project.rows() == [{"id": 1.5}]


def test_an_api_receives_plain_json_in_full_batches(project, shop, crm):
    query = """SELECT n AS id, 1.5::money AS m, 'NaN'::float8 AS f, 'null'::jsonb AS j, '{"a": [1]}'::json AS o,
               '{1,NULL}'::int[] AS a, date '2026-03-04' AS d FROM generate_series(1, 1250) n"""
    crm.receives(project, {"type": "postgres", "url": shop.url, "query": query}, concurrency=1)

    project.run()

    same = {"m": 1.5, "f": "NaN", "j": None, "o": {"a": [1]}, "a": [1, None], "d": "2026-03-04"}
    assert crm.rows == [{"id": number} | same for number in range(1, 1251)]
    assert [len(request.json) for request in crm.requests] == [100] * 12 + [50]


def test_converting_one_column_from_epochs_leaves_the_others_exact(project, shop):
    values = """1 AS id, 1700000000 AS at, 'null'::jsonb AS a, '{"b":  1e2}'::json AS b, '-0'::float8 AS c"""
    shop.query(f"CREATE TABLE {project.table} AS SELECT {values}")
    project.define({"type": "postgres", "url": shop.url, "table": project.table}, types={"at": "timestamptz"})
    project.run()
    held = f"SELECT extract(epoch FROM at)::int AS at, a::text, b::text, c::text FROM {project.table}"
    assert project.warehouse.query(held) == [{"at": 1700000000, "a": "null", "b": '{"b":  1e2}', "c": "-0"}]


@pytest.mark.parametrize("column", ["text", "jsonb CHECK (v = '1')"])
def test_json_that_is_too_deep_to_read_is_named_as_such(project, shop, column):
    deep = "(repeat('[', 3000) || repeat(']', 3000))::jsonb"
    shop.query(f"CREATE TABLE {project.table} AS SELECT {deep} AS v UNION ALL SELECT '1'")
    project.warehouse.query(f"CREATE TABLE {project.table} (v {column})")
    project.define({"type": "postgres", "url": shop.url, "table": project.table})
    assert project.run_to_failure()["error"]["code"] == "limit_exceeded"
