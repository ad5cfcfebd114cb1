-- A source's row is now a route: it also has the destination that its rows were for, with that one's credentials.
ALTER TABLE sync_ends ADD sent_to text;  -- An End, as JSON.
UPDATE sync_ends s
   SET sent_to = (SELECT identity FROM sync_ends d WHERE d.sync = s.sync AND d.side = 'destination' ORDER BY id DESC LIMIT 1)
 WHERE side = 'source';

-- The id of the sync's newest run when this one was last resumed. A run that reads the source outlives later retries.
ALTER TABLE sync_runs ADD resumed_after bigint;

-- To tell whether a key was read after a dead letter was.
ALTER TABLE sync_run_letters ADD next_position bigint;  -- Rows from here on came after it.
ALTER TABLE sync_journal ADD is_resent boolean NOT NULL DEFAULT false;  -- Its rows were owed, and may be of any age.
