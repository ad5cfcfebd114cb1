"""The `postgres` source: a table by ranges of its primary key, or anything else as one statement."""
