-- The rows that `rowcall.sync` was given, until their run has succeeded or can no longer be resumed.
CREATE TABLE sync_frame_parts (
    run_id   bigint NOT NULL REFERENCES sync_runs ON DELETE CASCADE,
    start    bigint NOT NULL,
    rows     integer NOT NULL,
    is_arrow boolean NOT NULL,
    body     bytea NOT NULL,
    PRIMARY KEY (run_id, start)
);
ALTER TABLE sync_frame_parts ALTER body SET STORAGE EXTERNAL;  -- Compressing is not worth its cost.
