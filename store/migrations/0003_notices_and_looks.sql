-- Sentences for the receipt, by topic. json, unlike jsonb, keeps them in the order in which they were made.
ALTER TABLE sync_runs ADD notices json NOT NULL DEFAULT '{}';

-- A mirror looks again for missing keys, in place of waiting for a second run to miss them.
ALTER TABLE sync_runs
    ADD looks smallint NOT NULL DEFAULT 0,  -- Begun.
    ADD first_slice integer NOT NULL DEFAULT 0;  -- The number of the first slice of the latest look.

-- A run that is already publishing can no longer look, so one whose read may have skipped rows deletes nothing.
ALTER TABLE sync_runs RENAME may_have_skipped TO deletes_wait;
UPDATE sync_runs SET deletes_wait = false
 WHERE deletes_wait AND NOT (phase = 'publishing' AND definition LIKE '%"mode":"mirror"%');
UPDATE sync_runs SET notices = '{"deletes": "Nothing was deleted, because this run''s read was made before an upgrade."}'
 WHERE deletes_wait;

-- `missed_in` now holds the generation whose read missed the key, and not its run.
UPDATE sync_keys k SET missed_in = (SELECT generation FROM sync_runs r WHERE r.id = k.missed_in AND k.misses > 0)
 WHERE missed_in IS NOT NULL;
ALTER TABLE sync_keys DROP misses;

-- The keys that a mirror's read did not meet, while it looks for them.
CREATE TABLE sync_missing_keys (
    run_id   bigint NOT NULL REFERENCES sync_runs ON DELETE CASCADE,
    identity bigint NOT NULL,
    record   text NOT NULL,
    -- Known only as the destination spells it, so `identity` is one that ignores spelling.
    is_loose boolean NOT NULL DEFAULT false,
    found_in smallint,  -- The look that found it.
    PRIMARY KEY (run_id, identity)
);
