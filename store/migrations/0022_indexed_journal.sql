-- Most runs never ask whether they have met a row, so an entry is indexed only once a lookup has had to open it.
ALTER TABLE sync_journal ADD is_indexed boolean NOT NULL DEFAULT false;
CREATE INDEX journal_by_identity ON sync_journal USING gin (identities) WITH (fastupdate = off) WHERE is_indexed;
