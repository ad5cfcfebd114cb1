"""A table's unique rules, as rows and keys come and go."""

import pytest

MIRROR = {"mode": "mirror", "key": ["id"], "max_failed": 1}


def users(**emails):
    return [{"id": id, "email": email} for email, id in emails.items()]


@pytest.mark.parametrize("more", ["", ", boss int, FOREIGN KEY (boss) REFERENCES t (id)"], ids=["plain", "with bosses"])
def test_a_user_comes_back_under_a_new_id(table, more):
    table.query(f"CREATE TABLE t (id int PRIMARY KEY, email varchar(9) UNIQUE{more})")
    table.load(users(ann=1, bob=2), **MIRROR)

    receipt = table.load(users(ann=1, bob=3) + users(ann=4), **MIRROR)

    assert (table.reasons(receipt), receipt["counts"]["deleted"]) == ({4: "duplicate_key"}, 1)
    assert table.rows("id, email") == [(1, "ann"), (3, "bob")]


# DuckDB takes no cascade, and does not see within a transaction that a reference has gone.
@pytest.mark.parametrize(
    "table", ["postgres", "sqlite", pytest.param("mariadb", marks=pytest.mark.services)], indirect=True
)
def test_a_row_that_an_update_frees_is_deleted_only_after_it(table):
    table.query(
        "CREATE TABLE t (id int PRIMARY KEY, email varchar(9) UNIQUE, note text, boss int,"
        " FOREIGN KEY (boss) REFERENCES t (id) ON DELETE CASCADE)",
        "INSERT INTO t VALUES (1, 'ann', NULL, NULL), (2, 'bob', 'mine', 1)",
    )
    assert table.load([{"id": 2, "email": "bob", "boss": None}], **MIRROR)["counts"]["deleted"] == 1
    assert table.rows() == [(2, "bob", "mine", None)]
