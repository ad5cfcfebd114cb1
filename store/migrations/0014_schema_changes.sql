-- What a run changed in its table's columns, and the columns for which the source had no field by its end.
ALTER TABLE sync_runs ADD schema_changes json NOT NULL DEFAULT '[]', ADD gone_columns json;
