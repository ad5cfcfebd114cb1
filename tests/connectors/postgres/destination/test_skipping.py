"""Rows that the table already has are kept out of staging, and the table ends just as if they had been staged."""

from random import Random

import pytest

from rowcall.connectors.postgres.destination.skipping import FEWEST_ROWS
from rowcall.records.columns import TextRows
from rowcall.records.copy_text import CopyCells
from rowcall.records.errors import StartOver
from rowcall.records.outcome import Batch
from support.processes import wait_until
from support.shop import counts

from .direct import Judge

KEYS = {
    "bigint": lambda number: f"{number - 20}",
    "numeric(5,2)": lambda number: f"{number}.50",
    "text": lambda number: f"%s'\\\\\\t{number:03}",
}
VALUES = ["a", "A", "", "\\N", "\\\\N", "a\\tb"]
EVERY_ROW = [(number, "a") for number in range(12)]


class Mirror(Judge):
    def keys_to_keep(self):
        return iter(())


def let_rows_grow_old(database):
    """Wait until no transaction is open that began before the rows were written."""
    [now] = database.query("SELECT txid_current() AS id")
    is_past = f"SELECT 1 WHERE txid_snapshot_xmin(txid_current_snapshot()) > {now['id']}"
    wait_until(lambda: database.query(is_past), "older transactions to end")


class Runs:
    """Runs of lines with no engine. A row is a number for its key, and a cell."""

    def __init__(self, target, key_type="bigint"):
        self.target, self._key_type, self._generation = target, key_type, 0

    def stage(self, *batches, fields=("id", "v"), between=lambda: None):
        """Returns how many rows are in staging. Each batch has a holder of its own."""
        self._generation, self._rows = self._generation + 1, 0
        self._destination = self.target.holder(generation=self._generation)
        let_rows_grow_old(self.target.database)
        types = dict(zip(fields, [self._key_type, "text", "text"], strict=False))
        forms = {field: CopyCells.of([], name) for field, name in types.items()}
        for token, rows in enumerate(batches, 1):
            self._destination.close()
            self._destination = self.target.open(generation=self._generation)
            self._destination.take_over(0, token)
            lines = ["\t".join([KEYS[self._key_type](number), *cells]).encode() for number, *cells in rows]
            batch = Batch(rows=TextRows.of(lines, forms), position=self._rows, types=types, whole_rows=FEWEST_ROWS)
            self._destination.write(batch, lambda refusals: b"saved")
            self._rows += len(rows)
            between()
        [staged] = self.target.sql(f"SELECT count(*) FROM _rowcall_sync_{self._generation}_rows")
        return staged["count"]

    def publish(self, judge=None):
        self._destination.publish(1, self._rows, judge or Mirror())
        self._destination.clean_up()
        self._destination.close()

    def run(self, *batches, **options):
        staged = self.stage(*batches, **options)
        self.publish()
        return staged


@pytest.fixture
def filled(direct):
    runs = Runs(direct(mode="mirror", key=("id",)))
    runs.run(EVERY_ROW)
    return runs


def changed(rows, random):
    """The rows with a few gone, changed, added, repeated or moved, in batches."""
    rows = [(number, random.choice(VALUES) if random.random() < 0.1 else value) for number, value in rows]
    rows = dict(row for row in rows if random.random() > 0.1)
    rows = sorted((rows | {random.randrange(60): "new" for _ in range(4)}).items())
    for _ in range(random.choice([0, 0, 0, 1])):
        rows.insert(random.randrange(len(rows)), (random.choice(rows)[0], random.choice(VALUES)))
    cuts = sorted(random.sample(range(1, len(rows)), 4))
    batches = [rows[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    return random.sample(batches, len(batches)) if random.random() < 0.3 else batches


@pytest.mark.parametrize(("mode", "key_type"), [("upsert", "bigint"), *(("mirror", name) for name in KEYS)])
def test_the_table_ends_as_if_every_row_had_been_staged(direct, mode, key_type):
    random, runs = Random(key_type), Runs(direct(mode=mode, key=("id",)), key_type)
    held, skipped = {number: random.choice(VALUES) for number in range(5, 55)}, 0
    runs.run(list(held.items()))
    for _ in range(12):
        batches = changed(sorted(held.items()), random)
        rows = [row for batch in batches for row in batch]
        try:
            skipped += len(rows) - runs.run(*batches)
        except StartOver:
            assert len(dict(rows)) < len(rows)
        else:
            held = (held if mode == "upsert" else {}) | dict(rows)
        with runs.target.connect() as conn, conn.cursor().copy("COPY t (id, v) TO STDOUT") as copy:
            lines = sorted(bytes(line).decode() for line in copy)
        assert lines == sorted(f"{KEYS[key_type](number)}\t{value}\n" for number, value in held.items())
    assert skipped > 200


def test_only_the_rows_that_differ_are_staged(filled):
    assert filled.run([*EVERY_ROW[1:4], (4, "b")], [*EVERY_ROW[6:9], EVERY_ROW[10]]) == 1
    assert filled.target.column("(id + 20) || v") == ["1a", "2a", "3a", "4b", "6a", "7a", "8a", "10a"]


@pytest.mark.parametrize("batches", [[[(5, "earlier")], EVERY_ROW], [[*EVERY_ROW[:5], (5, "earlier"), *EVERY_ROW[5:]]]])
def test_a_key_that_is_both_staged_and_skipped_starts_the_run_over(filled, batches):
    assert filled.stage(*batches) == 1
    with pytest.raises(StartOver, match="compares keys"):
        filled.publish()


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE t SET v = 'edited' WHERE id = -15",
        "DELETE FROM t WHERE id = -15; INSERT INTO t VALUES (100, 'in its place')",
        "TRUNCATE t",
        "DROP TABLE t",
        "ALTER TABLE t DROP v",
        "ALTER TABLE t RENAME TO old; CREATE TABLE t (LIKE old INCLUDING ALL)",
        "CREATE TRIGGER same BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()",
    ],
)
def test_a_change_to_the_table_after_the_comparison_starts_the_run_over(filled, change):
    assert filled.stage(EVERY_ROW) == 0
    filled.target.sql(change)
    with pytest.raises(StartOver, match="changed the destination's table"):
        filled.publish()


def test_a_transaction_that_was_open_during_the_comparison_is_noticed(filled):
    with filled.target.connect() as other:
        steps = iter([lambda: other.execute("BEGIN; SAVEPOINT s; UPDATE t SET v = 'edited' WHERE id = -10"), str])
        assert filled.stage(EVERY_ROW[:6], EVERY_ROW[6:], between=lambda: next(steps)()) == 0
        other.execute("COMMIT")
    with pytest.raises(StartOver):
        filled.publish()


def test_rows_that_others_add_meanwhile_are_not_relied_on(filled):
    filled.target.sql("DELETE FROM t WHERE id IN (-11, -18)")
    steps = iter(["INSERT INTO t VALUES (-11, 'a'), (-18, 'a')", "DELETE FROM t WHERE id = -11; VACUUM t"])
    without_one = [*EVERY_ROW[:2], *EVERY_ROW[3:6]]

    def meddle():
        for statement in next(steps).split(";"):
            filled.target.sql(statement)

    assert filled.run(without_one, EVERY_ROW[6:], between=meddle) == 1
    assert filled.target.column("id + 20") == [0, 1, *range(3, 12)]


def test_a_field_that_has_gone_turns_null_and_a_users_column_stays(filled):
    filled.run([(number, "a", "w" if number == 3 else "\\N") for number in range(12)], fields=("id", "v", "w"))
    filled.target.sql("ALTER TABLE t ADD mine int DEFAULT 7; CREATE INDEX ON t (v)")
    assert filled.run(EVERY_ROW) == 1
    assert filled.target.column("concat(v, w, mine)") == ["a7"] * 12


def test_dropping_the_column_of_a_field_that_has_gone_starts_the_run_over(filled):
    filled.run([(number, "a", "\\N") for number in range(12)], fields=("id", "v", "w"))
    assert filled.stage(EVERY_ROW) == 0
    filled.target.sql("ALTER TABLE t DROP w")
    with pytest.raises(StartOver, match="changed the destination's table"):
        filled.publish()


def test_a_new_collation_of_the_key_starts_the_run_over(direct):
    runs = Runs(direct(mode="mirror", key=("id",)), "text")
    runs.run(EVERY_ROW)
    assert runs.stage(EVERY_ROW) == 0
    runs.target.sql('ALTER TABLE t ALTER id TYPE text COLLATE "POSIX"')  # It rewrites no row.
    with pytest.raises(StartOver, match="changed the destination's table"):
        runs.publish()


def test_a_mirror_deletes_a_row_whose_key_is_null(filled):
    filled.target.sql("ALTER TABLE t DROP CONSTRAINT t_pkey, ALTER id DROP NOT NULL, ADD UNIQUE (id)")
    assert filled.run(EVERY_ROW) == 0
    filled.target.sql("INSERT INTO t VALUES (NULL, 'stray')")
    filled.run(EVERY_ROW)
    assert filled.target.column("v") == ["a"] * 12


def test_no_table_is_scanned_for_each_row_that_goes_from_a_table_that_refers_to_itself(direct):
    runs, rows_read = Runs(direct(mode="mirror", key=("id",)), "text"), []
    rows = [(n, KEYS["text"](n - 1) if n % 2 else "\\N", "a") for n in range(10_000, 30_000)]
    runs.run(rows, fields=("id", "up", "v"))
    runs.target.sql("ALTER TABLE t ADD FOREIGN KEY (up) REFERENCES t; CREATE INDEX ON t (up); ANALYZE t")
    runs.stage([(n, up, v if n % 5 else "b") for n, up, v in rows if n % 40 > 1], fields=("id", "up", "v"))

    class Counting(Mirror):
        def stamping(self, table_id):
            query = "SELECT sum(seq_tup_read) FROM pg_stat_xact_all_tables WHERE relname ~ '^_rowcall_'"
            rows_read.extend(runs._destination._conn.execute(query).fetchone())

    runs.publish(Counting())
    assert len(runs.target.column("id")) == 19_000
    assert rows_read[0] < 5 * len(rows)


def test_a_locked_table_holds_up_no_batch(filled):
    with filled.target.connect() as other:
        steps = iter(["BEGIN; LOCK t", "ROLLBACK", "SELECT"])
        batches = EVERY_ROW[:4], EVERY_ROW[4:8], EVERY_ROW[8:]
        assert filled.run(*batches, between=lambda: other.execute(next(steps))) == 4
    assert filled.target.column("v") == ["a"] * 12


@pytest.mark.parametrize(
    ("constraint", "staged"),
    [
        ("FOREIGN KEY (v) REFERENCES parent", 0),
        ("FOREIGN KEY (v) REFERENCES parent ON UPDATE CASCADE", 12),
        ("CHECK (v = 'a') NOT VALID", 12),
    ],
)
def test_every_row_is_staged_where_a_constraint_may_change_or_refuse_an_equal_one(filled, constraint, staged):
    filled.target.sql("CREATE TABLE parent (code text PRIMARY KEY); INSERT INTO parent VALUES ('a')")
    filled.target.sql(f"ALTER TABLE t ADD {constraint}")
    assert filled.run(EVERY_ROW) == staged


def test_a_users_table_gets_every_row(direct):
    runs = Runs(direct(mode="upsert", key=("id",)))
    runs.target.sql("CREATE TABLE t (id bigint PRIMARY KEY, v text)")
    assert [runs.run(EVERY_ROW) for _ in range(2)] == [12, 12]


@pytest.mark.parametrize("on_delete", ["delete", "mark"])
def test_a_second_mirror_stages_few_rows_and_mends_an_edit_that_is_made_while_it_runs(project, shop, on_delete):
    table, source, warehouse = project.table, project.warehouse, shop  # Its settings would spell values otherwise.
    values = "n, now() + n * interval '1s', n / 7.0::float8, n * interval '-1 month 1s', int8send(n)"
    source.query(
        f"CREATE TABLE {table} (id bigint PRIMARY KEY, at timestamptz, share float8, span interval, bytes bytea);"
        f"INSERT INTO {table} SELECT {values} FROM generate_series(1, {FEWEST_ROWS + 100}) n; ANALYZE {table}"
    )
    ends = {"source": {"type": "postgres", "url": source.url, "table": table}, "destination": {"url": warehouse.url}}
    project.define(**ends, mode="mirror", key=["id"], on_delete=on_delete)
    project.run()
    source.query(f"UPDATE {table} SET share = 0 WHERE id % 5000 = 0; DELETE FROM {table} WHERE id IN (1, 777)")
    let_rows_grow_old(warehouse)
    with warehouse.connect() as other:
        other.execute(f"BEGIN; LOCK {table} IN EXCLUSIVE MODE")
        command = project.start_command("run", project.sync, "--json")
        waiter = f"SELECT pid FROM pg_locks WHERE relation = '{table}'::regclass AND NOT granted"
        wait_until(lambda: warehouse.query(waiter), "publishing to wait")
        held = f"SELECT relation::regclass::text AS name FROM pg_locks WHERE pid IN ({waiter})"
        [rows] = {it["name"] for it in warehouse.query(held) if (it["name"] or "").endswith("_rows")}
        assert warehouse.query(f"SELECT count(*) FROM {rows}") == [{"count": 4}]
        other.execute(f"UPDATE {table} SET share = -1 WHERE id = 9; COMMIT")
    read = FEWEST_ROWS + 98
    assert counts(command.finish().receipt) == {"read": read, "delivered": read, "deleted": 2}
    assert project.verify()["status"] == "equal"

    source.query(f"INSERT INTO {table} SELECT 777; DELETE FROM {table} WHERE id IN (2, 9000, {FEWEST_ROWS + 100})")
    let_rows_grow_old(warehouse)
    assert counts(project.run()) == {"read": read - 2, "delivered": read - 2, "deleted": 3}
    assert project.verify()["status"] == "equal"


def test_a_source_whose_keys_may_repeat_is_read_once(project, shop):
    table = project.table
    shop.query(
        f"CREATE TABLE {table} AS SELECT n AS version, n AS id FROM generate_series(1, {2 * FEWEST_ROWS}) n;"
        f"ALTER TABLE {table} ADD PRIMARY KEY (version); UPDATE {table} SET id = 39000 WHERE id = 5; ANALYZE {table}"
    )
    project.define({"type": "postgres", "url": shop.url, "table": table}, mode="upsert", key=["id"])
    project.run()
    let_rows_grow_old(project.warehouse)
    project.run()
    query = "SELECT restarts FROM sync_runs WHERE sync = %s"
    assert project.cluster.store.query(query, [project.sync]) == [{"restarts": 0}] * 2
    assert project.warehouse.query(f"SELECT version FROM {table} WHERE id = 39000") == [{"version": 39000}]
