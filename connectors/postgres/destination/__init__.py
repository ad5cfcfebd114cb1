"""The `postgres` destination: rows are staged exactly once, then published in one transaction."""
