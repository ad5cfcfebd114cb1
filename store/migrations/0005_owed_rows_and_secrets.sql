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
