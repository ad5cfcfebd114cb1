-- The types that the source declared for the run's rows, as JSON. Its owed rows take them along.
ALTER TABLE sync_runs ADD source_types json NOT NULL DEFAULT '{}';
-- Whether it is reading the source for its outdated owed rows, before it begins its own read.
ALTER TABLE sync_runs ADD reshapes_owed boolean NOT NULL DEFAULT false;

ALTER TABLE sync_owed_rows
    ADD source_types text,
    -- How the kept row was shaped, as JSON. Null where it can be shaped afresh, as all rows of release 0.1.0 can.
    ADD shaping text,
    -- The next three serve a row that is outdated: one whose shaping is not the sync's any more.
    ADD former_identity bigint,  -- What it had under that shaping, if a new `key` has since moved it.
    ADD reshaped text,  -- What the read that is under way has found for it.
    ADD sought_under bigint[] NOT NULL DEFAULT '{}';  -- Hashes of each shaping and parameters that did not find it.

-- Each source and destination that a sync has had. A `scope` now begins with its destination's id.
CREATE TABLE sync_ends (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    sync     text NOT NULL,
    side     text NOT NULL CHECK (side IN ('source', 'destination')),
    identity text NOT NULL  -- An End, as JSON.
);
CREATE INDEX ends_of_a_sync ON sync_ends (sync);

-- `source_end` is null until a run is planned, and in what release 0.1.0 stored until its sync's next run is.
ALTER TABLE sync_runs
    ADD source_end bigint,
    ADD doubtful_sources bigint[] NOT NULL DEFAULT '{}',  -- Its source's address under other credentials.
    ADD to_new_destination boolean NOT NULL DEFAULT false;
ALTER TABLE sync_owed_rows
    ADD source_end bigint,
    ADD overtaken_in text[] NOT NULL DEFAULT '{}';  -- The other scopes in which its key has been sent since.
ALTER TABLE sync_dead_letters ADD source_end bigint;

-- How a definition holds the secrets that are written out in it. Null where it has none. Those of release 0.1.0 are
-- 'unknown' until Rowcall has looked at them, which it does as soon as the store is migrated.
CREATE DOMAIN sync_secrecy AS text CHECK (VALUE IN ('unknown', 'plain', 'sealed'));
ALTER TABLE sync_definitions ADD secrets sync_secrecy DEFAULT 'unknown';
ALTER TABLE sync_runs ADD secrets sync_secrecy DEFAULT 'unknown';
ALTER TABLE sync_notifications ADD secrets sync_secrecy DEFAULT 'unknown';
CREATE INDEX runs_with_secrets ON sync_runs (sync) WHERE secrets IS NOT NULL;
