"""The recipe for a warehouse that has transactions, such as Snowflake or BigQuery. Each adds only a `Client`."""
