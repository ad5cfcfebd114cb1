-- What `on_inexact` has changed in a run's rows so far, and what `infer_types` has seen in them, as JSON.
ALTER TABLE sync_runs ADD fit text NOT NULL DEFAULT '{}';
