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


def test_a_view_that_the_user_does_not_own_stops_its_column_from_widening(loader, user):
    loader.sql(f"GRANT CREATE ON SCHEMA {loader.schema} TO {user}")
    loader.load(valued(1), destination=as_user(loader, user))
    loader.sql("CREATE VIEW report AS SELECT * FROM t")

    error = loader.fail(valued("one"), destination=as_user(loader, user))

    assert_says(loader, error, "destination_refused", "report uses it, and the destination's user does not own")
    loader.sql(f"ALTER VIEW report OWNER TO {user}")
    assert [change["change"] for change in loader.resume()["schema_changes"]] == ["widened"]
    assert loader.column("v", "report") == ["1", "one"]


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


def secured(loader, user, *policies):
    loader.sql(
        "CREATE TABLE t (id int, v int); CREATE UNIQUE INDEX ON t (id, v); ALTER TABLE t ENABLE ROW LEVEL SECURITY;"
        f"GRANT CREATE ON SCHEMA {loader.schema} TO {user}; GRANT ALL ON t TO {user};"
        + ";".join(f"CREATE POLICY p{number} ON t {policy}" for number, policy in enumerate(policies))
    )
    return {"key": ["id", "v"], "destination": as_user(loader, user)}


@pytest.mark.parametrize("mode", ["replace", "mirror"])
def test_old_rows_that_row_security_keeps_fail_the_run(loader, user, mode):
    keys = secured(loader, user, "FOR SELECT USING (true)", "FOR INSERT WITH CHECK (true)", "FOR UPDATE USING (true)")
    loader.load(valued(1, 1), mode=mode, **keys)

    error = loader.fail(valued(1, 2), mode=mode, **keys)

    assert_says(loader, error, "destination_refused", "row security")
    assert loader.rows() == valued(1, 1)


def test_replace_adds_no_row_that_it_could_never_see_to_delete(loader, user):
    error = loader.fail(valued(1), mode="replace", **secured(loader, user, "FOR INSERT WITH CHECK (true)"))

    assert_says(loader, error, "destination_refused", "row security")
    assert loader.rows() == []


@pytest.mark.parametrize("mode", ["append", "upsert", "replace", "mirror"])
def test_a_row_that_a_policy_refuses_fails_alone_and_hidden_rows_stay(loader, user, mode):
    keys = secured(loader, user, "USING (v > 0)")
    loader.sql("INSERT INTO t VALUES (9, -9)")

    receipt = loader.load(valued(1, -1, 3), mode=mode, max_failed=1, **keys)

    assert loader.reasons(receipt) == {2: "refused_by_policy"}
    assert loader.column("id") == [1, 3, 9]


@pytest.fixture
def staged_apart(loader, user):
    loader.sql(f"CREATE SCHEMA {user} AUTHORIZATION {user}")
    yield as_user(loader, user) | {"staging_schema": user}
    assert loader.sql(f"SELECT 1 FROM pg_tables WHERE schemaname = '{user}' AND tablename ~ '_(rows|ledger)$'") == []


@pytest.mark.parametrize("mode", ["append", "upsert", "replace", "mirror"])
def test_with_a_staging_schema_no_right_to_create_beside_the_table_is_needed(loader, user, staged_apart, mode):
    loader.sql(f"CREATE TABLE t (id int PRIMARY KEY, v int); GRANT ALL ON t TO {user}")

    loader.load(valued(1, 2), mode=mode, key=["id"], destination=staged_apart)

    assert (loader.rows(), loader.tables()) == (valued(1, 2), ["t"])


def test_with_a_staging_schema_a_new_table_is_still_made_in_its_own(loader, user, staged_apart):
    error = loader.fail(valued(1), destination=staged_apart)
    assert_says(loader, error, "destination_refused", "may not create it")
    assert loader.api.requests == []

    loader.sql(f"GRANT CREATE ON SCHEMA {loader.schema} TO {user}")
    loader.resume()
    assert (loader.rows(), loader.tables()) == (valued(1), ["t"])
