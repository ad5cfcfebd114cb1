"""The `file` destination: batches are staged as parts beside the target, and joined into one file."""
