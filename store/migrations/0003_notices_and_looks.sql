-- Sentences for the receipt, by topic. json, unlike jsonb, keeps them in the order in which they were made.
ALTER TABLE sync_runs ADD notices json NOT NULL DEFAULT '{}';
