import pytest

from rowcall.connectors.sql.destination.dialects.sqlite import Sqlite
from rowcall.connectors.sql.destination.loading import Loader
from rowcall.records.errors import LeaseLost, PermanentError, StartOver
from rowcall.records.outcome import Batch
from support.sql_destination import Database, Judge, Vetoed


def rows(*pairs):
    return [{"id": key, "v": value} for key, value in pairs]


def test_append_adds_and_replace_swaps(db):
    assert db.open().look_at_table().table_id is None
    db.run(rows((1, "a")), rows((1, "b")))
    db.run(rows((2, "c")))
    assert sorted(db.rows()) == [(1, "a"), (1, "b"), (2, "c")]
    assert not db.open().look_at_table().is_empty

    db.run(rows((3, "d")), mode="replace", judge=(judge := Judge()))
    assert (db.rows(), judge.sizes, db.leftovers()) == ([(3, "d")], (3, 1, 0), [])
    db.run([], mode="replace")
    assert db.open().look_at_table().is_empty


def test_a_repeated_key_ends_as_its_last_version_and_a_null_key_fails(db):
    db.run(rows((1, "old"), (2, "kept")))
    refused = db.run(rows((1, "a"), (None, "x"), (3, "b"), (1, "c")), rows((3, None)), mode="upsert")
    assert (refused, db.rows()) == ({1: "null_key"}, [(1, "c"), (2, "kept"), (3, None)])


def test_keys_that_differ_in_case_or_padding_stay_apart_even_after_widening(db):
    db.run(rows((1, "n")), mode="upsert")
    for value in "xy":
        assert db.run(rows(("a", value), ("A", value), ("a ", value), ("1", value)), mode="upsert") == {}
    assert sorted(db.rows("id, v")) == [("1", "y"), ("A", "y"), ("a", "y"), ("a ", "y")]


def test_mirror_deletes_only_keys_that_are_neither_staged_nor_kept(db):
    db.query("CREATE TABLE t (id int PRIMARY KEY, v varchar(9) NOT NULL)")
    db.run(rows(*((n, "old") for n in range(1, 6))))
    db.run(rows((1, "new")), mode="mirror", judge=Judge(keep=None))
    assert len(db.rows()) == 5

    judge = Judge(keep=[{"id": 3}, {"id": "no number"}])
    assert db.run(rows((1, "a"), (2, None), (6, "b")), mode="mirror", judge=judge) == {1: "null_value"}
    assert (db.rows(), judge.sizes) == ([(1, "a"), (2, "old"), (3, "old"), (6, "b")], (5, 4, 2))


@pytest.mark.parametrize("mode", ["replace", "mirror"])
def test_a_veto_at_the_last_moment_leaves_the_rows_as_they_were(db, mode):
    db.run(rows((1, "a"), (2, "b")), mode="upsert")
    with pytest.raises(Vetoed):
        db.run(rows((1, "x"), (3, "\ud800")), mode=mode, judge=Judge(veto=lambda judge: judge.refusals))
    assert db.rows() == [(1, "a"), (2, "b")]
    db.run([])
    assert db.leftovers() == []


def test_a_replaced_holder_is_shut_out_and_rows_are_published_once(db):
    old, staged, _ = db.stage(rows((1, "a")))
    new = db.open()
    assert new.take_over(0, 2) == b"saved"
    with pytest.raises(LeaseLost):
        old.write(Batch(rows=rows((2, "b")), position=1), lambda _: b"late")
    with pytest.raises(StartOver):
        new.publish(2, staged + 1, Judge())
    new.publish(2, staged, Judge())
    with pytest.raises(LeaseLost):
        old.publish(1, staged, Judge())
    db.open().publish(3, staged, Judge())
    assert db.rows() == [(1, "a")]
    new.clean_up()
    with pytest.raises(StartOver):
        old.take_over(0, 4)
    assert db.leftovers() == []


@pytest.mark.parametrize("mode", ["append", "upsert", "replace"])
def test_a_constraint_fails_its_row_alone(db, mode):
    db.query(
        "CREATE TABLE parent (id int PRIMARY KEY)",
        "INSERT INTO parent VALUES (1)",
        "CREATE TABLE t (id int PRIMARY KEY, v varchar(9) NOT NULL, n int CHECK (n > 0), p int,"
        " twice int GENERATED ALWAYS AS (id * 2) VIRTUAL, FOREIGN KEY (p) REFERENCES parent (id))",
        "CREATE UNIQUE INDEX one_v ON t (v)",
    )
    batch = rows((1, "a"), (2, None), (3, "a"), (4, "b"), (5, "c"), (6, "d"))
    batch[3]["n"], batch[4]["p"], batch[5]["twice"] = -1, 9, 0
    refused = db.run(batch, mode=mode)
    assert refused == {1: "null_value", 2: "duplicate_key", 3: "check_violation", 4: "missing_reference"}
    assert (db.rows("id, v, twice"), db.leftovers()) == ([(1, "a", 2), (6, "d", 12)], [])


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_row_that_breaks_a_constraint_is_found_in_two_attempts(db, mode, monkeypatch):
    db.query(
        "CREATE TABLE parent (id int PRIMARY KEY)",
        "INSERT INTO parent VALUES (1)",
        "CREATE TABLE t (id int PRIMARY KEY, v varchar(9) NOT NULL UNIQUE, n int CHECK (n > 0), p int,"
        " unsent int CHECK (unsent > 0), FOREIGN KEY (p) REFERENCES parent (id))",
        "INSERT INTO t (id, v) VALUES (-1, 'taken')",
    )
    bad = {7: {"v": None}, 207: {"v": "taken"}, 407: {"n": 0}, 607: {"p": 9}}
    attempts, write = [], Loader._write
    monkeypatch.setattr(Loader, "_write", lambda *arguments: attempts.append(1) or write(*arguments))

    refused = db.run([{"id": n, "v": str(n), "n": 1, "p": 1} | bad.get(n, {}) for n in range(1000)], mode=mode)

    assert (sorted(refused), len(db.rows()), db.leftovers()) == (list(bad), 1001 - len(bad), [])
    assert len(attempts) <= 2 * len(bad) + 4


def test_nothing_is_published_if_the_search_for_bad_rows_loses_the_transaction(tmp_path, monkeypatch):
    """A full disk or a deadlock does that."""

    def checks(dialect, conn):
        conn.connection.driver_connection.execute("ROLLBACK")
        dialect.run(conn, "SELECT no_such_column")

    db = Database("sqlite", tmp_path)
    db.query("CREATE TABLE t (id int, v int CHECK (v > 0))")
    monkeypatch.setattr(Sqlite, "checks", checks)

    with pytest.raises(PermanentError, match="refused the write"):
        db.run(rows((1, 1), (2, 0), (3, 1)))
    assert db.rows() == []


def test_a_key_that_only_the_table_finds_equal_never_overwrites_a_row(db):
    text = "varchar(9)" if db.server else "text COLLATE NOCASE"
    db.query(f"CREATE TABLE t (id {text} PRIMARY KEY, v text)", "INSERT INTO t VALUES ('a', 'first')")
    refused = db.run(rows(("A", "second")), mode="upsert")
    assert ("a", "first") in db.rows()
    assert len(db.rows()) + len(refused) == 2


def test_new_columns_fail_on_a_users_table_unless_told_otherwise(db):
    db.query("CREATE TABLE t (ID int, amount decimal(6,2))")
    assert db.open().column_types(["id", "v"]) == {"id": "bigint"}
    with pytest.raises(PermanentError, match="the field 'v'"):
        db.run(rows((1, "a")))
    db.run(rows((1, "a")), new_columns="ignore")
    db.run(rows((2, "b")), new_columns="add")
    assert db.rows("id, v") == [(1, None), (2, "b")]


@pytest.mark.services
def test_a_table_that_cannot_roll_back_is_refused(mariadb):
    mariadb.query("CREATE TABLE t (id int) ENGINE = MyISAM")
    with pytest.raises(PermanentError, match="ENGINE = InnoDB"):
        mariadb.stage()


def test_replace_never_cascades_into_another_table(db):
    cascade = "" if db.kind == "duckdb" else "ON DELETE CASCADE"
    db.query(
        "CREATE TABLE t (id int PRIMARY KEY)",
        f"CREATE TABLE child (id int, FOREIGN KEY (id) REFERENCES t (id) {cascade})",
        "INSERT INTO t VALUES (1)",
        "INSERT INTO child VALUES (1)",
    )
    with pytest.raises(PermanentError, match="foreign key"):
        db.run([{"id": 2}], mode="replace")
    assert db.rows() == db.query("SELECT * FROM child") == [(1,)]


def test_mirror_deletes_a_key_that_only_the_table_finds_equal_to_one_that_stays(db):
    text = "varchar(9)" if db.server else "text COLLATE NOCASE"
    db.query(f"CREATE TABLE t (id {text} PRIMARY KEY, v text)", "INSERT INTO t VALUES ('a', 'old')")
    for _ in range(2):
        db.run(rows(("A", "new")), mode="mirror")
    assert db.rows() == [("A", "new")]


def test_a_publisher_that_wakes_after_the_end_leaves_nothing(db):
    late, staged, _ = db.stage(rows((1, "a")))
    db.open().publish(2, staged, Judge())
    db.open().clean_up()
    with pytest.raises(StartOver):
        late.publish(1, staged, Judge())
    assert (db.rows(), db.leftovers()) == ([(1, "a")], [])


def test_a_copy_replaces_only_a_table_that_a_copy_made(db):
    def copy(row_id, **keys):
        return db.run([{"id": row_id}], **{"mode": "replace", "is_copy": True, "writes_only_copies": True} | keys)

    copy(1)
    copy(2)
    destination, staged, _ = db.stage([{"id": 3}], mode="replace", is_copy=True, writes_only_copies=True)
    db.query("DROP TABLE t", "CREATE TABLE t (id integer)", "INSERT INTO t VALUES (9)")
    with pytest.raises(PermanentError, match="did not make the table t"):
        destination.publish(1, staged, Judge())
    assert db.rows() == [(9,)]
    copy(4, writes_only_copies=False)
    with pytest.raises(PermanentError, match="did not make"):
        copy(5)

    db.query("DROP TABLE t")
    copy(6)
    db.run([{"id": 7}])
    with pytest.raises(PermanentError, match="did not make"):
        copy(8)
    assert db.rows() == [(6,), (7,)]
