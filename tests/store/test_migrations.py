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


def test_a_mirror_that_was_publishing_deletes_only_what_its_release_would_have_been_sure_of(store, monkeypatch):
    with database.connect(store.url) as conn:
        with monkeypatch.context() as released:
            released.setattr(migrations, "_FILES", migrations._FILES[:1])
            migrations.migrate(conn)
        conn.execute("""
            INSERT INTO sync_definitions (name, definition) VALUES ('pages', '{}'), ('cursor', '{}');
            INSERT INTO sync_runs (job_run_id, sync, definition, parameters, scope, is_retry, concurrency,
                                   allow_mass_delete, phase, may_have_skipped, generation)
            SELECT name, name, '{"mode":"mirror"}', '{}', '{}', false, 1, false, 'publishing', name = 'pages', 77
              FROM sync_definitions ORDER BY name;
            INSERT INTO sync_keys VALUES (0, 1, 0, 0, 0, NULL, 1, 1, '1'), (0, 2, 0, 0, 0, NULL, 1, 0, '2')
        """)
        migrations.migrate(conn)
        waits = conn.execute("SELECT sync, deletes_wait, notices::text <> '{}' FROM sync_runs ORDER BY id").fetchall()
        assert waits == [("cursor", False, False), ("pages", True, True)]
        assert conn.execute("SELECT missed_in FROM sync_keys ORDER BY identity").fetchall() == [(77,), (None,)]
