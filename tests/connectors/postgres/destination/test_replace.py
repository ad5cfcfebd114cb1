import pytest

from .loader import valued

KEYED = {"mode": "replace", "key": ["id"]}
PLAIN = "CREATE TABLE t (id int PRIMARY KEY, v int);"
PARTITIONED = (
    "CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF t DEFAULT;"
)
CHILD = (
    "INSERT INTO t VALUES (1, NULL), (2, 1);"
    "CREATE TABLE child (id int REFERENCES {} ON DELETE CASCADE); INSERT INTO child VALUES (2)"
)


def numbered(count):
    return valued(*range(count))


def test_replace_keeps_indexes_grants_and_views(loader):
    loader.load(valued(1), mode="replace")
    loader.sql("CREATE INDEX by_v ON t (v); GRANT SELECT ON t TO PUBLIC; CREATE VIEW report AS SELECT * FROM t")

    loader.load(valued(7, 8), mode="replace")

    assert loader.rows("report") == valued(7, 8)
    kept = "SELECT to_regclass('by_v')::text AS index, has_table_privilege('public', 't', 'SELECT') AS granted"
    assert loader.sql(kept) == [{"index": "by_v", "granted": True}]


@pytest.mark.parametrize(
    ("tables", "rows", "key"),
    [
        (PLAIN + CHILD.format("t"), valued(5, 6), None),
        (PLAIN + CHILD.format("t"), valued(5), ["id"]),
        (PARTITIONED + CHILD.format("t"), valued(5), ["id"]),
        (PARTITIONED + CHILD.format("part"), valued(5), ["id"]),
        (
            PLAIN + "ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES t ON DELETE CASCADE;" + CHILD.format("t"),
            [{"id": 2, "v": 1}],
            ["id"],
        ),
    ],
    ids=["no key", "a vanished key", "partitioned", "through a partition", "through a row that stays"],
)
def test_replace_never_cascades_into_another_table(loader, tables, rows, key):
    loader.sql(tables)

    error = loader.fail(rows, mode="replace", key=key)

    assert (error["code"], "refers to" in error["message"]) == ("destination_refused", True)
    assert (loader.rows(), loader.rows("child")) == (valued(None, 1), [{"id": 2}])


def test_replace_deletes_a_row_once_an_update_has_freed_it(loader):
    loader.sql(PLAIN + "ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES t ON DELETE CASCADE;" + CHILD.format("t"))

    loader.load([{"id": 2, "v": None}], **KEYED)

    assert (loader.rows(), loader.rows("child")) == ([{"id": 2, "v": None}], [{"id": 2}])


@pytest.mark.parametrize("table", [PLAIN, PARTITIONED], ids=["plain", "partitioned"])
def test_replace_updates_in_place_the_rows_that_another_table_refers_to(loader, table):
    loader.sql(table + CHILD.format("t"))
    rows = valued(0, 7, 8)[1:]

    loader.load(rows, **KEYED)

    assert (loader.rows(), loader.rows("child")) == (rows, [{"id": 2}])


def test_replace_in_place_keeps_every_row_whose_key_is_null(loader):
    loader.sql("CREATE TABLE t (id int, v int UNIQUE); CREATE TABLE child (id int REFERENCES t (v))")

    loader.load(valued(None, None, 3), mode="replace", key=["v"])

    assert loader.rows() == valued(None, None, 3)


def test_a_table_that_refers_only_to_itself_is_replaced(loader):
    loader.sql("CREATE TABLE t (id int PRIMARY KEY, v int REFERENCES t); INSERT INTO t VALUES (8, NULL), (9, 8)")

    loader.load(valued(2, None), mode="replace")

    assert loader.rows() == valued(2, None)


def test_replace_fails_rather_than_double_rows_that_a_rule_keeps(loader):
    loader.load(valued(1), mode="replace")
    loader.sql("CREATE RULE keep AS ON DELETE TO t DO INSTEAD NOTHING")

    assert "keeps old rows" in loader.fail(valued(1), mode="replace")["message"]
    assert loader.rows() == valued(1)


@pytest.mark.parametrize("bad", [-1, "x"], ids=["at publishing", "at staging"])
def test_replace_removes_nothing_when_over_a_tenth_of_the_rows_fail(loader, bad):
    loader.sql("CREATE TABLE t (id int, v int CHECK (v >= 0)); INSERT INTO t VALUES (1, 77)")

    assert loader.fail(valued(bad, bad, *range(8)), **KEYED)["code"] == "too_many_failed"
    assert loader.rows() == valued(77)
    assert loader.reasons(loader.load(valued(bad, *range(9)), **KEYED)).keys() == {1}
    assert loader.load(valued(bad, bad, *range(8)), max_failed="20%", **KEYED)["counts"]["delivered"] == 8


def test_a_resume_counts_afresh_the_rows_that_were_refused_at_publishing(loader):
    loader.sql("CREATE TABLE t (id int, v int CONSTRAINT small CHECK (v < 5) CHECK (v <> 0))")
    loader.fail(numbered(20), **KEYED)
    loader.sql("ALTER TABLE t DROP CONSTRAINT small")

    receipt = loader.resume()

    assert (loader.reasons(receipt), receipt["owed"]) == ({1: "check_violation"}, 1)
    assert loader.rows() == numbered(20)[1:]


@pytest.mark.parametrize(
    ("before", "after", "stopped"), [(1, 0, True), (101, 50, True), (102, 51, False), (100, 1, False)]
)
def test_replace_stops_before_it_empties_a_table_or_halves_a_large_one(loader, before, after, stopped):
    loader.load(numbered(before), mode="replace")
    loader.define(numbered(after), mode="replace")

    receipt = loader.project.run_to_any_end()

    assert (receipt["error"] or {}).get("code") == ("mass_delete" if stopped else None)
    assert loader.rows() == numbered(before if stopped else after)


def test_rows_refused_at_publishing_count_towards_a_mass_delete(loader):
    loader.sql("CREATE TABLE t (id int, v int CHECK (v > 0)); INSERT INTO t VALUES (1, 77)")

    assert loader.fail(valued(-1), mode="replace", max_failed="100%")["code"] == "mass_delete"
    assert loader.rows() == valued(77)


@pytest.mark.parametrize("way", ["run", "resume", "sync key"])
def test_a_mass_delete_goes_ahead_when_it_is_allowed(loader, way):
    loader.load(numbered(3), mode="replace")
    loader.fail([], mode="replace")

    if way == "run":
        receipt = loader.project.command("run", loader.project.sync, "--allow-mass-delete", "--json").receipt
    elif way == "resume":
        receipt = loader.resume("--allow-mass-delete")
    else:
        receipt = loader.load([], mode="replace", allow_mass_delete=True)

    assert (receipt["status"], loader.rows(), loader.tables()) == ("completed", [], ["t"])


@pytest.mark.parametrize(("first", "then"), [("replace", "replace"), ("append", "mirror")])
def test_a_table_that_is_published_for_replication_can_still_lose_rows(project, api, postgres, first, then):
    project.warehouse = postgres.create_database()
    project.warehouse.query("CREATE PUBLICATION everything FOR ALL TABLES")
    for mode in (first, then, then):
        del api.rows[0]
        project.define(api.source("link"), mode=mode, key=["id"])
        project.run()

    assert project.rows() == api.rows
