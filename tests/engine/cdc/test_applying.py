"""Applying changes: whole transactions, owed rows, shaping, and each mode and kind of destination."""

import json
import subprocess
import tracemalloc
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from rowcall.connectors.shared import folding
from rowcall.engine.runs.orders import order_verify, place_orders
from rowcall.records.changes import Commit
from rowcall.service import projects, runs
from rowcall.store import database
from support.change_capture import LARGE, copied, counts
from support.clouds import CLOUDS
from support.databases import statuses
from support.processes import wait_until
from support.sql_destination import Database
from support.warehouses import WAREHOUSES, warehouse_of_kind

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
TRANSFER = r"""
    \set delta random(1, 5000)
    \set aid random(1, 100)
    BEGIN;
    UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;
    UPDATE pgbench_tellers SET tbalance = tbalance + :delta WHERE tid = 1 + :aid % 10;
    UPDATE pgbench_branches SET bbalance = bbalance + :delta;
    INSERT INTO pgbench_history (delta) VALUES (:delta);
    UPDATE movers SET id = (SELECT max(id) + 1 FROM movers) WHERE id = (SELECT min(id) FROM movers);
    END;
"""
MOVERS = "SELECT origin, body FROM movers ORDER BY 1"  # Their keys keep changing, and their large values do not.
BALANCES = """
    SELECT (SELECT sum(abalance) FROM pgbench_accounts) AS a, (SELECT sum(tbalance) FROM pgbench_tellers) AS t,
           (SELECT sum(bbalance) FROM pgbench_branches) AS b, (SELECT sum(delta) FROM pgbench_history) AS h"""


def test_a_brake_on_one_table_holds_back_all_and_the_slot(project, both):
    both.fill("a", "b", rows=20)
    both.define()
    project.run()
    [before] = both.slots()
    both.source.query("DELETE FROM a; UPDATE b SET name = 'new'")
    receipt = project.run_to_failure()
    assert statuses(receipt) == {"public.a": "mass_delete", "public.b": "mass_delete"}
    assert both.destination.rows("b")[0]["name"] == "row 1"
    assert both.slots()[0]["confirmed_flush_lsn"] == before["confirmed_flush_lsn"]
    resumed = project.command("resume", receipt["job_run_id"], "--allow-mass-delete", "--json").receipt
    assert counts(resumed) == {"read": 40, "delivered": 40, "deleted": 20}
    assert both.after("INSERT INTO a VALUES (1, 'again')")["notices"] == []
    both.assert_equal("a", "b")


def test_an_owed_row_holds_nothing_up_and_never_overwrites_a_later_change(project, both):
    both.fill("a", rows=4)
    both.destination.query("CREATE TABLE copy (id int PRIMARY KEY, name text CONSTRAINT good CHECK (name <> 'bad'))")
    both.define(source={"table": "a"}, destination={"table": "copy"})
    project.run()
    receipt = both.after("UPDATE a SET name = 'bad' WHERE id < 4; UPDATE a SET name = 'fine' WHERE id = 4")
    assert (counts(receipt), receipt["owed"]) == ({"read": 4, "delivered": 1, "failed": 3}, 3)
    assert both.after("UPDATE a SET name = 'later' WHERE id = 1; DELETE FROM a WHERE id = 2")["owed"] == 1
    both.destination.query("ALTER TABLE copy DROP CONSTRAINT good")
    retried = project.command("retry", "--sync", project.sync, "--json").receipt
    assert (counts(retried), retried["owed"], retried["notices"]) == ({"read": 1, "delivered": 1}, 0, [])
    assert both.after("INSERT INTO a VALUES (5, 'next')")["notices"] == []
    assert both.destination.rows("copy") == both.source.rows("a")


def test_changes_are_shaped_and_a_row_that_leaves_where_is_deleted(project, both):
    both.fill("a")
    shaping = {"columns": {"code": "to_string(id)", "label": "name"}, "key": ["code"], "where": "name != 'hidden'"}
    both.define(**shaping)
    project.run()
    receipt = both.after(
        "UPDATE a SET name = 'hidden' WHERE id = 1; DELETE FROM a WHERE id = 2",
        "INSERT INTO a VALUES (4, 'x'), (5, 'hidden')",
    )
    assert counts(receipt) == {"read": 4, "delivered": 2, "filtered": 2, "deleted": 2}
    assert both.destination.rows("a", "code") == [{"code": "3", "label": "row 3"}, {"code": "4", "label": "x"}]
    both.define(**shaping | {"where": None})
    assert copied(project.run()) == ["public.a: copied afresh, since the sync's definition has changed."]
    assert len(both.destination.rows("a", "code")) == 4
    both.define(key=["name"])
    assert "names a deleted row only by (id)" in project.run_to_failure()["error"]["message"]


def test_a_field_that_is_dropped_or_hashed_never_enters_the_store(project, both):
    both.fill("plain", "picked", "versions")
    both.source.query(
        """ALTER TABLE plain ADD ssn text, ADD doc json; ALTER TABLE picked ADD ssn text, ADD tags text[];
           ALTER TABLE versions ADD ssn text"""
    )
    own = {"picked": {"where": "ssn != 'secret 3'", "names": "snake_case"}, "versions": {"mode": "history"}}
    (project.file.parent / ".env").write_text("NAME_SALT=a-long-enough-salt-for-hashing")
    both.define(drop=["ssn"], add={"name": "hmac(name, '${NAME_SALT}')"}, per_table=own)
    project.run()
    change = ";".join(f"UPDATE {it} SET name = 'secret', ssn = 'secret ' || id" for it in ("plain", *own))
    stored = """SELECT body FROM sync_log_changes c JOIN sync_runs r ON id = c.whole_id
                 WHERE sync = %s AND EXISTS (SELECT FROM sync_runs WHERE whole_id = r.id)"""

    def ended(order, lock):
        with both.destination.connect(autocommit=False) as gate, database.connect(project.cluster.store.url) as conn:
            gate.execute(f"LOCK plain IN {lock} MODE")
            runs.enqueue(conn, [order])
            found = wait_until(lambda: conn.execute(stored, [project.sync]).fetchall(), "the changes to be stored")
        assert [b"secret" in body for (body,) in found] == [False] * 3
        return project.command("resume", order.job_run_id, "--json").receipt

    [sync] = projects.load(project.file).select([project.sync])
    both.source.query(f"""{change}; UPDATE plain SET doc = '{{"b":  1.10}}'; UPDATE picked SET tags = '[0:0]={{a}}'""")
    verify = replace(order_verify(sync, {}, None), held_for=())  # As if the changes came just after its run.
    assert ended(verify, "ACCESS EXCLUSIVE")["verification"]["behind"] == 9
    assert counts(ended(place_orders([sync], {}, None)[0], "EXCLUSIVE"))["delivered"] == 14
    assert both.destination.query("SELECT DISTINCT doc::text FROM plain") == [{"doc": '{"b":  1.10}'}]
    assert both.destination.query("SELECT DISTINCT tags::text FROM picked") == [{"tags": "[0:0]={a}"}]
    assert project.verify()["status"] == "equal"


def test_history_marks_and_upserts(project, both):
    both.fill("versions", "marked", "kept", "logged")
    modes = {"versions": {"mode": "history"}, "kept": {"mode": "upsert"}, "logged": {"mode": "append"}}
    both.define(per_table=modes | {"marked": {"on_delete": "mark"}})
    project.run()
    both.source.query("UPDATE versions SET name = 'second' WHERE id = 1")
    both.source.query("UPDATE versions SET name = 'third' WHERE id = 1; UPDATE versions SET name = name WHERE id = 3")
    both.source.query(";".join(f"DELETE FROM {table} WHERE id = 2" for table in ("versions", "marked", "kept")))
    committed = datetime.now(UTC)
    receipt = project.run()
    assert (counts(receipt), receipt["notices"]) == ({"read": 6, "delivered": 5, "filtered": 1, "deleted": 2}, [])
    versions = both.destination.query("SELECT * FROM versions ORDER BY id, _valid_from, _valid_to")
    assert list(versions[0]) == ["id", "name", "_valid_from", "_valid_to"]
    assert [(it["name"], it["_valid_to"] is None) for it in versions] == [
        *(("row 1", False), ("second", False), ("third", True), ("row 2", False), ("row 3", True))
    ]
    assert versions[1]["_valid_from"] < versions[1]["_valid_to"] == versions[2]["_valid_from"] < committed
    assert [it["_deleted_at"] is not None for it in both.destination.rows("marked")] == [False, True, False]
    assert len(both.destination.rows("kept")) == 3
    both.source.query("INSERT INTO marked VALUES (2, 'back'); UPDATE logged SET name = 'twice in the log'")
    verified = project.command("verify", project.sync, "--json").receipt
    assert [it["_deleted_at"] for it in both.destination.rows("marked")] == [None] * 3
    assert (verified["status"], "public.logged" in verified["tables"]) == ("equal", False)


def test_a_file_gets_a_log_of_every_change(project, both):
    both.fill("a", rows=1)
    both.source.query("ALTER TABLE a ADD body text, ADD secret text")
    path = project.file.parent / "log.jsonl"
    both.define(mode="append", destination={"type": "file", "path": str(path)}, drop=["secret"], source={"table": "a"})
    project.run()
    receipt = both.after(
        "UPDATE a SET name = 'x'; UPDATE a SET id = 2",
        "TRUNCATE a; INSERT INTO a VALUES (3, 'y')",
        f"UPDATE a SET body = {LARGE}",
    )
    assert (counts(receipt), receipt["notices"]) == ({"read": 6, "delivered": 6}, [])
    receipt = both.after("UPDATE a SET name = 'lost'", "UPDATE a SET body = 'short'")
    assert "1 update arrived only as part of the row's next change" in receipt["notices"][0]
    both.after("ALTER TABLE a ADD n int DEFAULT 7")
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    assert [(row["_op"], row.get("id"), row.get("name")) for row in rows] == [
        *(("insert", 1, "row 1"), ("update", 1, "x"), ("delete", 1, None), ("insert", 2, "x")),
        *(("truncate", None, None), ("insert", 3, "y"), ("update", 3, "y"), ("update", 3, "lost")),
        *(("truncate", None, None), ("insert", 3, "lost")),
    ]
    places = [(row["_lsn"], row["_seq"]) for row in rows]
    assert places == sorted(set(places))
    assert not any("secret" in row for row in rows)


def test_a_change_log_follows_where_and_owes_each_refused_change(project, both):
    both.fill("a", rows=1)
    both.destination.query(
        "CREATE TABLE a (id int, name text CONSTRAINT good CHECK (name <> 'bad'), _op text, _lsn bigint, _seq bigint)"
    )
    both.define(mode="append", where="name == 'row 1' || name == 'bad'")
    project.run()
    receipt = both.after(
        "INSERT INTO a VALUES (2, 'hidden'); UPDATE a SET name = 'bad'", "UPDATE a SET name = 'hidden'"
    )
    assert (counts(receipt), receipt["owed"]) == ({"read": 5, "delivered": 2, "filtered": 1, "failed": 2}, 2)
    both.destination.query("ALTER TABLE a DROP CONSTRAINT good")
    assert project.command("retry", "--sync", project.sync).returncode == 0
    logged = both.destination.query("SELECT _op || ' ' || id AS it FROM a ORDER BY _lsn, _seq")
    assert [row["it"] for row in logged] == ["insert 1", "update 1", "update 2", "delete 1", "delete 2"]


def test_an_api_gets_a_change_log_in_order(project, both, receiver):
    both.fill("a", rows=1)
    both.define(
        mode="append", source={"table": "a"}, destination={"type": "http", "url": receiver.url, "batch_size": 1}
    )
    project.run()
    both.after(";".join(f"UPDATE a SET name = {n}" for n in range(20)))
    sent = [row["name"] for request in receiver.requests for row in receiver.rows_in(request)]
    assert sent == ["row 1", *map(str, range(20))]


def test_an_api_gets_each_keys_last_change(project, both, contacts):
    both.fill("a")
    both.define(source={"table": "a"}, destination=contacts.block(), key=["id"])
    project.run()
    receipt = both.after(
        "INSERT INTO a VALUES (4, 'x'), (5, 'y'); UPDATE a SET id = 10 WHERE id = 1", "DELETE FROM a WHERE id = 4"
    )
    assert counts(receipt) == {"read": 5, "delivered": 5, "deleted": 1}
    assert contacts.rows() == both.source.rows("a")
    both.after("TRUNCATE a; INSERT INTO a VALUES (2, 'alone')")
    assert contacts.rows() == both.source.rows("a")


@pytest.mark.parametrize("kind", ["sqlite", "duckdb"])
def test_another_database_takes_changes_too(project, both, kind):
    both.fill("a", "b", "versions")
    both.source.query("DELETE FROM b")
    copy = Database(kind, project.file.parent)
    both.define(destination={"type": "sql", "url": copy.url}, per_table={"versions": {"mode": "history"}})
    project.run()
    receipt = both.after(
        "UPDATE a SET id = 4 WHERE id = 1; INSERT INTO b VALUES (1, 'x'); UPDATE versions SET name = 'x' WHERE id = 1",
        "DELETE FROM a WHERE id = 2; DELETE FROM versions WHERE id < 3",
    )
    assert (counts(receipt), receipt["notices"]) == ({"read": 7, "delivered": 7, "deleted": 4}, [])
    table = "public." * (kind == "duckdb") + "versions"
    versions = copy.query(f"SELECT name FROM {table} WHERE _valid_to > _valid_from ORDER BY id, _valid_from")
    assert versions == [("row 1",), ("x",), ("row 2",)]
    assert counts(both.after("DELETE FROM b")) == {"read": 1, "delivered": 1, "deleted": 1}
    both.source.query("INSERT INTO b VALUES (2, 'for the run that verify starts')")
    verified = project.command("verify", project.sync, "--json").receipt
    assert (verified["status"], verified["compared"]) == ("equal", 4)
    both.after("INSERT INTO a SELECT generate_series(11, 20)")
    both.source.query("UPDATE a SET id = id + 100")
    assert "would delete 12 of the 12 rows" in project.run_to_failure()["error"]["message"]


@pytest.mark.services
@pytest.mark.parametrize("kind", [*WAREHOUSES, *CLOUDS])
def test_a_warehouse_takes_changes_too(project, both, kind, tmp_path, request):
    lake = warehouse_of_kind(kind, tmp_path, request.getfixturevalue)
    both.fill("a", "b")
    both.source.query("DELETE FROM b")
    both.define(destination=lake.block_for_many())
    project.run()

    receipt = both.after("UPDATE a SET id = 4 WHERE id = 1; INSERT INTO b VALUES (1, 'x'); DELETE FROM a WHERE id = 2")
    assert (counts(receipt), receipt["notices"]) == ({"read": 4, "delivered": 4, "deleted": 2}, [])
    assert sorted(lake.rows("a"), key=lambda row: row["id"]) == both.source.rows("a")
    assert counts(both.after("DELETE FROM b")) == {"read": 1, "delivered": 1, "deleted": 1}
    assert lake.rows("b") == []
    assert both.after("INSERT INTO b VALUES (2, 'y')")["notices"] == []
    assert (project.verify()["status"], lake.rows("b")) == ("equal", [{"id": 2, "name": "y"}])


@pytest.mark.services
def test_a_lake_keeps_a_change_log(project, both, tmp_path):
    lake = warehouse_of_kind("delta", tmp_path, None)
    both.fill("a", rows=1)
    both.define(destination=lake.block_for_many(), mode="append")
    project.run()

    both.after("UPDATE a SET name = 'new'", "DELETE FROM a", "TRUNCATE a")

    logged = [(it["_op"], it["id"], it["name"]) for it in sorted(lake.rows("a"), key=lambda row: row["_lsn"])]
    assert logged == [("insert", 1, "row 1"), ("update", 1, "new"), ("delete", 1, None), ("truncate", None, None)]


def test_under_pgbench_the_copy_balances_and_verify_tells_behind_from_different(project, both):
    subprocess.run(["pgbench", "--initialize", "--init-steps=dtp", "--quiet", both.source.url], check=True, **QUIET)
    both.source.query(
        """ALTER TABLE pgbench_history ADD id serial PRIMARY KEY; INSERT INTO pgbench_branches VALUES (1, 0);
           INSERT INTO pgbench_tellers SELECT n, 1, 0 FROM generate_series(1, 10) n;
           INSERT INTO pgbench_accounts SELECT n, 1, 0 FROM generate_series(1, 100) n;
           INSERT INTO pgbench_history (delta) VALUES (0)"""
    )
    both.source.query(
        f"""CREATE TABLE movers AS SELECT n AS id, n AS origin, n || {LARGE} AS body FROM generate_series(1, 5) n;
            ALTER TABLE movers ADD PRIMARY KEY (id)"""
    )
    (script := project.file.parent / "bench.sql").write_text(TRANSFER)
    both.define()
    with subprocess.Popen(["pgbench", "-n", "-T100", "-R50", "-c2", "-f", script, both.source.url], **QUIET) as bench:
        try:
            for _ in range(2):
                project.run()
                assert len(set(both.destination.query(BALANCES)[0].values())) == 1
                assert both.destination.query(MOVERS) == both.source.query(MOVERS)
            both.destination.query("UPDATE pgbench_history SET tid = 99 WHERE id = 1")
            verified = project.command("verify", project.sync, "--json").receipt
        finally:
            bench.terminate()
    assert [verified[kind] for kind in ("missing", "extra", "changed")] == [0, 0, 1]
    assert both.destination.query(BALANCES)[0]["h"] != 0


def test_changes_that_outgrow_memory_are_folded_on_disk(monkeypatch):
    monkeypatch.setattr(folding, "MOST_BYTES_IN_MEMORY", 10_000)
    folder = folding.Folder()
    folder.add(1, b"key", (partial := folding.Version(b"u", folding.LEFT_OUT, 3, b"old key")).packed, None)
    tracemalloc.start()
    for n in range(20_000):
        folder.add(0, b"%d" % (n % 5000), (b"d" if n >= 19_000 else b"u") + b"%500d" % n, Commit(1, n, 0))
    kept = sum(int(packed[1:]) >= 15_000 for packed in folder.last_versions(0, deleted=False))
    in_order = all(commit.sequence == n for n, (*_, commit) in enumerate(folder.in_order(0)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (kept, in_order, int(folder.last(0, b"7").row), peak < 500_000) == (4000, True, 15_007, True)
    assert folder.last(1, b"key") == partial
