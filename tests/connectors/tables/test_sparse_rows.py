"""A row that lacks a field comes out the same whatever else its run holds."""

import random

UPSERT = {"mode": "upsert", "key": ["id"]}


def test_a_users_column_is_left_alone_row_by_row(table):
    table.query(
        "CREATE TABLE t (id int PRIMARY KEY, name varchar(9) NOT NULL, status varchar(9) DEFAULT 'new', n int)",
        "INSERT INTO t VALUES (1, 'ann', 'gold', 1), (2, 'bob', 'gold', 2), (3, 'cy', 'gold', 3)",
    )
    rows = [{"id": 1, "n": 7}, {"id": 2, "status": "lost"}, {"id": 3, "status": None}, {"id": 4, "name": "di"}]

    assert table.reasons(table.load([*rows, {"id": 5}], **UPSERT)) == {5: "null_value"}
    assert table.rows() == [(1, "ann", "gold", 7), (2, "bob", "lost", 2), (3, "cy", None, 3), (4, "di", "new", None)]
    assert table.reasons(table.load([{"id": 1, "n": 8}], **UPSERT)) == {}
    assert table.rows()[0] == (1, "ann", "gold", 8)


def test_an_appended_row_gets_the_default_for_what_it_lacks(table):
    table.query("CREATE TABLE t (id int, status varchar(9) DEFAULT 'new')")
    table.load([{"id": 1}, {"id": 2, "status": None}, {"id": 3, "status": "gold"}])
    assert table.rows() == [(1, "new"), (2, None), (3, "gold")]


def test_a_sync_nulls_only_the_columns_that_it_made(table):
    table.load([{"id": id, "name": "ann", "nick": "a"} for id in (1, 2, 3)], **UPSERT)
    first, table.project.sync = table.project.sync, f"{table.project.sync}_scores"
    table.load([{"id": 1, "score": 1}, {"id": 2, "score": 2, "name": 7}, {"id": 3, "score": 3, "name": {}}], **UPSERT)
    table.load([{"id": 3, "name": "cy"}], **UPSERT)
    table.project.sync = first
    table.load([{"id": 2, "nick": "b"}], **UPSERT)

    assert table.rows("id, name IS NULL, nick, score") == [(1, False, "a", 1), (2, True, "b", 2), (3, False, "a", None)]


def test_a_run_ends_as_if_its_rows_had_come_one_by_one(table):
    table.query("CREATE TABLE t (id int PRIMARY KEY, a int DEFAULT 0, b int, c int)")
    chance, expected = random.Random(7), {}
    for _ in range(2):
        rows = [
            {"id": chance.randrange(40)} | {name: chance.choice([None, n]) for name in chance.sample("abc", n % 3)}
            for n in range(100)
        ]
        table.load(rows, **UPSERT)
        for row in rows:
            expected.setdefault(row["id"], {"id": 0, "a": 0, "b": None, "c": None}).update(row)
        assert table.rows() == [tuple(expected[id].values()) for id in sorted(expected)]
