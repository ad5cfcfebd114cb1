import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest

from rowcall.config.sync import Endpoint, Sync
from rowcall.connectors.sql.settings import SqlSourceSettings
from rowcall.connectors.sql.source import SqlSource
from support.contexts import plain_context
from support.processes import wait_until
from support.verdicts import assert_failed, assert_whole

SOURCE = {"type": "sql", "url": "sqlite:///my shop.db"}


def fill(project, script):
    with closing(sqlite3.connect(project.file.with_name("my shop.db"))) as conn:
        conn.executescript(script)


def test_values_that_do_not_fit_their_columns_arrive_unchanged(project):
    fill(
        project,
        """CREATE TABLE "order" (id INTEGER, n INTEGER, at DATETIME, ok BOOLEAN, f REAL, b BLOB, mixed BLOB);
        INSERT INTO "order" VALUES (1, 7, '2026-03-04 10:00', 2, 0.1 + 0.2, x'00ff', x'01'),
                                   (2, 'seven', 'soon', 0, 1e-300, NULL, 'text')""",
    )
    project.define(SOURCE | {"table": "order"})

    first = {"id": 1, "n": "7", "at": "2026-03-04 10:00", "ok": 2, "f": Decimal("0.30000000000000004")}
    second = {"id": 2, "n": "seven", "at": "soon", "ok": 0, "f": Decimal("1e-300")}
    rows = [first | {"b": b"\0\xff", "mixed": "\\x01"}, second | {"b": None, "mixed": "text"}]
    assert_whole(project, project.run(), rows)


def test_a_row_that_is_filtered_out_has_no_say_in_a_columns_type(project, column_types):
    fill(project, "CREATE TABLE t (id, n); INSERT INTO t VALUES (1, 0.5), (2, 7)")
    project.define(SOURCE | {"table": "t"}, where="id > `1`")

    project.run()

    assert column_types() == {"id": "bigint", "n": "bigint"}


def test_text_that_is_not_utf8_fails_its_row_alone(project):
    bad = {1, 7, 8, 20, 21, 45}
    values = (f"({n}, CAST(x'ff' AS text))" if n in bad else f"({n}, 'é')" for n in range(1, 46))
    fill(project, f"CREATE TABLE t (id, s); INSERT INTO t VALUES {', '.join(values)}")
    project.define(SOURCE | {"table": "t"})

    counts = project.run()["counts"]

    assert (counts["read"], counts["failed"]) == (45, len(bad))
    assert project.rows() == [{"id": n, "s": "é"} for n in range(1, 46) if n not in bad]


def test_a_chunk_of_large_rows_holds_only_as_many_as_fill_it(project):
    numbers = "WITH RECURSIVE c (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT 50) SELECT n FROM c"
    fill(project, f"CREATE TABLE t AS SELECT n, hex(zeroblob(iif(n <= 30, 600000, 1))) AS s FROM ({numbers})")
    settings = SOURCE | {"table": "t"}
    end = Endpoint(id="end", type="sql", settings=settings)
    sync = Sync(name="s", workspace="", source=end, destination=end, mode="append", directory=str(project.file.parent))
    source = SqlSource(SqlSourceSettings(url=SOURCE["url"], table="t"), plain_context(sync))

    chunks = [[row["n"] for row in chunk.rows] for chunk in source.read(b"start", 1000)]

    assert chunks == [[n, n + 1, n + 2] for n in range(1, 31, 3)] + [list(range(31, 51))]


def test_an_error_after_the_first_rows_fails_the_run(project):
    fill(project, "CREATE TABLE t (id, s); INSERT INTO t VALUES (1, '1'), (2, '2'), (3, '3'), (4, '{')")
    project.define(SOURCE | {"query": "SELECT id, json(s) AS s FROM t"})

    receipt = project.run_to_failure()

    assert_failed(project, receipt, "source_refused")
    assert "malformed JSON" in receipt["error"]["message"]


def test_an_empty_table_makes_its_columns_and_later_rows_decide_their_types(project, column_types):
    fill(project, "CREATE TABLE t (id INTEGER)")
    project.define(SOURCE | {"table": "t"})
    project.run()
    assert list(column_types()) == ["id"]

    fill(project, "INSERT INTO t VALUES (1)")

    assert_whole(project, project.run(), [{"id": 1}])


def test_parameters_are_bound(project):
    fill(project, "CREATE TABLE t (id); INSERT INTO t VALUES (1), (2)")
    query = "SELECT id, :text AS [a :b], '5%?' AS c FROM t WHERE (:none IS NULL OR id = :none) AND id > :low;"
    project.define(SOURCE | {"query": query}, parameters={"text": "'; --", "none": None, "low": 1})

    assert_whole(project, project.run(), [{"id": 2, "a :b": "'; --", "c": "5%?"}])


@pytest.mark.parametrize(
    ("keys", "code", "words"),
    [
        ({"url": "sqlite:///other.db", "table": "t"}, "bad_configuration", "other.db does not exist"),
        ({"url": "nonesuch://user:hunter22@/x", "table": "t"}, "bad_configuration", "does not know"),
        ({"url": "mysql+cymysql://user:hunter22@/x", "table": "t"}, "bad_configuration", "the driver `cymysql`"),
        ({"table": "nonesuch"}, "source_refused", "no such table: nonesuch"),
        ({"query": "SELECT id, id FROM t"}, "bad_configuration", "2 columns named 'id'"),
        ({"query": "DELETE FROM t RETURNING id"}, "source_refused", "readonly"),
    ],
)
def test_a_read_that_cannot_work_fails_says_why_and_makes_no_file(project, keys, code, words):
    fill(project, "CREATE TABLE t (id); INSERT INTO t VALUES (1)")
    project.define(SOURCE | keys)

    receipt = project.run_to_failure()

    assert_failed(project, receipt, code)
    assert words in receipt["error"]["message"]
    assert "hunter22" not in str(receipt)
    assert [path.name for path in project.file.parent.glob("*.db*")] == ["my shop.db"]


def test_cancelling_a_run_ends_its_statement(project):
    fill(project, "CREATE TABLE t (id); INSERT INTO t VALUES (1)")
    endless = "WITH RECURSIVE c (n) AS (SELECT id FROM t UNION ALL SELECT n FROM c) SELECT count(*) FROM c"
    project.define(SOURCE | {"query": endless})

    def is_being_read():
        with closing(sqlite3.connect(project.file.with_name("my shop.db"), timeout=0)) as conn:
            try:
                conn.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError:
                return True
        return False

    project.command("run", project.sync, "--detach", "--job-run-id", project.sync)
    wait_until(is_being_read, "the statement to start")

    assert project.command("cancel", project.sync).returncode == 0
    wait_until(lambda: not is_being_read(), "the statement to end")
