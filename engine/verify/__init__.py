"""Verifying that a destination equals its source, and repairing it. `stages` has the order of the work."""
