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


@pytest.mark.parametrize("corrected", [["basket", "line"], ["id"]], ids=["a longer key", "another key"])
def test_a_key_that_was_not_unique_can_be_corrected(table, corrected):
    rows = [{"id": id, "basket": id // 2, "line": id % 2} for id in range(100)]
    [notice] = table.load(rows, mode="upsert", key=["basket"])["notices"]
    assert (notice.startswith("50 rows shared a key"), len(table.ids())) == (True, 50)
    table.query("CREATE UNIQUE INDEX mine ON t (line, id)")
    if "basket" not in corrected:
        rows[0]["basket"] = None

    receipt = table.load(rows, mode="upsert", key=corrected)

    assert (receipt["status"], table.ids()) == ("completed", list(range(100)))
    table.query("DROP INDEX mine" + " ON t" * (table.kind == "mariadb"))  # So it was still there.


def test_an_upsert_whose_key_moves_to_a_new_column_stops_before_it_doubles_the_rows(table):
    rows = [{"id": 1, "userId": 7}]
    table.load(rows, mode="upsert", key=["userId"])

    error = table.load(rows, mode="upsert", key=["user_id"], names="snake_case")["error"]

    assert (error["code"], "--full-refresh" in error["message"], table.ids()) == ("bad_configuration", True, [1])
    table.project.run(full_refresh=True)
    table.project.run()
    assert list(table.rows("user_id")) == [(7,)]


def test_a_key_that_another_sync_uses_stays_unique(table):
    rows = [{"id": 1, "email": "ann"}, {"id": 2, "email": "bob"}]
    table.load(rows, mode="upsert", key=["email"])
    table.project.sync += "_too"
    table.load(rows, mode="upsert", key=["email"])

    receipt = table.load([{"id": 3, "email": "ann"}], mode="upsert", key=["id"])

    assert table.reasons(receipt) == ({} if table.kind == "duckdb" else {3: "duplicate_key"})  # DuckDB has no index.
