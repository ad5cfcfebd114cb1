import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rowcall import UsageError
from rowcall.service import stores
from rowcall.store import database, migrations
from support.processes import wait_until


def test_nodes_that_migrate_at_once_apply_each_migration_once(store):
    together = threading.Barrier(8)

    def migrate(_):
        with database.connect(store.url) as conn:
            together.wait()
            return migrations.migrate(conn)

    with ThreadPoolExecutor(8) as nodes:
        assert sorted(nodes.map(migrate, range(8))) == [0] * 7 + [migrations.LATEST]


def test_a_store_from_a_newer_version_is_refused(store, conn):
    conn.execute("INSERT INTO sync_migrations (version) VALUES (9999)")
    with pytest.raises(UsageError, match="newer Rowcall"), stores.connect(store.url):
        pass


def test_a_node_that_starts_during_a_migration_waits_for_it(store, conn, monkeypatch, tmp_path):
    """The local stack's worker does, and the stack would stop in mid-migration if it kept exiting."""
    (tmp_path / "next.sql").write_text("SELECT 1")
    monkeypatch.setattr(migrations, "_FILES", [*migrations._FILES, tmp_path / "next.sql"])
    monkeypatch.setattr(migrations, "LATEST", migrations.LATEST + 1)
    waiters = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
    with database.connect(store.url) as node, ThreadPoolExecutor(1) as thread:
        with conn.transaction():
            migrations.migrate(conn)
            starting = thread.submit(migrations.ensure_current, node)
            wait_until(lambda: starting.done() or store.query(waiters), "the node to wait")
        assert starting.exception() is None
