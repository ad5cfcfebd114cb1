"""Reading any kind of source as batches with checkpoints, and proving that the read reached its end."""
