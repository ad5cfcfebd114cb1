"""The `sql` destination. Only this package's inner modules need SQLAlchemy."""
