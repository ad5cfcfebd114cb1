"""What happens to rows between reading and writing: filter, incremental window, columns, change detection."""
