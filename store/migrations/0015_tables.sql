-- A run of many tables, the whole, has a sync and a run for each table. All share the whole's job_run_id.
ALTER TABLE sync_definitions ADD whole text REFERENCES sync_definitions;
CREATE INDEX syncs_of_a_whole ON sync_definitions (whole) WHERE whole IS NOT NULL;

ALTER TABLE sync_runs
    ADD whole_id bigint REFERENCES sync_runs ON DELETE CASCADE,
    ADD table_group integer NOT NULL DEFAULT 0,  -- The tables of one group are published together, or not at all.
    ADD source_snapshot text,  -- What the source needs to show the run the moment that all its tables are read at.
    DROP CONSTRAINT sync_runs_job_run_id_key,
    DROP CONSTRAINT sync_runs_phase_check,
    ADD CONSTRAINT runs_have_a_phase CHECK (phase IN ('reading', 'staged', 'publishing', 'published'));
CREATE UNIQUE INDEX one_run_for_an_id ON sync_runs (job_run_id) WHERE whole_id IS NULL;
CREATE INDEX runs_of_a_whole ON sync_runs (whole_id) WHERE whole_id IS NOT NULL;
CREATE INDEX runs_as_listed ON sync_runs (id) WHERE whole_id IS NULL;

-- The run whose `concurrency` admits the slice: its own, or that run's whole.
ALTER TABLE sync_slices ADD pool bigint;
UPDATE sync_slices SET pool = run_id;
ALTER TABLE sync_slices ALTER pool SET NOT NULL;
-- A table's slice is held until the snapshot is taken.
ALTER TABLE sync_slices
    DROP CONSTRAINT sync_slices_state_check,
    ADD CONSTRAINT slices_have_a_state CHECK (state IN ('held', 'waiting', 'ready', 'leased', 'paused', 'done'));
CREATE INDEX held_slices ON sync_slices (pool) WHERE state = 'held';
DROP INDEX waiting_slices;
CREATE INDEX waiting_slices ON sync_slices (pool, run_id, number) WHERE state = 'waiting';
