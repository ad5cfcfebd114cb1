ALTER TABLE sync_runs
    DROP CONSTRAINT runs_have_a_kind,
    ADD CONSTRAINT runs_have_a_kind CHECK (kind IN ('sync', 'retry', 'verify', 'repair'));

ALTER TABLE sync_definitions
    ADD verify_schedule text,
    ADD next_verify_at timestamptz,
    ADD verify_follows bigint;  -- The run that a tick of that schedule started. The verify waits for its end.

-- Where the verify of one table or file stands, and what it has found.
CREATE TABLE sync_comparisons (
    run_id      bigint PRIMARY KEY REFERENCES sync_runs ON DELETE CASCADE,
    state       bytea NOT NULL,
    tally       json NOT NULL DEFAULT '{}',
    differences bigint NOT NULL DEFAULT 0  -- Those that count: not extra rows, unless the mode deletes.
);

-- A first look's batches: for each row, a hash of its key and one of all its values.
CREATE TABLE sync_row_hashes (
    run_id     bigint NOT NULL REFERENCES sync_runs ON DELETE CASCADE,
    slice      integer NOT NULL,
    is_source  boolean NOT NULL,
    rows       bigint NOT NULL,
    total      numeric NOT NULL,  -- Of `contents`.
    identities bigint[] NOT NULL,
    contents   bigint[] NOT NULL
);
ALTER TABLE sync_row_hashes ALTER identities SET STORAGE EXTERNAL, ALTER contents SET STORAGE EXTERNAL;
CREATE INDEX hashes_of_a_slice ON sync_row_hashes (run_id, slice);

-- The keys that the next look, or the repair, is for.
CREATE TABLE sync_suspects (
    run_id       bigint NOT NULL REFERENCES sync_runs ON DELETE CASCADE,
    identity     bigint NOT NULL,
    is_in_source boolean NOT NULL DEFAULT false,  -- Set as a repair meets it, so that it is not deleted.
    PRIMARY KEY (run_id, identity)
);

-- A second look's rows. `cells` has a hash for each value.
CREATE TABLE sync_suspect_rows (
    run_id    bigint NOT NULL REFERENCES sync_runs ON DELETE CASCADE,
    slice     integer NOT NULL,
    position  bigint NOT NULL,
    is_source boolean NOT NULL,
    identity  bigint NOT NULL,
    content   bigint NOT NULL,
    record    text NOT NULL,
    cells     bytea NOT NULL,
    excuse    text CHECK (excuse IN ('owed', 'behind'))
);
CREATE INDEX suspects_of_a_slice ON sync_suspect_rows (run_id, slice);

CREATE TABLE sync_differences (
    id       bigint GENERATED ALWAYS AS IDENTITY,
    run_id   bigint NOT NULL REFERENCES sync_runs ON DELETE CASCADE,
    identity bigint NOT NULL,
    record   text NOT NULL,
    kind     text NOT NULL CHECK (kind IN ('missing', 'extra', 'changed')),
    columns  text NOT NULL,  -- As JSON.
    PRIMARY KEY (run_id, id)
);

-- The latest verdict on each sync, or on each table of a sync of many. It outlives its run.
CREATE TABLE sync_verdicts (
    sync        text PRIMARY KEY REFERENCES sync_definitions,
    whole       text NOT NULL,  -- The sync in the project file.
    job_run_id  text NOT NULL,
    verified_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    tally       json NOT NULL,
    differences bigint NOT NULL
);
CREATE INDEX verdicts_of_a_whole ON sync_verdicts (whole);
