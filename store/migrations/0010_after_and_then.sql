ALTER TABLE sync_definitions
    ADD after text[] NOT NULL DEFAULT '{}',  -- Pruning clears it.
    ADD began_at timestamptz;  -- When its last run was let go to read. Kept here, so that it outlives the run.
UPDATE sync_definitions d SET began_at = (SELECT max(created_at) FROM sync_runs WHERE sync = d.name AND kind = 'sync');
CREATE INDEX syncs_that_follow ON sync_definitions (name) WHERE after <> '{}';

ALTER TABLE sync_runs
    ADD held_for text[] NOT NULL DEFAULT '{}',  -- The syncs that must succeed before it is planned.
    ADD passes_on text,  -- Parameters for the syncs that it starts, as JSON. Null where it starts none.
    ADD steps_done integer NOT NULL DEFAULT 0;

-- A success of `upstream` that `sync` has yet to follow with a run.
CREATE TABLE sync_cues (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    sync       text NOT NULL,
    upstream   text NOT NULL,
    parameters text NOT NULL,
    is_due     boolean NOT NULL DEFAULT false  -- All of the sync's `after` had succeeded, so only its turn is awaited.
);
CREATE UNIQUE INDEX one_cue_of_a_kind ON sync_cues (sync, upstream, md5(parameters));

-- What a run's failed step said. It passes the same gates as a failed record's text, and is blanked as soon.
CREATE TABLE sync_step_outputs (
    run_id         bigint PRIMARY KEY REFERENCES sync_runs ON DELETE CASCADE,
    step           integer NOT NULL,
    error_response text NOT NULL,
    suppressed_by  text,
    created_at     timestamptz NOT NULL DEFAULT now()
);
