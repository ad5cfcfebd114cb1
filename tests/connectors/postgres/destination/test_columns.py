"""Which column a field goes to, and what the table's own columns add."""

from datetime import datetime

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from rowcall.connectors.postgres.client import quoted
from rowcall.connectors.postgres.destination.layout import column_name

from .loader import valued

UPSERT = {"mode": "upsert", "key": ["id"]}
AWKWARD = "a\"b'c %s %(x)s; DROP TABLE t --\\"


def test_fields_keep_their_names_and_stay_apart(loader):
    kept = ["Code", "code", AWKWARD, "select", "t", "s", "excluded", "é" * 31, "a.b", " "]
    changed = ["n" * 69 + "a", "n" * 69 + "b", "é" * 35, "xmin", "", "_rowcall_position", "_rowcall_source"]

    for version in ("first", "second"):
        row = {"id": 1} | {field: f"{version} {field}" for field in kept + changed}
        loader.load([row], **UPSERT)

        [stored] = loader.rows()
        assert list(stored.values()) == list(row.values())
        assert list(stored)[: len(kept) + 1] == ["id", *kept]


@pytest.mark.parametrize("mode", ["append", "upsert", "replace"])
def test_awkward_names_of_schema_table_and_key_are_just_names(loader, mode):
    table = quoted(f"{mode}.{AWKWARD}", AWKWARD)
    options = {"mode": mode, "key": [AWKWARD], "destination": {"table": table}}
    loader.load([{"id": 1, AWKWARD: 1}], **options)
    loader.sql(f"ALTER TABLE {table} ADD CHECK (id < 4), ALTER {quoted(AWKWARD)} SET DEFAULT '0'")

    receipt = loader.load([{"id": n, AWKWARD: f"k{n}"} for n in (2, 3, 4)], max_failed=1, **options)

    assert loader.reasons(receipt) == {4: "check_violation"}
    assert loader.column(quoted(AWKWARD), table) == ["1", "k2", "k3"][mode == "replace" :]


@seed(1)
@settings(database=None, deadline=None)
@given(st.text(min_size=1, max_size=70), st.sets(st.text(max_size=3), min_size=2, max_size=5))
def test_column_names_fit_and_differ_where_their_fields_do(start, ends):
    names = {column_name(start * 2 + end) for end in ends}

    assert len(names) == len(ends)
    assert all(0 < len(name.encode()) <= 63 for name in names)


def test_a_users_unquoted_column_matches_its_field_in_any_case(loader):
    loader.sql("CREATE TABLE t (id int, createdAt text)")

    loader.load([{"id": 1, "createdAt": "x"}])

    assert loader.rows() == [{"id": 1, "createdat": "x"}]


def test_two_fields_never_share_a_column(loader):
    loader.sql("CREATE TABLE t (id int, code text)")

    assert loader.fail([{"id": 1, "Code": "a", "CODE": "b"}])["code"] == "new_columns"
    assert loader.fail([{"id": 1, "Code": "a", "code": "b"}])["code"] == "new_columns"
    assert loader.rows() == []


@pytest.mark.parametrize(
    ("ours", "setting", "outcome"),
    [
        (True, None, "add"),
        (True, "fail", "fail"),
        (True, "ignore", "ignore"),
        (False, None, "fail"),
        (False, "add", "add"),
        (False, "ignore", "ignore"),
    ],
)
def test_new_columns_decides_what_becomes_of_an_unknown_field(loader, ours, setting, outcome):
    if ours:
        loader.load([{"id": 0}])
    else:
        loader.sql("CREATE TABLE t (id int); INSERT INTO t VALUES (0)")
    destination = {"new_columns": setting} if setting else {}

    if outcome == "fail":
        error = loader.fail(valued(7), destination=destination)
        assert (error["code"], "'v'" in error["message"]) == ("new_columns", True)
    else:
        loader.load(valued(7), destination=destination)

    expected = {"add": [{"id": 0, "v": None}, *valued(7)], "ignore": [{"id": 0}, {"id": 1}], "fail": [{"id": 0}]}
    assert loader.rows() == expected[outcome]


def test_a_run_resumes_once_the_missing_column_is_added(loader):
    loader.sql("CREATE TABLE t (id int)")
    loader.fail(valued(7))
    loader.sql("ALTER TABLE t ADD v int")

    assert loader.resume()["status"] == "completed"
    assert loader.rows() == valued(7)


def test_too_many_fields_fail_the_run(loader):
    assert loader.fail([{f"field {n}": n} for n in range(1501)])["code"] == "limit_exceeded"


def test_a_missing_field_gets_the_default_and_null_stays_null(loader):
    loader.sql(
        "CREATE DOMAIN label AS text DEFAULT 'of the domain';"
        "CREATE TABLE t (id int, v text DEFAULT 0, w label, unsent text NOT NULL DEFAULT 'always')"
    )

    loader.load([{"id": 1, "v": "v", "w": "w"}, {"id": 2, "v": None, "w": None}, {"id": 3}])

    assert loader.column("ARRAY[v, w, unsent]") == [
        ["v", "w", "always"],
        [None, None, "always"],
        ["0", "of the domain", "always"],
    ]


def test_a_default_of_another_type_does_not_change_the_values_sent(loader):
    loader.sql("CREATE TABLE t (id bigint DEFAULT random() * 9, v timestamp DEFAULT now())")
    url = loader.database.url + "&options=-cTimeZone%3DEurope/Paris"

    loader.load([{"id": 2**53 + 1, "v": "2026-03-29 02:30:00"}], destination={"url": url})  # An hour that Paris skips.

    assert loader.rows() == [{"id": 2**53 + 1, "v": datetime(2026, 3, 29, 2, 30)}]


def test_a_generated_column_is_left_to_postgres(loader):
    loader.sql("CREATE TABLE t (id int PRIMARY KEY, v int GENERATED ALWAYS AS (id * 2) STORED)")

    for _ in range(2):
        loader.load(valued(99), **UPSERT)

    assert loader.rows() == valued(2)


def test_an_identity_column_takes_the_rows_value_or_else_its_own(loader):
    loader.sql("CREATE TABLE t (id int, v int GENERATED ALWAYS AS IDENTITY (START 100))")

    loader.load([{"id": 1, "v": 7}, {"id": 2}])

    assert loader.column("v") == [7, 100]


def test_an_upsert_of_nothing_but_an_identity_key_can_be_repeated(loader):
    loader.sql("CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY)")

    for _ in range(2):
        assert loader.reasons(loader.load([{"id": 7}], **UPSERT)) == {}

    assert loader.rows() == [{"id": 7}]


def test_a_row_that_would_change_an_identity_fails_alone(loader):
    loader.sql("CREATE TABLE t (id int PRIMARY KEY, v int GENERATED ALWAYS AS IDENTITY, note text)")
    loader.load(valued(10, 20), **UPSERT)

    receipt = loader.load([row | {"note": "new"} for row in valued(10, 21)], **UPSERT)

    assert loader.reasons(receipt) == {2: "constraint_violation"}
    assert loader.rows() == [{"id": 1, "v": 10, "note": "new"}, {"id": 2, "v": 20, "note": None}]


@pytest.mark.parametrize("mode", ["append", "upsert", "replace"])
def test_a_partitioned_table_takes_the_rows_that_have_a_partition(loader, mode):
    loader.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY LIST (id);"
        "CREATE TABLE one PARTITION OF t FOR VALUES IN (1); CREATE TABLE three PARTITION OF t FOR VALUES IN (3)"
    )

    receipt = loader.load(valued("a", "b", "c"), mode=mode, key=["id"], max_failed=1)

    assert loader.reasons(receipt) == {2: "check_violation"}
    assert (loader.column("v", "one"), loader.column("v", "three")) == (["a"], ["c"])
