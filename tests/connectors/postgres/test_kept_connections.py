"""Connections that are kept from one slice to the next."""

from contextlib import closing

from psycopg.conninfo import conninfo_to_dict

from rowcall.connectors.postgres.client import connect
from rowcall.connectors.shared.connections import keeping_connections
from support.processes import wait_until


def test_a_kept_connection_is_used_again_unless_the_server_has_ended_it(postgres):
    database = postgres.create_database("kept")
    with keeping_connections():
        first = connect(database.url, "source")
        first.give_back()
        assert connect(database.url, "source") is first
        first.give_back()
        database.query("SELECT pg_terminate_backend(%s, 10000)", [first.info.backend_pid])
        with closing(connect(database.url, "source")) as second:
            assert second.execute("SELECT 1").fetchone() == (1,)


def test_a_small_run_connects_to_its_destination_once(project, api, postgres):
    def sessions_of_a_run():
        project.define(api.source("cursor"), destination={"url": (url := postgres.create_database("kept").url)})
        project.run()
        name, ask = conninfo_to_dict(url)["dbname"], postgres.database("postgres").query
        wait_until(lambda: not ask("SELECT FROM pg_stat_activity WHERE datname = %s", [name]), "its sessions to end")
        return ask("SELECT sessions FROM pg_stat_database WHERE datname = %s", [name])[0]["sessions"]

    # On a busy machine, a run may outlast the time in which it can pass on its lease.
    assert any(sessions_of_a_run() == 1 for _ in range(5))
