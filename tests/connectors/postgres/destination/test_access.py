"""What the destination's user needs, and what is said when something is missing."""

import json
from pathlib import Path

import pytest

from support.processes import wait_until

from .loader import valued

PASSWORD = "s3cret-of-the-warehouse"


@pytest.fixture
def user(loader):
    """A role that may use the test's schema and nothing else."""
    name = f"user_{loader.schema}"
    loader.sql(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'; GRANT USAGE ON SCHEMA {loader.schema} TO {name}")
    return name


def as_user(loader, user, password=PASSWORD):
    return {"url": loader.database.url.replace("rowcall@", f"{user}:{password}@")}


def assert_says(loader, error, code, words):
    assert (error["code"], words in error["message"]) == (code, True), error
    assert PASSWORD not in json.dumps(loader.failed) + loader.project.cluster.worker_logs()


@pytest.mark.parametrize(
    ("mode", "grants"),
    [("append", "INSERT"), ("upsert", "SELECT, INSERT, UPDATE"), ("replace", "SELECT, INSERT, DELETE")],
)
def test_the_documented_privileges_are_enough(loader, user, mode, grants):
    loader.sql("CREATE TABLE t (id int PRIMARY KEY, v int CHECK (v > 0))")
    loader.sql(f"GRANT CREATE ON SCHEMA {loader.schema} TO {user}; GRANT {grants} ON t TO {user}")

    receipt = loader.load(valued(1, -1), mode=mode, key=["id"], max_failed=1, destination=as_user(loader, user))

    assert loader.reasons(receipt) == {2: "check_violation"}
    assert (loader.rows(), loader.tables()) == (valued(1), ["t"])


def test_an_ordinary_user_makes_and_widens_a_table(loader, user):
    loader.sql(f"GRANT CREATE ON SCHEMA {loader.schema} TO {user}")

    for rows in (valued(1), valued("one", "two")):
        loader.load(rows, mode="upsert", key=["id"], destination=as_user(loader, user))

    assert loader.rows() == valued("one", "two")


def test_a_user_who_cannot_stage_is_told_what_to_grant(loader, user):
    error = loader.fail(valued(1), destination=as_user(loader, user))

    assert_says(loader, error, "destination_refused", "grant CREATE")


def test_a_missing_privilege_on_the_table_is_named_before_reading(loader, user):
    loader.sql(
        f"CREATE TABLE t (id int); GRANT CREATE ON SCHEMA {loader.schema} TO {user}; GRANT SELECT ON t TO {user}"
    )

    error = loader.fail([{"id": 1}], mode="replace", destination=as_user(loader, user))

    assert_says(loader, error, "destination_refused", "lacks INSERT, DELETE")
    assert loader.api.requests == []


def test_replace_does_not_cascade_into_rows_that_a_policy_hides(loader, user):
    loader.sql(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE child (id int REFERENCES t ON DELETE CASCADE);"
        "INSERT INTO t VALUES (1); INSERT INTO child VALUES (1); ALTER TABLE child ENABLE ROW LEVEL SECURITY;"
        f"GRANT CREATE ON SCHEMA {loader.schema} TO {user}; GRANT ALL ON t, child TO {user}"
    )

    error = loader.fail([{"id": 2}], mode="replace", destination=as_user(loader, user))

    assert_says(loader, error, "destination_refused", "row-level security")
    assert loader.rows("child") == [{"id": 1}]


def test_a_wrong_password_is_said_to_be_wrong_and_is_not_shown(loader, user):
    rules = Path(loader.sql("SHOW hba_file")[0]["hba_file"])
    rules.write_text(f"local all {user} scram-sha-256\n{rules.read_text()}")
    [before] = loader.sql("SELECT pg_conf_load_time()")
    loader.sql("SELECT pg_reload_conf()")
    wait_until(lambda: loader.sql("SELECT pg_conf_load_time()") != [before], "the server to read its new rules")

    error = loader.fail(valued(1), destination=as_user(loader, user, f"{PASSWORD}-not"))

    assert_says(loader, error, "auth_failed", "password was refused")


def test_a_missing_database_is_said_to_be_missing(loader, user):
    url = as_user(loader, user)["url"].replace("/warehouse", "/nonesuch")

    assert_says(loader, loader.fail(valued(1), destination={"url": url}), "auth_failed", "database does not exist")


@pytest.mark.parametrize("option", ["connect_timeout=soon", "nonesuch=1"])
def test_a_url_that_cannot_be_read_is_not_quoted(loader, user, option):
    error = loader.fail(valued(1), destination={"url": f"{as_user(loader, user)['url']}&{option}"})

    assert_says(loader, error, "bad_configuration", "not a valid postgresql:// URL")


def test_a_view_is_refused_as_a_target(loader):
    loader.sql("CREATE VIEW t AS SELECT 1 AS id")

    assert_says(loader, loader.fail([{"id": 1}]), "bad_configuration", "is not a table")
