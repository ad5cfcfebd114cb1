"""Rows as Arrow columns, for a Parquet file or a warehouse: checked, staged and brought to one schema."""
