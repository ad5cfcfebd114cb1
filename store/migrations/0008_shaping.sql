-- The column that `flatten` or `names` has given each field. Both are JSON, since a name may hold any character.
CREATE TABLE sync_column_names (
    sync       text NOT NULL,
    style      text NOT NULL,
    field_hash bigint NOT NULL,
    field      text NOT NULL,
    name       text NOT NULL,
    used_in    bigint NOT NULL,  -- The last generation that met the field.
    PRIMARY KEY (sync, style, field_hash)
);

-- Each parent that a run has unnested, until it publishes. `parent` is its key and `children` a list of theirs, as JSON.
CREATE TABLE sync_families (
    run_id     bigint NOT NULL REFERENCES sync_runs ON DELETE CASCADE,
    generation bigint NOT NULL,
    position   bigint NOT NULL,
    identity   bigint NOT NULL,
    parent     text NOT NULL,
    children   text NOT NULL,
    PRIMARY KEY (run_id, generation, identity)
);
