-- A salted fingerprint of the variables in the run's expressions. Its owed rows take it along, in their `shaping`.
ALTER TABLE sync_runs ADD shaping_variables text NOT NULL DEFAULT '';
