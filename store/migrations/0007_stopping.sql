-- The error code and message that a live run ends with, once its requests in flight are answered.
ALTER TABLE sync_runs ADD stopping text[];
-- Whether the holder has begun to send rows to a direct destination.
ALTER TABLE sync_slices ADD is_sending boolean NOT NULL DEFAULT false;

-- Rows that a direct destination has taken, and that the run will read again if it is resumed.
CREATE TABLE sync_taken_rows (
    run_id     bigint NOT NULL REFERENCES sync_runs ON DELETE CASCADE,
    slot       bigint NOT NULL,  -- The row's identity, or else its position.
    content    bigint NOT NULL,
    counted_in bigint,  -- The generation that committed it with no checkpoint. Null if it was never committed.
    PRIMARY KEY (run_id, slot)
);

-- Hashes of the addresses at which a sync has seen a delete work.
CREATE TABLE sync_delete_addresses (address bigint PRIMARY KEY);

CREATE INDEX journal_by_fingerprint ON sync_journal USING gin (fingerprints) WITH (fastupdate = off)
    WHERE fingerprints <> '{}';
