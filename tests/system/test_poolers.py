"""Behind PgBouncer, whose transaction mode lends one session to many applications in turn."""

import pytest

from rowcall.connectors.testing import numbered_rows
from support.cluster import ROWCALL
from support.pgbouncer import running_pgbouncer
from support.processes import Process, wait_until

pytestmark = pytest.mark.services

SESSION = """SELECT pg_backend_pid(),
                    (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
                    (SELECT json_object_agg(name, setting ORDER BY name)::text FROM pg_settings)"""


def session_of(database):
    with database.connect(prepare_threshold=None, application_name="another") as connection:
        return connection.execute(SESSION).fetchall()


@pytest.fixture
def database(postgres):
    """Its defaults are not those that Rowcall needs."""
    made = postgres.create_database()
    [it] = made.query("SELECT current_database() AS name")
    for setting in (
        "TimeZone = 'Asia/Tokyo'",
        "default_transaction_isolation = serializable",
        "statement_timeout = 9000",
    ):
        made.query(f"ALTER DATABASE {it['name']} SET {setting}")
    return made


@pytest.mark.parametrize("mode", ["append", "upsert", "replace", "mirror"])
def test_a_destination_leaves_nothing_in_the_session(project, api, postgres, database, mode):
    with running_pgbouncer(postgres, database, "default_pool_size = 1") as pooled:
        before = session_of(pooled)
        project.define(api.source("link"), destination={"url": pooled.url}, mode=mode, key=["id"])
        for rows in (api.rows[:50], api.rows[50:] if mode == "append" else api.rows):
            api.rows = rows
            project.run()
        assert session_of(pooled) == before
    assert database.rows(project.table) == numbered_rows(95, step=10)


def test_a_destination_needs_nothing_of_the_session(project, shop, postgres, database):
    """The pooler wipes the session after each transaction, as if each had another."""
    with running_pgbouncer(postgres, database, "server_reset_query_always = 1") as pooled:
        keys = {"mode": "mirror", "key": ["at"], "changes_only": True, "types": {"at": "timestamptz"}}
        project.define(shop.source(), destination={"url": pooled.url}, **keys)
        for days in ((1, 2, 3), (1, 2, 4)):
            shop.rows = [{"id": day, "at": f"2026-01-0{day}T00:00:00"} for day in days]
            project.run()
    times = database.query(f"SELECT (at AT TIME ZONE 'UTC')::text AS at FROM {project.table} ORDER BY id")
    assert times == [{"at": f"2026-01-0{day} 00:00:00"} for day in days]


@pytest.mark.parametrize("keys", [{}, {"incremental": {"field": "id"}}], ids=["whole", "incremental"])
def test_a_source_gives_its_session_back_as_it_was(project, postgres, database, keys):
    database.query("CREATE TABLE s (id int PRIMARY KEY); INSERT INTO s SELECT generate_series(1, 100)")
    with running_pgbouncer(postgres, database, "default_pool_size = 1") as pooled:
        before = session_of(pooled)
        project.define({"type": "postgres", "url": pooled.url, "table": "s"}, **keys)
        project.run()
        assert session_of(pooled) == before
    assert project.rows() == database.rows("s")


@pytest.mark.parametrize("settings", [["default_pool_size = 1"], ["server_round_robin = 1", "min_pool_size = 2"]])
def test_the_store_says_that_it_needs_session_mode(project, api, postgres, database, tmp_path, settings):
    project.define(api.source("link"))
    with running_pgbouncer(postgres, database, *settings) as pooled:
        before, variables = session_of(pooled), project.cluster.variables | {"ROWCALL_DATABASE_URL": pooled.url}
        command = project.command("run", project.sync, variables=variables)
        assert (command.returncode, "session mode" in command.err) == (2, True), command.err
        with Process([*ROWCALL, "worker"], tmp_path / "log", variables=variables) as worker:
            wait_until(lambda: not worker.running, "the worker to give up")
            assert "session mode" in worker.log()
        assert session_of(pooled)[0]["json_object_agg"] == before[0]["json_object_agg"]


def test_the_store_works_in_session_mode(private_cluster, project_on, api, postgres):
    cluster = private_cluster(workers=0)
    with running_pgbouncer(postgres, cluster.store, mode="session") as pooled:
        cluster.variables["ROWCALL_DATABASE_URL"] = pooled.url
        cluster.start_workers()
        project = project_on(cluster)
        project.define(api.source("link"))
        project.run()
    assert project.rows() == api.rows
