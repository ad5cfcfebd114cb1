"""A schema with every awkward kind of table, copied and then followed."""

import json

import pytest

from support.databases import ODD_NAME, SHOP, SHOP_ROWS, SHOP_TABLES, statuses

CLOSE_A_STORE = """
    UPDATE customer SET invited_by = NULL WHERE invited_by IN (SELECT id FROM customer WHERE store_id = 3);
    DELETE FROM payment WHERE customer_id IN (SELECT id FROM customer WHERE store_id = 3);
    DELETE FROM customer WHERE store_id = 3;
    WITH gone AS (DELETE FROM staff WHERE store_id = 3) DELETE FROM store WHERE id = 3;
"""


@pytest.fixture
def shop(both):
    both.source.query(SHOP + SHOP_ROWS)
    return both


def test_a_schema_is_copied_and_followed_through_deletes_and_new_and_dropped_tables_and_a_new_column(project, shop):
    shop.define(destination={"schema": "copy"})
    receipt = project.run()
    shop.assert_equal(*SHOP_TABLES, schema="copy")
    assert shop.made() == sorted(f"copy.{name}" for name in SHOP_TABLES)
    assert set(statuses(receipt).values()) == {"completed"}
    assert receipt["tables"]['public."v1.2 ""it\'s"" ${HOME}"']["counts"]["delivered"] == 1
    assert receipt["counts"]["delivered"] == sum(it["counts"]["delivered"] for it in receipt["tables"].values()) == 134
    assert receipt["proof"]["checks"] == ["snapshot"]
    assert receipt["notices"] == [
        "With no primary key to go by, these tables are replaced whole: public.log and public.moods."
    ]

    shop.source.query(f"{CLOSE_A_STORE} ALTER TABLE staff ADD age smallint DEFAULT 40; DROP TABLE log")
    shop.fill("later")
    receipt = project.run()
    shop.assert_equal(*set(SHOP_TABLES) - {"log"}, "later", schema="copy")
    assert len(shop.destination.rows("copy.log", order_by=None)) == 3
    assert any(notice.startswith("The source no longer has public.log.") for notice in receipt["notices"])
    assert receipt["counts"]["deleted"] == 10 + 20 + 10 + 1 + 1
    [change] = receipt["schema_changes"]
    assert (change["table"], change["column"], change["change"]) == ("copy.staff", "age", "added")


@pytest.mark.parametrize("mode", ["mirror", "replace"])
def test_it_loads_into_the_same_schema_with_its_foreign_keys_in_place(project, shop, mode):
    shop.destination.query(SHOP)
    shop.define(mode=mode)
    receipt = project.run()
    shop.assert_equal(*SHOP_TABLES)
    assert "Left out, as views that the destination has too: public.moods." in receipt["notices"]

    # A customer comes back under a new id, and a store gets a manager who is new too.
    shop.source.query(f"""{CLOSE_A_STORE}
        INSERT INTO customer (store_id, email) VALUES (1, '2@example.com');
        INSERT INTO payment SELECT 99, '2026-05-01', max(id) FROM customer;
        INSERT INTO staff VALUES (11, 1, 'Ed'); UPDATE store SET manager_id = 11 WHERE id = 1;
        DELETE FROM staff WHERE id = 10;
        WITH again AS (INSERT INTO store VALUES (4, 40, 'west')) INSERT INTO staff VALUES (40, 4, 'Flo')""")
    assert project.run()["status"] == "completed"
    shop.assert_equal(*SHOP_TABLES)


def test_a_circle_that_the_destination_refuses_changes_none_of_its_group_and_stops_no_other(project, shop):
    shop.destination.query(f"{SHOP} ALTER TABLE staff ADD CHECK (name <> 'Cy')")
    shop.define()
    receipt = project.run_to_failure()
    assert "refer to each other in a circle" in receipt["error"]["message"]
    assert "check_violation" in receipt["error"]["message"]
    assert [shop.destination.rows(name) for name in ("store", "staff", "customer")] == [[], [], []]
    shop.assert_equal("log", ODD_NAME)
    shop.destination.query("ALTER TABLE staff DROP CONSTRAINT staff_name_check")
    assert project.command("resume", receipt["job_run_id"]).returncode == 0
    shop.assert_equal(*SHOP_TABLES)


def test_a_row_that_a_linked_table_refuses_fails_alone_and_is_retried(project, shop):
    shop.destination.query(f"""{SHOP} ALTER TABLE "Order Lines" ADD CONSTRAINT few CHECK (price <> 1.25)""")
    shop.define()
    receipt = project.run()
    assert (receipt["status"], receipt["counts"]["failed"], receipt["owed"]) == ("completed_with_failures", 2, 2)
    shop.destination.query('ALTER TABLE "Order Lines" DROP CONSTRAINT few')
    retried = project.command("retry", receipt["job_run_id"], "--json").receipt
    assert (statuses(retried), retried["counts"]["delivered"]) == ({"public.Order Lines": "completed"}, 2)
    assert retried["owed"] == 0
    shop.assert_equal(*SHOP_TABLES)


def test_it_is_copied_to_duckdb_and_to_files(project, shop):
    import duckdb

    folder = project.file.parent
    shop.define(destination={"type": "sql", "url": "duckdb:///shop.duckdb"})
    project.run()
    shop.source.query(CLOSE_A_STORE)
    project.run()
    project.rename()
    shop.define(mode="replace", destination={"type": "file", "path": "out/{schema}/{table}.parquet"})
    project.run()
    with duckdb.connect(folder / "shop.duckdb") as copy:
        copy.execute("SET TimeZone = 'UTC'")
        for name in SHOP_TABLES:
            quoted = '"' + name.replace('"', '""') + '"'
            wanted = shop.source.query(f"SELECT * FROM {quoted}")
            file = folder / "out/public" / f"{name.replace('{', '%7B').replace('}', '%7D')}.parquet"
            for found in (copy.sql(f"FROM public.{quoted}"), copy.read_parquet(str(file))):
                rows = found.to_arrow_table().to_pylist()
                rows = [
                    row | {"tags": json.loads(row["tags"])} if isinstance(row.get("tags"), str) else row for row in rows
                ]
                assert len(rows) == len(wanted), name
                assert [row for row in wanted if rows.count(row) != wanted.count(row)] == [], name
