"""A worker's turn with a slice: its lease, the pacing of its requests, and the plan, pump and finish tasks."""
