"""Connections that are kept from one slice to the next."""

from contextlib import closing

from rowcall.connectors.postgres.client import connect
from rowcall.connectors.shared.connections import keeping_connections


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
