"""Delivering batches, committing them to the store, publishing, and deleting for `mirror`."""
