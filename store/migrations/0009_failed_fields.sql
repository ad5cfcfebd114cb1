-- The column that refused a row, and why, in Rowcall's own words. Null where only the destination knows.
ALTER TABLE sync_failed_records ADD field text, ADD detail text;
