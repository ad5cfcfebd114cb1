"""The Parquet format. All but `values` needs pyarrow, so it is imported only when used."""
