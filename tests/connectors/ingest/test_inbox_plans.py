from types import SimpleNamespace

from rowcall.service import stores
from rowcall.store import inbox

BACKLOG = 30_000
BATCH = 500


def test_a_batch_reads_only_its_own_rows_from_an_inbox_that_was_analysed_while_empty(postgres):
    fill = "INSERT INTO sync_inbox (sync, body) SELECT 'events', '{}' FROM generate_series(1, %s)"
    read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'sync_inbox'"
    run = SimpleNamespace(sync="events", generation=1)
    with stores.connect(postgres.create_database("store").url) as conn:
        conn.execute("ALTER TABLE sync_inbox SET (autovacuum_enabled = false)")
        conn.execute(fill, [BACKLOG])
        conn.execute("DELETE FROM sync_inbox")
        conn.execute("VACUUM (ANALYZE, TRUNCATE false) sync_inbox")
        conn.execute(fill, [BACKLOG])
        with conn.transaction():
            [(before,)] = conn.execute(read)
            ids = [inbox_id for inbox_id, _ in inbox.page(conn, "events", after=0, limit=BATCH, max_bytes=10**6)]
            inbox.mark_consumed(conn, run, ids)
            inbox.remove(conn, run, ids)
            [(after,)] = conn.execute(read)
    assert len(ids) == BATCH
    assert BATCH <= after - before < 10 * BATCH
