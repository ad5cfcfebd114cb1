from rowcall.store import database

FILL = "INSERT INTO growing SELECT generate_series(1, 10000)"
PROBE = "SELECT FROM growing WHERE id = 7"
SCANNED = "SELECT seq_tup_read FROM pg_stat_xact_user_tables WHERE relid = 'growing'::regclass"


def rows_scanned_once_it_has_grown(conn, monkeypatch):
    conn.execute("CREATE TEMPORARY TABLE growing (id bigint PRIMARY KEY); ANALYZE growing")
    with conn.transaction(force_rollback=True), monkeypatch.context() as patch:
        for _ in range(20):
            conn.execute(PROBE)
        conn.execute(FILL)
        patch.setattr(database, "PLAN_SECONDS", 0)
        conn.execute(PROBE)
        [(scanned,)] = conn.execute(SCANNED)
    return scanned


def test_a_plan_that_was_made_for_an_empty_table_is_not_kept(conn, store, monkeypatch):
    assert rows_scanned_once_it_has_grown(conn, monkeypatch) == 0
    with database.new_pool(store.url, 1) as pool, pool.connection() as pooled:
        assert rows_scanned_once_it_has_grown(pooled, monkeypatch) == 0
