"""The ways in which a reader of Postgres' log goes wrong in silence. Each must end in an equal copy or a failed run."""

import signal
import struct
from pathlib import Path

import psycopg
import pytest

from rowcall.connectors.postgres.log.catalog import describe
from rowcall.connectors.postgres.log.decoding import Decoder
from rowcall.connectors.shared.folding import Folder
from rowcall.records.errors import PermanentError
from rowcall.records.tables import Table
from support.change_capture import LARGE, copied, counts
from support.processes import wait_until


def test_changes_arrive_and_only_then_does_the_slot_move(project, both):
    both.fill("a", "b", "quiet")
    both.define()
    first = project.run()
    assert (counts(first), first["proof"]["ended_by"]) == ({"read": 9, "delivered": 9}, "log_marker")
    assert "max_slot_wal_keep_size" in first["notices"][0]
    [before] = both.slots()
    receipt = both.after(
        r"INSERT INTO a VALUES (4, E'tab\t line\n \\N é'), (5, NULL), (6, ''); UPDATE a SET name = 'x' WHERE id = 1",
        "UPDATE a SET name = 'y' WHERE id = 1; DELETE FROM b WHERE id = 2; UPDATE b SET id = 30 WHERE id = 3",
        "BEGIN; SAVEPOINT s; DELETE FROM a; ROLLBACK TO s; COMMIT",
    )
    assert counts(receipt) == {"read": 8, "delivered": 8, "deleted": 2}
    assert (list(receipt["tables"]), receipt["notices"]) == (["public.a", "public.b"], [])
    both.assert_equal("a", "b", "quiet")
    idle = project.run()
    assert (counts(idle), idle["tables"], idle["lag"]["seconds"] < 60) == ({}, {}, True)
    assert both.slots()[0]["confirmed_flush_lsn"] != before["confirmed_flush_lsn"]
    assert both.made() == ["public.a", "public.b", "public.quiet"]


def test_large_values_that_the_log_leaves_out(project, both):
    both.source.query(
        f"""
        CREATE TABLE docs (id int PRIMARY KEY, n int, body text);
        INSERT INTO docs SELECT n, 0, n || {LARGE} FROM generate_series(1, 6) n;
        CREATE TABLE whole AS TABLE docs; ALTER TABLE whole ADD PRIMARY KEY (id), REPLICA IDENTITY FULL;
        CREATE TABLE long_keys (id text PRIMARY KEY, n int); INSERT INTO long_keys VALUES (left({LARGE}, 2400), 0);
        """
    )
    both.define()
    project.run()
    receipt = both.after(
        "UPDATE docs SET n = 1 WHERE id = 1; UPDATE whole SET n = 1; UPDATE long_keys SET n = 1",
        f"INSERT INTO docs VALUES (7, 0, {LARGE}); UPDATE docs SET n = 1 WHERE id = 7",
        "UPDATE docs SET id = 20 WHERE id = 2; UPDATE docs SET id = 2 WHERE id = 3",
        "UPDATE docs SET id = 3 WHERE id = 20",
        "UPDATE docs SET n = 1 WHERE id = 4; DELETE FROM docs WHERE id = 4; UPDATE whole SET id = 50 WHERE id = 5",
    )
    assert receipt["notices"] == []
    both.assert_equal("docs", "whole", "long_keys")


def test_values_are_those_of_a_copy_whatever_the_readers_settings(project, both):
    both.source.query(
        f"""
        ALTER DATABASE {both.source.query("SELECT current_database() AS it")[0]["it"]} SET extra_float_digits = 0;
        CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TABLE plain (id int PRIMARY KEY, f float8, d date, t timestamptz, i interval, b bytea, j jsonb, m mood,
                            n numeric, yes boolean);
        CREATE TABLE rich (id uuid PRIMARY KEY, tags text[], price money, n int,
                           twice int GENERATED ALWAYS AS (n * 2) STORED);
        """
    )
    both.define(source={"url": both.source.url + "&options=-cDateStyle%3DSQL,DMY%20-cTimeZone%3DAsia/Tokyo"})
    project.run()
    receipt = both.after(
        r"""INSERT INTO plain VALUES (1, 0.1::float8 + 0.2, '2026-02-01', now(), '1 mon -3 sec', '\x00ff', 'null',
                                     'sad', 'NaN', true),
                                    (2, '-0', 'infinity', NULL, NULL, '', '{"a": 1.10}', NULL, 1.500, false)""",
        """INSERT INTO rich SELECT gen_random_uuid(), '[0:1]={"a,b",NULL}', 1.25, n FROM generate_series(1, 3) n""",
        "UPDATE rich SET n = 5 WHERE n = 1; DELETE FROM rich WHERE n = 2",
    )
    assert (receipt["notices"], receipt["status"]) == ([], "completed")
    for table in ("plain", "rich"):
        query = f"SET extra_float_digits = 3; SELECT t::text FROM {table} t ORDER BY id"
        texts = []
        for database in (both.source, both.destination):
            with database.connect() as conn:
                texts.append(conn.execute(query).set_result(-1).fetchall())
        assert texts[0] == texts[1]


def test_generated_columns_are_computed_as_the_table_does_and_never_for_a_delete(project, both):
    both.source.query(
        """
        CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN known_mood AS mood NOT NULL;
        CREATE TABLE a (id int PRIMARY KEY, m known_mood, n int, word text COLLATE "und-x-icu",
                        share int GENERATED ALWAYS AS (60 / coalesce(n, 0)) STORED,
                        is_early boolean GENERATED ALWAYS AS (word < 'B') STORED);
        INSERT INTO a VALUES (1, 'sad', 1, 'a'), (2, 'sad', 2, 'b');
        CREATE TABLE logged (LIKE a INCLUDING ALL)
        """
    )
    both.define(per_table={"logged": {"mode": "append"}})
    project.run()
    receipt = both.after("DELETE FROM a WHERE id = 2; UPDATE a SET n = 3; TRUNCATE logged")
    assert (counts(receipt), receipt["notices"]) == ({"read": 3, "delivered": 3, "deleted": 1}, [])
    both.assert_equal("a")


def test_a_source_in_another_encoding(project, both, logical):
    name = f"latin_{both.source.query('SELECT current_database() AS it')[0]['it']}"
    both.source.query(f"CREATE DATABASE {name} ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    both.source = logical.database(name)
    both.source.query("CREATE TABLE a (clé_unique text PRIMARY KEY, n int, body text)")
    both.source.query(f"INSERT INTO a VALUES ('ü', 0, {LARGE})")
    both.define()
    project.run()
    assert both.after("UPDATE a SET n = 1; INSERT INTO a VALUES ('ýþÿ', 2, 'ÿ')")["notices"] == []
    both.assert_equal("a")


def test_postgres_18_is_not_given_a_table_whose_whole_rows_have_a_generated_column(both):
    both.source.query(
        """CREATE TABLE a (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);
           ALTER TABLE a REPLICA IDENTITY FULL"""
    )
    with psycopg.connect(both.source.url, cursor_factory=psycopg.RawCursor) as conn:
        [table] = describe(conn, [Table(schema="public", name="a")], "none").values()
    obstacles = [table._replace(server_version=version).logged.obstacle for version in (17_00_09, 18_00_00)]
    assert obstacles == [None, "its replica identity has a generated column"]


def test_tables_that_publishing_would_harm_are_read_whole(project, both):
    both.fill("good")
    both.source.query(
        """
        CREATE TABLE keyless (n int); CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
        CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY); CREATE VIEW seen AS TABLE good;
        INSERT INTO keyless VALUES (1), (1); INSERT INTO deferred VALUES (1), (2); INSERT INTO unlogged VALUES (1)
        """
    )
    both.define()
    project.run()
    assert [it["tablename"] for it in both.source.query("TABLE pg_publication_tables")] == ["good"]
    receipt = both.after("UPDATE keyless SET n = 2; UPDATE deferred SET id = id + 1; INSERT INTO unlogged VALUES (2)")
    assert "public.unlogged: read whole and not from the log, since it is unlogged." in receipt["notices"]
    assert sum("public.keyless" in notice for notice in receipt["notices"]) == 1
    both.assert_equal("good", "keyless", "deferred", "unlogged", "seen")
    both.define(mode="append")
    assert "needs every change of public.deferred" in project.run_to_failure()["error"]["message"]


def test_what_changes_rows_without_a_word_in_the_log_leads_to_a_fresh_copy(project, both):
    both.fill("filled", "scaled", "cut", "dropped", "readded", "grown", "vacuumed", "steady")
    both.source.query(
        """
        ALTER TABLE scaled ADD n int; UPDATE scaled SET n = id;
        CREATE TYPE mood AS ENUM ('sad');
        CREATE TABLE moods (id int PRIMARY KEY, m mood); INSERT INTO moods VALUES (1, 'sad');
        CREATE TABLE parts (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
        CREATE TABLE parts_1 PARTITION OF parts FOR VALUES FROM (0) TO (10);
        CREATE TABLE parts_2 (n int, id int NOT NULL);
        ALTER TABLE parts ATTACH PARTITION parts_2 FOR VALUES FROM (10) TO (20);
        INSERT INTO parts VALUES (1, 5), (2, 6), (11, 7);
        CREATE TYPE pair AS (m mood); CREATE DOMAIN pairs AS pair[]; CREATE TYPE spot AS (x int);
        CREATE TABLE nested (id int PRIMARY KEY, p pairs); INSERT INTO nested VALUES (1, '{(sad)}');
        CREATE TABLE spots (id int PRIMARY KEY, s spot); INSERT INTO spots VALUES (1, '(1)')
        """
    )
    both.define()
    project.run()
    receipt = both.after(
        "ALTER TABLE filled ADD n int DEFAULT 7; ALTER TABLE scaled ALTER n TYPE int USING n * 100",
        "TRUNCATE cut; INSERT INTO cut VALUES (9, 'after'); ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'",
        "ALTER TABLE dropped DROP name; ALTER TABLE dropped ADD name text",
        f"ALTER PUBLICATION {both.slot} DROP TABLE readded",
        "UPDATE readded SET name = 'missed'",
        f"ALTER PUBLICATION {both.slot} ADD TABLE readded",
        "UPDATE grown SET name = 'before'; ALTER TABLE grown ADD n int; UPDATE grown SET n = 1 WHERE id = 1",
        "VACUUM FULL vacuumed",
        "ALTER TYPE spot ADD ATTRIBUTE y int",
        "CREATE TABLE late (id int PRIMARY KEY); INSERT INTO late VALUES (1); UPDATE steady SET name = 'new'",
        "UPDATE parts SET id = 12 WHERE id = 2; UPDATE parts SET n = 8 WHERE id = 11",
    )
    assert copied(receipt) == [
        "public.cut: copied afresh, since it was truncated.",
        "public.dropped, public.filled, public.moods, public.nested and public.spots: copied afresh, since its "
        "columns have changed.",
        "public.late: copied afresh, since it is new to the sync.",
        "public.readded: copied afresh, since it was out of the publication for a time.",
        "public.scaled: copied afresh, since it was rewritten.",
    ]
    both.assert_equal(*{name.removeprefix("public.") for name in both.made()} - {"nested", "spots"})
    assert both.destination.query("SELECT p, s FROM nested, spots") == [{"p": ["(blue)"], "s": "(1,)"}]
    for statement, why in (
        ("TRUNCATE parts_1", "it was truncated"),
        ("DROP TABLE parts_1; CREATE TABLE p (LIKE parts); INSERT INTO p VALUES (3, 3);"
         "ALTER TABLE parts ATTACH PARTITION p DEFAULT", "its partitions have changed"),
    ):  # fmt: skip
        assert copied(both.after(statement)) == [f"public.parts: copied afresh, since {why}."]
        both.assert_equal("parts")
    assert len(both.slots()) == 1


def test_a_slot_or_a_destination_that_is_not_as_it_was_left_leads_to_a_fresh_copy(project, both):
    both.fill("a")
    both.define()
    project.run()
    drop, create = (
        f"SELECT pg_drop_replication_slot('{both.slot}')",
        f"SELECT pg_create_logical_replication_slot('{both.slot}', 'pgoutput')",
    )
    for nth, (database, statements, why) in enumerate(
        [
            (both.source, [drop, create], "the replication slot was made anew"),
            (both.source, [drop], "the replication slot was lost"),
            (both.source, [f"DROP PUBLICATION {both.slot}"], "or its publication has changed"),
            (both.destination, ["TRUNCATE a"], "the destination's table was emptied"),
            (both.destination, ["DROP TABLE a"], "the destination's table is gone"),
        ]
    ):
        both.source.query(f"INSERT INTO a VALUES ({10 + nth}, 'in the gap')")
        for statement in statements:
            database.query(statement)
        assert why in copied(project.run())[0]
        both.assert_equal("a")


def test_a_slot_past_its_limit_and_a_promoted_server_lead_to_a_fresh_copy(project, both, logical):
    both.fill("a")
    both.define()
    project.run()
    both.source.query("DELETE FROM a WHERE id = 1")
    for statement in ("ALTER SYSTEM SET max_slot_wal_keep_size = 0", "SELECT pg_reload_conf()"):
        both.source.query(statement)

    def is_lost():
        both.source.query("SELECT pg_switch_wal(); CHECKPOINT")
        return both.slots()[0]["wal_status"] == "lost"

    wait_until(is_lost, "the slot to be lost")
    for statement in ("ALTER SYSTEM RESET max_slot_wal_keep_size", "SELECT pg_reload_conf()"):
        both.source.query(statement)
    assert "the replication slot was lost" in copied(project.run())[0]
    [directory] = both.source.query("SHOW data_directory")
    logical.crash()
    Path(directory["data_directory"], "standby.signal").touch()
    logical.process.start().wait_for_log("read-only connections")
    try:
        assert "leads to a standby" in project.run_to_failure()["error"]["message"]
    finally:
        both.source.query("SELECT pg_promote()")
    assert "restored or promoted" in copied(both.after("DELETE FROM a WHERE id = 2"))[0]
    both.assert_equal("a")


def test_a_table_that_is_rewritten_after_the_slots_snapshot_is_not_read_as_empty(project, both):
    both.fill("a")
    both.define(destination={"schema": "held"}, retry={"attempts": 50, "max_wait": "100ms"})
    with both.destination.connect(autocommit=False) as gate:
        gate.execute("CREATE SCHEMA held")
        command = project.start_command("run", project.sync, "--json")
        wait_until(lambda: both.destination.query("SELECT 1 FROM pg_locks WHERE NOT granted"), "the table's plan")
        both.source.query("ALTER TABLE a ALTER name TYPE text USING name || '!'")
        gate.rollback()
    assert counts(command.finish().receipt) == {"read": 3, "delivered": 3}
    both.assert_equal("a", schema="held")


def test_the_copy_meets_the_stream_and_commits_arrive_in_their_order(project, both):
    both.fill("a")
    both.define(mode="append")
    with both.source.connect(autocommit=False) as early:
        early.execute("CREATE TEMPORARY TABLE writing (n int)")
        command = project.start_command("run", project.sync, "--json")
        wait_until(
            lambda: both.source.query("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'transactionid'"), "the slot"
        )
        early.execute("INSERT INTO a VALUES (4, 'while the slot is made')")
    assert counts(command.finish().receipt) == {"read": 4, "delivered": 4}
    with both.source.connect(autocommit=False) as slow:
        slow.execute("INSERT INTO a VALUES (6, 'begun first')")
        assert counts(both.after("INSERT INTO a VALUES (5, 'committed first')")) == {"read": 1, "delivered": 1}
    project.run()
    assert [row["id"] for row in both.destination.query("SELECT id FROM a ORDER BY _lsn, _seq")] == [1, 2, 3, 4, 5, 6]


def test_a_commit_that_queries_cannot_see_yet_is_not_applied(project, both, logical):
    both.fill("a")
    both.define(retry={"attempts": 1})
    project.run()
    server = logical.database("postgres")
    server.query("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
    server.query("SELECT pg_reload_conf()")
    with both.source.connect() as waiting:
        try:
            wait_until(
                lambda: server.query("SHOW synchronous_standby_names")[0]["synchronous_standby_names"], "the setting"
            )
            waiting.pgconn.send_query(b"UPDATE a SET name = 'unconfirmed'")
            wait_until(
                lambda: server.query("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"), "the commit"
            )
            assert "waiting for its standby" in project.run_to_failure()["error"]["message"]
            assert both.destination.rows("a")[0]["name"] == "row 1"
        finally:
            server.query("ALTER SYSTEM RESET synchronous_standby_names")
            server.query("SELECT pg_reload_conf()")
        while waiting.pgconn.get_result():
            pass
    project.run()
    both.assert_equal("a")


def test_a_waiting_reader_keeps_answering_and_takes_a_transaction_that_spills_on_the_server(project, both):
    both.fill("a")
    settings = "&options=-clogical_decoding_work_mem%3D64kB%20-cwal_sender_timeout%3D1"
    both.define(source={"url": both.source.url + settings}, retry={"attempts": 1})
    project.run()
    command = project.start_command("run", project.sync, "--follow")
    answers = "SELECT 1 FROM pg_stat_replication JOIN pg_stat_activity USING (pid) WHERE datname = current_database()"
    wait_until(lambda: both.source.query(f"{answers} AND reply_time IS NOT NULL"), "the reader to answer")
    both.source.query("INSERT INTO a SELECT generate_series(4, 12000); UPDATE a SET name = 'new' WHERE id % 2 = 0")
    wait_until(lambda: both.destination.query("SELECT 1 FROM a WHERE id = 12000"), "the transaction")
    command.send_signal(signal.SIGINT)
    command.finish()
    both.assert_equal("a")
    spilt = "SELECT 1 FROM pg_stat_replication_slots WHERE slot_name = %s AND spill_count > 0"
    assert both.source.query(spilt, [both.slot])


def test_a_message_that_rowcall_does_not_know_fails_the_run():
    begin = b"B" + struct.pack("!QqI", 1, 0, 700)
    with pytest.raises(PermanentError, match="a kind of message that Rowcall does not know"):
        Decoder([], Folder(), bool).read([begin, b"S\0\0\0\1"], end=2)
