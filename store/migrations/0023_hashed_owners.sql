-- The syncs whose keys may have hashes. Any other has none to clear, which only a scan of all its keys could show.
CREATE TABLE sync_hashed_owners (owner bigint PRIMARY KEY);
INSERT INTO sync_hashed_owners SELECT DISTINCT owner FROM sync_keys WHERE content IS NOT NULL;
