"""Tables that foreign keys link, published in one transaction."""

import subprocess
import sys

import pytest

from rowcall.connectors.capabilities import Member
from rowcall.connectors.shared import connections
from rowcall.connectors.sql.settings import SqlDestinationSettings
from rowcall.records.errors import PermanentError
from rowcall.records.tables import Table
from support.processes import wait_until
from support.project import QUICK_RETRY
from support.sql_destination import Database, Judge, Vetoed

CHAIN = [
    "CREATE TABLE a (id integer PRIMARY KEY, v varchar(9) UNIQUE)",
    "CREATE TABLE b (id integer PRIMARY KEY, a integer, v varchar(9) CHECK (v <> 'bad'),"
    " FOREIGN KEY (a) REFERENCES a (id) {rule})",
    "CREATE TABLE c (id integer PRIMARY KEY, b integer, FOREIGN KEY (b) REFERENCES b (id) {rule})",
]
FIRST = {"c": [(1, 1), (2, 2)], "b": [(1, 1, "x"), (2, 2, "y")], "a": [(1, "one"), (2, "two")]}
FIELDS = {"a": ("id", "v"), "b": ("id", "a", "v"), "c": ("id", "b"), "p": ("id", "q"), "q": ("id", "p", "boss")}


@pytest.fixture(params=["sqlite", pytest.param("mariadb", marks=pytest.mark.services)])
def strict_db(request, tmp_path):
    """A database that can delete a row together with those that refer to it."""
    return request.getfixturevalue("mariadb") if request.param == "mariadb" else Database("sqlite", tmp_path)


def publish(db, tables, mode, judges=None, **modes):
    """Publishes the tables together, and then again as after a crash. Returns the reasons for refused rows."""
    opened, members = [], []
    for name, rows in tables.items():
        of_many = {"staging_id": name, "of": Table(schema="main", name=name), "mode": modes.get(name, mode)}
        destination, staged, _ = db.stage(
            [dict(zip(FIELDS[name], row, strict=True)) for row in rows], table=name, **of_many
        )
        judge = (judges or {}).get(name) or Judge()
        opened.append(destination)
        members.append(Member(SqlDestinationSettings(url=db.url, table=name), db.context, staged, judge))
    for token in (1, 2):
        opened[0].publish_together(token, members)
    for destination in opened:
        destination.clean_up()
    return [refusal.reason for member in members for refusal in member.judge.refusals]


def held(db, names="cba"):
    return {name: db.query(f"SELECT * FROM {name} ORDER BY id") for name in names}


def filled(db, rule=""):
    db.query(*(sql.format(rule=rule) for sql in CHAIN))
    assert publish(db, FIRST, "upsert") == []
    assert held(db) == FIRST


def test_parents_go_first_a_bad_row_fails_alone_and_a_brake_stops_all(db):
    filled(db)
    assert [(it.name, it.refers_to[0][1]) for it in db.open().list_tables() if it.refers_to] == [("b", "a"), ("c", "b")]
    more = {"c": [(1, 1), (2, 2), (3, 3)], "b": [(1, 1, "new"), (2, 2, "y"), (3, 3, "z")], "a": [*FIRST["a"], (3, "3")]}
    with pytest.raises(Vetoed):
        publish(db, more, "upsert", {"c": Judge(veto=lambda judge: judge.sighting and judge.sizes)})
    assert held(db) == FIRST
    assert publish(db, more | {"b": [*more["b"], (4, 3, "bad")]}, "upsert") == ["check_violation"]
    assert held(db) == more
    assert publish(db, more | {"c": more["c"][:2]}, "mirror") == []
    assert held(db) == more | {"c": more["c"][:2]}


@pytest.mark.parametrize("rule", ["", "ON DELETE CASCADE"])
def test_rows_go_children_first_and_nothing_cascades_into_a_row_that_stays(strict_db, rule):
    db = strict_db
    filled(db, rule)
    # A row comes back under a new key with its unique value. The row of `c` below it is kept, and not sent again.
    moved = {"c": [], "b": [(2, 3, "y")], "a": [(3, "two")]}
    assert publish(db, moved, "mirror", {"c": Judge(keep=[{"id": 2}])}) == []
    assert held(db) == moved | {"c": [(2, 2)]}
    with pytest.raises(PermanentError, match="table c would refer to rows that b does not have"):
        publish(db, moved | {"b": [(5, 3, "y")]}, "mirror", c="upsert")
    assert held(db) == moved | {"c": [(2, 2)]}
    assert publish(db, FIRST | {"c": [*FIRST["c"], (9, 9)]}, "replace") == ["missing_reference"]
    assert held(db) == FIRST
    assert publish(db, {"b": FIRST["b"], "a": [(1, "1"), (2, "2")]}, "replace") == []
    assert held(db) == FIRST | {"a": [(1, "1"), (2, "2")]}


@pytest.mark.parametrize("mode", ["mirror", "replace", "upsert"])
def test_a_circle_is_published_whole_or_not_at_all(strict_db, mode):
    db = strict_db
    db.query(
        *["SET foreign_key_checks = 0"] * (db.kind == "mariadb"),
        "CREATE TABLE p (id integer PRIMARY KEY, q integer NOT NULL, FOREIGN KEY (q) REFERENCES q (id))",
        "CREATE TABLE q (id integer PRIMARY KEY, p integer NOT NULL, boss integer,"
        " FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE, FOREIGN KEY (boss) REFERENCES q (id))",
    )
    first, second = {"p": [(1, 1)], "q": [(1, 1, 2), (2, 1, None)]}, {"p": [(5, 5)], "q": [(5, 5, 5)]}
    assert publish(db, first, mode) == []
    with pytest.raises(PermanentError, match="table p would refer to rows that q does not have"):
        publish(db, second | {"p": [(5, 6)]}, mode)
    assert held(db, "pq") == first
    assert publish(db, second, mode) == []
    assert held(db, "pq") == {name: first[name] * (mode == "upsert") + second[name] for name in "pq"}


def test_duckdb_says_what_it_cannot_do_and_changes_nothing(tmp_path):
    db = Database("duckdb", tmp_path)
    filled(db)
    fewer, orphan = {name: rows[:1] for name, rows in FIRST.items()}, FIRST | {"c": [(3, 9)]}
    for tables, mode in ((fewer, "mirror"), (FIRST, "replace"), (orphan, "upsert")):
        with pytest.raises(PermanentError, match="DuckDB cannot delete a row"):
            publish(db, tables, mode)
        assert held(db) == FIRST


def is_free(file):
    """Whether another process could lock the file."""
    code = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    return subprocess.run([sys.executable, "-S", "-c", code, file], check=False, capture_output=True).returncode == 0


def test_a_duckdb_file_stays_open_between_tables_until_it_is_idle(tmp_path, monkeypatch):
    db, one_of_many = Database("duckdb", tmp_path), Table(schema="main", name="t")
    monkeypatch.setattr(connections, "_IDLE_SECONDS", 600)
    monkeypatch.setattr(connections, "_LONGEST_HOLD_SECONDS", 600)
    with connections.keeping_connections():
        db.run([{"id": 1}])
        assert is_free(db.file)
        db.run([{"id": 2}], of=one_of_many)
        assert not is_free(db.file)
        for limit in ("_LONGEST_HOLD_SECONDS", "_IDLE_SECONDS"):
            with monkeypatch.context() as patch:
                patch.setattr(connections, limit, 0)
                db.open(of=one_of_many).look_at_table()
                wait_until(lambda: is_free(db.file), "the file to be let go")
        db.run([{"id": 3}], of=one_of_many)
    assert is_free(db.file)
    assert db.rows() == [(1,), (2,), (3,)]


@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
def test_a_database_is_mirrored_into_the_same_schema_and_the_file_is_then_free(project, kind):
    (folder := project.file.parent / "source").mkdir()
    source, db = Database("sqlite", folder), Database(kind, project.file.parent)
    filled(source)
    source.query("ALTER TABLE a RENAME TO x", "ALTER TABLE x RENAME TO A", "CREATE TABLE d AS SELECT 1 AS id")
    db.query(*(sql.format(rule="") for sql in CHAIN))
    ends = {"source": {"type": "sql", "url": "sqlite:///source/shop.db", "tables": "*"}}
    ends["destination"] = {"type": "sql", "url": db.url}
    project.write({"syncs": {project.sync: ends | {"mode": "mirror", "retry": QUICK_RETRY}}})
    assert project.run()["status"] == "completed"
    assert held(db, "abcd") == FIRST | {"d": [(1,)]}
    assert db.leftovers() == []
