"""Rows that the table's own rules refuse at publishing, and what is owed afterwards."""

import pytest

from .loader import valued

UPSERT = {"mode": "upsert", "key": ["id"]}
PARENTS = "CREATE TABLE parents (id int PRIMARY KEY); INSERT INTO parents VALUES (1), (3);"
TABLE = "CREATE TABLE t (id int PRIMARY KEY, v int {});"
TREE = "CREATE TABLE t (id int PRIMARY KEY, v int REFERENCES t)"


def trigger(action, kind="TRIGGER guard BEFORE INSERT ON t"):
    return f"""{TABLE.format("")}
        CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN IF NEW.v = 2 THEN {action}; END IF; RETURN NEW; END $$;
        CREATE {kind} FOR EACH ROW EXECUTE FUNCTION guard()"""


DETAILS = {
    "check_violation": "it fails a check of the table",
    "duplicate_key": "another row has the same value",
    "missing_reference": "the row that it refers to does not exist",
    "null_value": "it cannot be null or missing",
}
RULES = {
    "check": (TABLE.format("CHECK (v <> 2)"), 2, "23514", "check_violation"),
    "unique": (TABLE.format("UNIQUE"), 1, "23505", "duplicate_key"),
    "deferred unique": (TABLE.format("UNIQUE INITIALLY DEFERRED"), 1, "23505", "duplicate_key"),
    "not null": (TABLE.format("NOT NULL"), None, "23502", "null_value"),
    "foreign key": (PARENTS + TABLE.format("REFERENCES parents"), 2, "23503", "missing_reference"),
    "deferred key": (PARENTS + TABLE.format("REFERENCES parents INITIALLY DEFERRED"), 2, "23503", "missing_reference"),
    "raise": (trigger("RAISE 'no'"), 2, "P0001", "refused_by_trigger"),
    "own code": (trigger("RAISE SQLSTATE 'ZZ001'"), 2, "ZZ001", "refused_by_trigger"),
    "skip": (trigger("RETURN NULL"), 2, "09000", "refused_by_trigger"),
    "deferred raise": (
        trigger("RAISE 'no'", "CONSTRAINT TRIGGER guard AFTER INSERT ON t INITIALLY DEFERRED"),
        2,
        "P0001",
        "refused_by_trigger",
    ),
}


@pytest.mark.parametrize("mode", ["append", "upsert"])
@pytest.mark.parametrize(("table", "bad", "code", "reason"), RULES.values(), ids=RULES)
def test_a_row_that_the_table_refuses_fails_alone(loader, mode, table, bad, code, reason):
    loader.sql(table)
    first, refused, last = valued(1, bad, 3)

    receipt = loader.load([first, refused, last], mode=mode, key=["id"])

    cause = {"field": "v", "detail": DETAILS[reason]} if reason in DETAILS else {}
    assert loader.failures(receipt) == [{"record": 2, "code": code, "reason": reason, "row": refused} | cause]
    assert (receipt["counts"]["delivered"], receipt["counts"]["failed"], receipt["owed"]) == (2, 1, 1)
    assert loader.rows() == [first, last]
    assert set(loader.tables()) <= {"t", "parents"}


def test_refusals_at_staging_and_at_publishing_add_up_in_a_long_run(loader):
    loader.sql(TABLE.format("CHECK (v >= 0)"))
    bad = {1: -1, 2000: -1, 2001: -1, 3000: "x", 7000: -1}

    receipt = loader.load([{"id": n, "v": bad.get(n, n)} for n in range(1, 7001)])

    assert loader.reasons(receipt) == dict.fromkeys(bad, "check_violation") | {3000: "invalid_value"}
    assert loader.column("id") == [n for n in range(1, 7001) if n not in bad]


COUNTING = """
    CREATE SEQUENCE attempts;
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT
        AS $$ BEGIN PERFORM nextval('attempts'); RETURN NULL; END $$;
    CREATE TRIGGER note BEFORE INSERT ON t EXECUTE FUNCTION note()"""


@pytest.mark.parametrize("mode", ["append", "upsert"])
@pytest.mark.parametrize(
    ("rule", "bad"), [("CHECK (v > 0)", 0), ("NOT NULL", None), ("REFERENCES parents", 0), ("UNIQUE", 5000)]
)
def test_a_row_that_breaks_a_constraint_is_found_in_two_attempts(loader, mode, rule, bad):
    loader.sql("CREATE TABLE parents (id int PRIMARY KEY); INSERT INTO parents SELECT generate_series(1, 5000)")
    loader.sql(f"{TABLE.format(rule)} INSERT INTO t VALUES (5000, 5000); {COUNTING}")

    receipt = loader.load(valued(*(bad if n % 100 == 7 else n for n in range(1, 1001))), mode=mode, key=["id"])

    assert sorted(loader.reasons(receipt)) == list(range(7, 1001, 100))
    assert loader.sql("SELECT last_value FROM attempts")[0]["last_value"] <= 2 * 10 + 3


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("child", ["", ", up int REFERENCES t"], ids=["plain", "referred to"])
def test_unique_values_may_pass_along_a_line_of_rows(loader, child, step):
    loader.sql(f"{TABLE.format(f'UNIQUE{child}')} INSERT INTO t SELECT n, n FROM generate_series(1, 50) n; {COUNTING}")
    moved = [n + step for n in range(1, 51)]

    receipt = loader.load(valued(*moved), **UPSERT)

    assert (receipt["status"], loader.column("v")) == ("completed", moved)
    assert loader.sql("SELECT last_value FROM attempts")[0]["last_value"] <= 3


def test_a_line_of_rows_moves_up_behind_one_that_is_deleted_late(loader):
    loader.sql(TABLE.format("UNIQUE, up int REFERENCES t"))
    loader.sql(f"INSERT INTO t SELECT n, n FROM generate_series(1, 51) n; {COUNTING}")

    receipt = loader.load(valued(*range(2, 52)), mode="mirror", key=["id"])

    assert (receipt["status"], loader.column("v")) == ("completed", list(range(2, 52)))
    assert loader.sql("SELECT last_value FROM attempts")[0]["last_value"] <= 2 * 50 + 3


def test_a_row_that_waits_for_a_unique_value_does_not_overwrite_its_later_version(loader):
    loader.sql(TABLE.format("UNIQUE") + "INSERT INTO t SELECT n, n FROM generate_series(1, 4) n")
    rows = [{"id": id, "v": v} for id, v in [(1, 2), (3, 4), (2, 3), (1, 9), (4, 5)]]

    assert loader.load(rows, **UPSERT)["status"] == "completed"
    assert loader.column("v") == [9, 3, 4, 5]


def test_rows_that_swap_unique_values_fail_and_hold_up_no_others(loader):
    loader.sql(TABLE.format("UNIQUE") + "INSERT INTO t SELECT n, n FROM generate_series(1, 4) n")

    receipt = loader.load(valued(2, 1, 4, 5), max_failed=2, **UPSERT)

    assert loader.reasons(receipt) == {1: "duplicate_key", 2: "duplicate_key"}
    assert loader.column("v") == [1, 2, 4, 5]


def test_a_row_that_seems_to_break_a_constraint_arrives_if_the_table_takes_it(loader):
    loader.sql(trigger("NEW.v = 20") + "; ALTER TABLE t ADD CHECK (v NOT IN (2, 3))")

    receipt = loader.load(valued(1, 2, 3, 4))

    assert loader.reasons(receipt) == {3: "check_violation"}
    assert loader.column("v") == [1, 20, 4]


def test_a_check_that_raises_an_error_fails_only_its_row(loader):
    loader.sql(TABLE.format("CHECK (10 / v > 0)"))

    assert loader.reasons(loader.load(valued(1, 0, -1, 2))) == {2: "invalid_value", 3: "check_violation"}


def test_a_thousand_refusals_and_no_success_fail_the_run(loader):
    loader.sql(TABLE.format("CHECK (v < 0)"))

    error = loader.fail(valued(*range(1000)))

    assert error["code"] == "destination_refused"
    assert "failures" in [action["action"] for action in loader.failed["advice"][0]["actions"]]
    assert "23514 check_violation" in loader.project.command("failures", loader.failed["job_run_id"]).out


def test_a_row_may_come_before_the_row_that_it_refers_to(loader):
    loader.sql(TREE)

    receipt = loader.load(valued(3, 99, 4, 5, None, 2))

    assert loader.reasons(receipt) == {2: "missing_reference", 6: "missing_reference"}
    assert loader.column("id") == [1, 3, 4, 5]


def test_a_tree_in_any_order_takes_few_attempts_and_loses_only_its_orphans(loader):
    loader.sql(f"{TREE}; {COUNTING}")
    parents = {n: n + 500 if n <= 2500 else None for n in range(1, 3001)}
    orphans, circles = {1: -1, 2: 1, 3: 2}, {4: 2999, 2999: 4, 5: 4, 3000: 3000}

    receipt = loader.load(valued(*(parents | orphans | circles).values()))

    assert loader.reasons(receipt) == dict.fromkeys(orphans, "missing_reference")
    assert loader.column("id") == list(range(4, 3001))
    assert loader.sql("SELECT last_value FROM attempts")[0]["last_value"] < 30


def test_a_version_that_waited_for_its_parent_is_not_written_over_a_later_one(loader):
    loader.sql(TREE)
    rows = [{"id": 1, "v": 3}, {"id": 2, "v": 99}, {"id": 1, "v": None}, {"id": 3, "v": None}]

    receipt = loader.load(rows, **UPSERT)

    assert loader.reasons(receipt) == {2: "missing_reference"}
    assert loader.rows() == rows[2:]


def test_keys_that_a_trigger_makes_equal_end_as_the_last_version(loader):
    loader.sql(trigger("NEW.id = 1"))

    assert loader.reasons(loader.load(valued(1, 2), **UPSERT)) == {}
    assert loader.rows() == [{"id": 1, "v": 2}]


def test_owed_rises_with_failures_and_falls_as_later_runs_deliver(loader):
    loader.sql(TABLE.format("CHECK (v > 0)"))

    runs = [valued(-1, "x", 3), valued(-2), [{"id": 4, "v": 0}], valued(1), [{"id": 2, "v": 2}, {"id": 4, "v": 4}]]

    assert [loader.load(rows, **UPSERT)["owed"] for rows in runs] == [2, 2, 3, 2, 0]


@pytest.mark.parametrize("bad", [-1, "x"], ids=["at publishing", "at staging"])
def test_a_row_is_owed_only_when_its_last_version_in_the_run_failed(loader, bad):
    loader.sql(TABLE.format("CHECK (v > 0)"))

    mended = loader.load([{"id": 1, "v": bad}, {"id": 1, "v": 1}], **UPSERT)
    spoiled = loader.load([{"id": 2, "v": 2}, {"id": 2, "v": bad}], **UPSERT)

    assert (mended["owed"], spoiled["owed"]) == (0, 1)
    assert loader.rows() == valued(1, 2)


def test_a_row_with_no_key_is_owed_until_the_same_row_arrives(loader):
    loader.sql("CREATE TABLE t (id int, v int CONSTRAINT positive CHECK (v > 0))")
    assert loader.load(valued(-1, 2))["owed"] == 1
    loader.sql("ALTER TABLE t DROP CONSTRAINT positive")

    assert loader.load(valued(-1))["owed"] == 0
