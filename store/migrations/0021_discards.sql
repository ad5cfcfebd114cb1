-- So that an old run's lists can say what became of each entry. Null in the records that are older than this column.
ALTER TABLE sync_failed_records ADD is_discarded boolean;
ALTER TABLE sync_failed_records ALTER is_discarded SET DEFAULT false;
ALTER TABLE sync_runs ADD discarded_letters bigint NOT NULL DEFAULT 0;
