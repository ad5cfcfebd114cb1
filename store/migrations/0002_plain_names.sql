-- Each of these words had two meanings.
ALTER TABLE sync_marks RENAME TO sync_journal;
ALTER TABLE sync_journal RENAME marks TO fingerprints;
ALTER INDEX marks_of_a_run RENAME TO journal_of_a_run;
ALTER TABLE sync_cursors RENAME TO sync_marks;
ALTER INDEX cursors_of_a_sync RENAME TO marks_of_a_sync;
ALTER TABLE sync_keys RENAME ledger TO key_set;
ALTER TABLE sync_runs RENAME ledger TO key_set;

ALTER TABLE sync_runs RENAME is_retry TO kind;
ALTER TABLE sync_runs ALTER kind TYPE text USING CASE WHEN kind THEN 'retry' ELSE 'sync' END;
ALTER TABLE sync_runs ADD CONSTRAINT runs_have_a_kind CHECK (kind IN ('sync', 'retry'));
