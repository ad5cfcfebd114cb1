-- Changes that arrive without a row of their own: deletes, and those folded into a later change of the same row.
ALTER TABLE sync_runs ADD rowless bigint NOT NULL DEFAULT 0;

-- For each sync with `cdc`: its reader at the source, and how far behind that is.
CREATE TABLE sync_logs (
    sync         text PRIMARY KEY REFERENCES sync_definitions,
    reader       text NOT NULL,  -- The name of its replication slot.
    held_bytes   bigint NOT NULL,
    read_to      bigint,  -- Where the last read ended,
    read_at      timestamptz,  -- and when.
    current_at   timestamptz NOT NULL DEFAULT now(),  -- All that was committed before this has been delivered.
    surveyed_at  timestamptz,  -- When the destination's tables were last looked at.
    paused_until timestamptz  -- No following run starts before this, so that another kind can.
);

-- How far each of its tables has been delivered, by the name of the table's sync.
CREATE TABLE sync_log_tables (
    whole    text NOT NULL REFERENCES sync_definitions,
    sync     text NOT NULL,
    state text NOT NULL,
    PRIMARY KEY (whole, sync)
);

-- The changes that a live run has read from the log, until its tables' runs have delivered them.
CREATE TABLE sync_log_changes (
    whole_id bigint NOT NULL REFERENCES sync_runs ON DELETE CASCADE,
    label    text NOT NULL,
    number   integer NOT NULL,
    body     bytea NOT NULL,
    PRIMARY KEY (whole_id, label, number)
);
ALTER TABLE sync_log_changes ALTER body SET STORAGE EXTERNAL;  -- Compressing is not worth its cost.
