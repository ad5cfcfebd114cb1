-- A verify under `cdc` is held for a run of its own sync, so it is live beside that one until it is let go.
DROP INDEX one_live_run_per_sync;
CREATE UNIQUE INDEX one_live_run_per_sync ON sync_runs (sync, (sync = ANY(held_for)))
    WHERE status IN ('queued', 'running');
