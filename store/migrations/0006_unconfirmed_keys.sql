-- The source has not given the key since its credentials changed, so it may be another account's. Its delete waits.
ALTER TABLE sync_keys ADD is_unconfirmed boolean NOT NULL DEFAULT false;
